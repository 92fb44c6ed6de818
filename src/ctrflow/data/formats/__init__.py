"""The file formats. The content picks one, so that standard input and files with no extension work too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrflow.data.formats.delimited import Delimited
from ctrflow.data.formats.json_lines import JsonLines
from ctrflow.data.formats.parquet import Parquet
from ctrflow.data.formats.sparse import Sparse
from ctrflow.data.raw import RawFile, Request, Source
from ctrflow.data.schema import MAX_COLUMNS
from ctrflow.data.sources import open_bytes, reading
from ctrflow.errors import DataError

# The first that recognises a file reads it. Binary formats come first, and Delimited takes what is left.
FORMATS: list[type[RawFile]] = [Parquet, JsonLines, Sparse, Delimited]


@contextmanager
def open_raw_file(path: Path, name: str, request: Request) -> Iterator[RawFile]:
    with reading(name):
        stream = open_bytes(path)
    with stream:
        source = Source(path, name, stream, request)
        with reading(name):
            if source.starts_with(b"PK\x03\x04"):
                raise DataError(f"{name}: this is a zip archive or an Excel workbook. Unpack it, or save it as CSV.")
            format = next(format for format in FORMATS if format.recognises(source))
            file = format(source)
        if len(file.names) > MAX_COLUMNS:
            raise DataError(f"{name}: it has {len(file.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
        yield file
