"""Read a bundle as one whole, even while it is being replaced."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ctrflow.bundle.manifest import MANIFEST, Bundle
from ctrflow.bundle.pointer import resolve
from ctrflow.bundle.readers import as_reader
from ctrflow.errors import UsageError
from ctrflow.files import PARTIAL
from ctrflow.storage.location import Location

Result = TypeVar("Result")
ATTEMPTS = 100


def _identity(folder: Path) -> tuple[int, int] | None:
    """Differs after the folder was replaced or removed."""
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _is_between_renames(folder: Path) -> bool:
    """Where two folders can't be swapped in one step, the name is free for a moment."""
    place = folder.resolve()
    return not place.exists() and any(place.parent.glob(f".*.old{PARTIAL}"))


def read_whole(path: Location | None, read: Callable[[Bundle], Result], opened: Bundle | None = None) -> Result:
    """`read` the bundle that `path` resolves to, and again if it was replaced meanwhile.

    `opened` is that bundle, if the caller has verified it already.
    """
    for _ in range(ATTEMPTS):
        folder = resolve(path)
        before = _identity(folder)
        try:
            with as_reader(folder):
                bundle = opened if opened and opened.is_in_place else Bundle.open(folder)
                result = read(bundle)
                if bundle.is_in_place:
                    return result
        except Exception:
            # Whichever library tripped, it is no fault if the files changed under it.
            if _is_between_renames(folder):
                time.sleep(0.01)
            elif _identity(folder) == before and resolve(path) == folder:
                raise
    raise UsageError(f"{folder} is being replaced without pause, or its export was killed. Export the bundle again.")
