"""Know a table by the bookkeeping in its folder, so that it is never read as a heap of files."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ctrflow.data.tables.delta import DeltaSnapshot
from ctrflow.data.tables.iceberg import METADATA_FILE, IcebergSnapshot, is_in_a_catalog
from ctrflow.data.tables.parts import READERS, TablePart, parts_of
from ctrflow.errors import DataError
from ctrflow.storage.location import REQUESTS_AT_ONCE, Location, files_at
from ctrflow.storage.stores import StoreError


class _Sign(NamedTuple):
    format: str
    file: re.Pattern[str]


# By the name of the folder, inside the table's, that holds such a file.
SIGNS = {
    "_delta_log": _Sign(DeltaSnapshot.format, re.compile(r"\d+\..*(json|parquet)")),
    "metadata": _Sign(IcebergSnapshot.format, METADATA_FILE),
    ".hoodie": _Sign("Apache Hudi", re.compile(r"hoodie\.properties|.*\.(commit|deltacommit)")),
    "snapshot": _Sign("Apache Paimon", re.compile(r"snapshot-\d+")),
    "_versions": _Sign("Lance", re.compile(r"\d+\.manifest")),
}
# These keep their bookkeeping in a database, and show only in the names of their data files.
_KNOWN_BY_DATA_FILES = {
    "Hive ACID": re.compile(r"(^|/)((delete_)?delta_\d{7}_\d{7}|base_\d{7})\w*/bucket_\d+\w*$"),
    "DuckLake": re.compile(r"(^|/)ducklake-[0-9a-f-]{36}[\w-]*\.parquet$"),
}
_AT_A_VERSION = re.compile(r"(.+)@v?(\d+)")


def _unreadable(place: Location, format: str) -> DataError:
    return DataError(
        f"{place} belongs to a table of {format}, which ctrflow can't read, and whose files also hold replaced rows. "
        "Export its live rows as Parquet, Delta Lake or Iceberg."
    )


def tables_among(files: Iterable[Location]) -> dict[Location, str]:
    """Each table whose bookkeeping is among these files, with its format."""
    tables: dict[Location, str] = {}
    for file in files:
        sign = SIGNS.get(file.parent.name)
        if sign and sign.file.fullmatch(file.name):
            # A table may keep a second format's bookkeeping too, for other engines. Delta's is then the original.
            table = file.parent.parent
            tables[table] = min(sign.format, tables.get(table, sign.format), key=_preference)
    return tables


def _preference(format: str) -> int:
    return [sign.format for sign in SIGNS.values()].index(format)


def _bookkeeping(folder: Location) -> list[Location]:
    try:
        return files_at(folder)
    except (StoreError, PermissionError):
        return []  # Credentials are often good for one prefix, and not for those above it.


def _tables_at(folders: Iterable[Location]) -> dict[Location, str]:
    places = [folder / name for folder in folders for name in SIGNS]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return tables_among(file for files in pool.map(_bookkeeping, places) for file in files)


def table_parts(table: Location, format: str, version: int | None = None) -> list[TablePart]:
    if format not in READERS:
        raise _unreadable(table, format)
    return parts_of(format, table, version)


def named_table(place: Location) -> list[TablePart] | None:
    """The parts of a table that is named by more than its folder: with @VERSION, by a metadata file or in a catalog."""
    pinned = _AT_A_VERSION.fullmatch(place.name)
    table = place.with_name(pinned[1]) if pinned else place
    version = int(pinned[2]) if pinned else None
    if is_in_a_catalog(table) or METADATA_FILE.fullmatch(table.name):
        return table_parts(table, IcebergSnapshot.format, version)
    if pinned and (format := _tables_at([table]).get(table)):
        return table_parts(table, format, version)
    return None


def refuse_pieces_of_tables(places: Iterable[Location]) -> None:
    """A folder or a glob inside a table would take in replaced rows."""
    above = {folder for place in places for folder in place.absolute().parents}
    for table, format in _tables_at(above).items():
        if format not in READERS:
            raise _unreadable(table, format)
        raise DataError(
            f"{table} is a table of {format}, and its files also hold replaced rows. "
            "Give the table's own folder, and not a folder or a glob inside it."
        )


def refuse_files_of_tables(files: Iterable[Location]) -> None:
    for file in files:
        for format, name in _KNOWN_BY_DATA_FILES.items():
            if name.search(str(file)):
                raise _unreadable(file, format)
