"""Give onnx and onnxruntime a model whose weights are plain files.

Both refuse weights that are links, as DVC makes them under `cache.type` symlink or hardlink.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def _is_link(path: Path) -> bool:
    return path.is_symlink() or path.stat().st_nlink > 1


@contextmanager
def unlinked(model: Path) -> Iterator[Path]:
    """The ONNX file itself, or a copy beside copies of its weights. What was loaded from those outlives them."""
    files = [model, *model.parent.glob("*.bin")]
    if not any(map(_is_link, files)):
        yield model
        return
    with TemporaryDirectory(prefix="ctrflow-") as folder:
        for path in files:
            shutil.copyfile(path, Path(folder, path.name))
        yield Path(folder, model.name)
