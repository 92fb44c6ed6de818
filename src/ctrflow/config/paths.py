"""Paths that the user names, in options and settings."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from ctrflow.errors import UsageError
from ctrflow.files import atomic
from ctrflow.storage.location import Location, locate
from ctrflow.storage.url import Url
from ctrflow.storage.writing import uploaded


def local_path(given: str | os.PathLike[str]) -> Path:
    """For what can't be in a bucket, such as a project. A URL would be taken for a folder named `s3:`."""
    place = locate(given)
    if isinstance(place, Url):
        raise UsageError(f"{place} is a URL, and this must be a local path.")
    return place


def destination(given: Path) -> Path:
    """Where to write an output that the user named. A symbolic link is written through, and stays."""
    target = Path(os.path.realpath(given))
    if given.is_symlink() and "/.dvc/cache/" in str(target):
        raise UsageError(f"{given} is a link into DVC's cache, which must not change. Run `dvc unprotect` on it.")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise UsageError(f"{given} is a device or a pipe, which would be replaced. Give a file.")
    return target


def real_place(given: Location) -> Location:
    """One name for each output, however it is spelt."""
    return given.resolve() if isinstance(given, Url) else destination(given)


def writing(given: Location) -> AbstractContextManager[Path]:
    """Yields a local path to fill with a file. The output that the user named appears whole, or not at all."""
    return uploaded(given) if isinstance(given, Url) else atomic(destination(given))
