"""The data behind a path that the user gave, and the names that it goes by."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard
from urllib.parse import unquote

import pyarrow as pa

from ctrflow.config.project import Project
from ctrflow.data.listing import DataFile, data_at, files_in, place_of
from ctrflow.data.tables.parts import TablePart
from ctrflow.errors import DataError
from ctrflow.machine import ordered_map
from ctrflow.storage.location import REQUESTS_AT_ONCE, Location, locate
from ctrflow.storage.url import Url

__all__ = ["DataFile", "files_in", "place_of"]

STANDARD_STREAM = Path("-")
_SMALL_OBJECT_BYTES = 4 << 20


def list_files(pattern: str | Location, root: Path = Path()) -> list[DataFile]:
    """The data of a file, folder, glob or lake table, on a disk or in a bucket, in name order."""
    given = locate(pattern)
    with reading(str(pattern)):
        files = data_at(given.expanduser() if isinstance(given, Path) else given, root)
    if not files:
        raise DataError(f"{pattern}: no data file is there. Give a file, a folder or a glob.")
    return files


def list_files_but(pattern: str, clicks: str, root: Path) -> list[DataFile]:
    """The files of impressions, whose folder may hold the click log too."""
    click_places = {place_of(file).resolve() for file in list_files(clicks, root)}
    files = [file for file in list_files(pattern, root) if place_of(file).resolve() not in click_places]
    if not files:
        raise DataError(f"{pattern}: all its files are also in data.clicks.path. Give each log a path of its own.")
    return files


def fetched_ahead(files: Sequence[DataFile]) -> Iterator[DataFile]:
    """In the same order. Of many small objects, each would otherwise wait for its own request."""

    def is_small_object(file: DataFile) -> TypeGuard[Url]:
        return isinstance(file, Url) and file.stat().st_size <= _SMALL_OBJECT_BYTES

    def fetch(file: DataFile) -> DataFile:
        with reading(str(file)):
            return file.with_content() if is_small_object(file) else file

    return ordered_map(fetch, files, REQUESTS_AT_ONCE) if any(map(is_small_object, files)) else iter(files)


def has_no_bytes(file: DataFile) -> bool:
    return not isinstance(file, TablePart) and not file.stat().st_size


def name_in(project: Project, file: DataFile) -> str:
    place = place_of(file)
    return project.name_of(place) if isinstance(place, Path) else str(place)


def partition_values(file: DataFile) -> dict[str, str | None]:
    """Columns that Hive-style folders such as day=2024-01-31 stand for. A table's own partitions are in its rows."""
    place = file.table if isinstance(file, TablePart) else file
    pairs = (folder.split("=", 1) for folder in place.parent.parts if "=" in folder[1:])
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
