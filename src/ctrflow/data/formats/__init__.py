"""The file formats. The content picks one, so that standard input and files with no extension work too."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from ctrflow.data.companions import is_part
from ctrflow.data.compression import unpacked
from ctrflow.data.formats.arrow import Arrow
from ctrflow.data.formats.avro import Avro
from ctrflow.data.formats.delimited import Delimited
from ctrflow.data.formats.json_array import JsonArray
from ctrflow.data.formats.json_lines import JsonLines
from ctrflow.data.formats.orc import Orc
from ctrflow.data.formats.parquet import Parquet
from ctrflow.data.formats.sparse import Sparse
from ctrflow.data.formats.table import TableRows
from ctrflow.data.raw import Empty, RawFile, Request, Source
from ctrflow.data.schema import MAX_COLUMNS
from ctrflow.data.sources import STANDARD_STREAM, DataFile, reading
from ctrflow.data.tables.parts import TablePart
from ctrflow.errors import DataError
from ctrflow.storage.location import Location

# The first that recognises a file reads it. Binary formats come first, and Delimited takes what is left.
FORMATS: list[type[RawFile]] = [Parquet, Orc, Arrow, Avro, JsonArray, JsonLines, Sparse, Delimited]

# Those that are not read: where their first bytes are, what these are, and the cure.
_OTHER_FORMATS = [
    (257, b"ustar\0", "a tar archive. Unpack it"),
    (257, b"ustar  \0", "a tar archive. Unpack it"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive. Unpack it"),
    (0, b"\xd0\xcf\x11\xe0", "a workbook. Save its sheet as CSV"),
    (0, b"SQLite format 3\0", "a SQLite database. Export the table as CSV or Parquet"),
    (0, b"SEQ\x06", "a Hadoop sequence file. Export the table as Parquet or ORC"),
]


@contextmanager
def open_raw_file(path: DataFile, name: str, request: Request) -> Iterator[RawFile]:
    with ExitStack() as resources:
        with reading(name):
            if isinstance(path, TablePart):
                file: RawFile = TableRows(path, name, request)
            else:
                stream, plain_file = resources.enter_context(unpacked(resources.enter_context(_open(path)), name))
                source = Source(path, name, stream, request, plain_file, resources)
                file = _format_of(source)(source)
        if len(file.names) > MAX_COLUMNS:
            raise DataError(f"{name}: it has {len(file.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
        yield file


def _open(path: Location) -> IO[bytes]:
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == STANDARD_STREAM else path.open("rb")


def _format_of(source: Source) -> type[RawFile]:
    if Empty.recognises(source) and is_part(source.path.name):
        return Empty
    start = source.stream.peek()
    for offset, magic, cure in _OTHER_FORMATS:
        if start.startswith(magic, offset):
            raise DataError(f"{source.name}: this is {cure}.")
    return next(format for format in FORMATS if format.recognises(source))
