"""Paths that the user names, in options and settings."""

import os
import re
from pathlib import Path

from ctrflow.errors import UsageError

# One slash is enough, since pathlib turns s3://bucket into s3:/bucket.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise be taken for a folder with a name such as `s3:`."""
    if url := _URL.match(os.fspath(given)):
        raise UsageError(
            f"{given} is a URL ({url[1]}://), and ctrflow reads and writes only local paths. "
            "Copy the files, or mount the bucket."
        )
    return Path(given)


def destination(given: Path) -> Path:
    """Where to write an output that the user named. A symbolic link is written through, and stays."""
    target = Path(os.path.realpath(given))
    if given.is_symlink() and "/.dvc/cache/" in str(target):
        raise UsageError(f"{given} is a link into DVC's cache, which must not change. Run `dvc unprotect` on it.")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise UsageError(f"{given} is a device or a pipe, which would be replaced. Give a file.")
    return target
