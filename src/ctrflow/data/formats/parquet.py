"""Parquet."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from ctrflow.data.raw import RawBlock, RawFile, Source

_BYTES_IN_A_CELL = 6


class Parquet(RawFile):
    unit = "row"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.starts_with(b"PAR1") or source.path.suffix.lower() == ".parquet"

    def __init__(self, source: Source) -> None:
        from pyarrow import parquet  # Text files should not wait for this import.

        super().__init__(source)
        # The index is at the end, so a pipe or a compressed file has to be read whole.
        can_seek = source.path.is_file() and source.path.suffix.lower() not in (".gz", ".zst")
        content = source.path if can_seek else pa.BufferReader(source.stream.read())
        self.file = parquet.ParquetFile(content, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
        self.names = self.file.schema_arrow.names

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        row_bytes = _BYTES_IN_A_CELL * max(len(wanted), 16)
        first_row = 1
        for batch in self.file.iter_batches(max(256, size // row_bytes), columns=wanted, use_threads=False):
            yield partial(RawBlock, pa.table(batch), range(first_row, first_row + len(batch)))
            first_row += len(batch)
