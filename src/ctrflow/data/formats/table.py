"""A partition of a lake table."""

import io
from collections.abc import Iterator

import pyarrow as pa

from ctrflow.data.formats.columnar import Columnar
from ctrflow.data.raw import Request, Source
from ctrflow.data.tables.parts import TablePart


class TableRows(Columnar):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return False  # A table is known by its folder, before any file is opened.

    def __init__(self, part: TablePart, name: str, request: Request) -> None:
        no_bytes: io.BufferedReader = io.BufferedReader(io.BytesIO())
        super().__init__(Source(part.table, name, no_bytes, request))
        self.part = part
        self.use_schema(part.schema)

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        return self.part.batches(columns)
