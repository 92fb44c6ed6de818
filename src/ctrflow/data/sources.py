"""Find the files behind a path, and open one as bytes."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ctrflow.config.paths import local_path
from ctrflow.data.companions import is_companion
from ctrflow.errors import DataError

STANDARD_STREAM = Path("-")


def _is_data(path: Path, top: Path) -> bool:
    return path.is_file() and not is_companion(path.relative_to(top).parts)


def files_in(folder: Path) -> list[Path]:
    found = (folder / name for name in glob.glob("**", root_dir=folder, recursive=True))
    return sorted(path for path in found if _is_data(path, folder))


def _matching(pattern: Path, root: Path) -> list[Path]:
    files = set()
    for name in glob.glob(str(pattern), root_dir=root, recursive=True):
        match = root / name
        if match.is_dir():
            files.update(files_in(match))
        elif _is_data(match, match.parent):
            files.add(match)
    return sorted(files)


def list_files(pattern: str | Path, root: Path = Path()) -> list[Path]:
    """The data files of a file, folder or glob, in name order."""
    given = local_path(pattern).expanduser()
    path = root / given
    if path.is_dir():
        files = files_in(path)
    elif path.exists():
        files = [path]
    else:
        files = _matching(given, root)
    if not files:
        raise DataError(f"{pattern}: no data file is there. Give a file, a folder or a glob.")
    return files


def list_files_but(pattern: str, clicks: str, root: Path) -> list[Path]:
    """The files of impressions, whose folder may hold the click log too."""
    click_files = {path.resolve() for path in list_files(clicks, root)}
    files = [path for path in list_files(pattern, root) if path.resolve() not in click_files]
    if not files:
        raise DataError(f"{pattern}: all its files are also in data.clicks.path. Give each log a path of its own.")
    return files


def partition_values(path: Path) -> dict[str, str | None]:
    """Columns that Hive-style folders such as day=2024-01-31 stand for."""
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever goes wrong with its bytes."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"{name}: {error.strerror}.") from None
    except UnicodeError as error:
        raise DataError(f"{name}: its text can't be decoded ({error}). Check data.encoding.") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{name}: the file is damaged or half-written ({error}). Copy it again.") from None
