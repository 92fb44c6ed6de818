"""Upload an output so that it appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ctrflow.storage.url import Url


@contextmanager
def uploaded(target: Url) -> Iterator[Path]:
    """Yield a local path to fill with a file, and upload it on success."""
    with TemporaryDirectory(prefix="ctrflow-") as folder:
        draft = Path(folder, "draft" + target.suffix)
        yield draft
        target.upload(draft)
