"""Find the data behind a path or a URL: files, objects, and the partitions of lake tables."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from ctrflow.data.companions import is_companion, is_hidden
from ctrflow.data.tables.finding import (
    SIGNS,
    named_table,
    refuse_files_of_tables,
    refuse_pieces_of_tables,
    table_parts,
    tables_among,
)
from ctrflow.data.tables.parts import TablePart
from ctrflow.storage.location import Location, below, is_within
from ctrflow.storage.stores import StoreError
from ctrflow.storage.url import Url

DataFile = Path | Url | TablePart
"""What the reader reads."""


def place_of(file: DataFile) -> Location:
    return file.place if isinstance(file, TablePart) else file


def files_in(folder: Location) -> list[DataFile]:
    """In name order."""
    return _data_among(folder.objects() if isinstance(folder, Url) else list(_walk(folder)), folder)


def data_at(pattern: Location, root: Path) -> list[DataFile]:
    """The data of a file, a folder, a table or a glob, in name order."""
    place = root / pattern
    if (parts := named_table(place)) is not None:
        return list(parts)
    if isinstance(place, Url):
        return _data_at_url(place)
    if place.is_dir():
        refuse_pieces_of_tables([place])
        return files_in(place)
    if place.exists():
        return [place]
    matches = [root / name for name in glob.glob(str(pattern), root_dir=root, recursive=True)]
    refuse_pieces_of_tables(matches)
    listing = [file for match in matches for file in (_walk(match) if match.is_dir() else [match]) if file.is_file()]
    return _data_among(listing, root.joinpath(*_before_the_glob(pattern)))


def _data_at_url(url: Url) -> list[DataFile]:
    # Listed first: credentials that are good for the prefix `log/` may not ask about an object named `log`.
    try:
        listing = url.objects()
    except StoreError:
        # And those for one object may not list.
        if not url.is_file():
            raise
        listing = []
    if listing:
        refuse_pieces_of_tables([url])
        return _data_among(listing, url)
    if url.is_file():
        return [url.current()]
    return _matching_objects(url) if glob.has_magic(url.key) else []


def _matching_objects(pattern: Url) -> list[DataFile]:
    from fsspec.utils import glob_translate

    top = pattern.parents[len(pattern.parts) - len(_before_the_glob(pattern)) - 1]
    prefix = re.split(r"[*?[]", str(below(pattern, top)))[0]
    wanted = re.compile(glob_translate(pattern.key))
    listing = []
    matches = set()
    for url in top.objects(prefix):
        if found := [place for place in (url, *url.parents) if wanted.match(place.key)]:
            listing.append(url)
            matches.update(found)
    refuse_pieces_of_tables(matches)
    return _data_among(listing, top)


def _before_the_glob(pattern: Location) -> list[str]:
    return list(takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def _walk(folder: Path) -> Iterator[Path]:
    """It enters no folder such as .git, unless that marks a table."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") or name in SIGNS]
        yield from filter(Path.is_file, (Path(parent, name) for name in names))


def _data_among(listing: Sequence[Location], top: Location) -> list[DataFile]:
    """`listing` is every file that was found below `top`."""
    tables = {table: format for table, format in tables_among(listing).items() if is_within(table, top)}
    loose = [file for file in _outside(tables, listing) if not is_companion(below(file, top).parts)]
    refuse_files_of_tables(loose)
    files: list[DataFile] = list(dict.fromkeys(loose))
    for table, format in tables.items():
        if not is_hidden(below(table, top).parts):
            files += table_parts(table, format)
    return sorted(files, key=lambda file: place_of(file).parts)


def _outside(tables: Iterable[Location], files: Sequence[Location]) -> Sequence[Location]:
    for table in tables:
        files = [file for file in files if not is_within(file, table)]
    return files
