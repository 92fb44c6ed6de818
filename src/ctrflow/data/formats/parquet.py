"""Parquet."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from ctrflow.data.formats.columnar import Columnar
from ctrflow.data.nested import column_at
from ctrflow.data.raw import RawBlock, Source


class Parquet(Columnar):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.starts_with(b"PAR1") or source.path.suffix.lower() == ".parquet"

    def __init__(self, source: Source) -> None:
        from pyarrow import parquet  # Text files should not wait for this import.

        super().__init__(source)
        metadata = parquet.read_metadata(source.file)
        # Text stays as the file stores it, so that its size is known before it is spelt out.
        self.file = parquet.ParquetFile(
            source.file,
            metadata=metadata,
            read_dictionary=range(metadata.num_columns) if source.is_small else None,
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        self.use_schema(self.file.schema_arrow)
        self._stored = metadata.schema.to_arrow_schema()

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        for parse in super().blocks(wanted, size):
            yield partial(self._as_stored, parse) if self.source.is_small else parse

    def _as_stored(self, parse: Callable[[], RawBlock]) -> RawBlock:
        """Spell the text out, so that a column which is copied to an output keeps its type."""
        raw = parse()
        stored = pa.Table.from_batches([], self._stored)
        types = {name: column_at(stored, self._keys[name]).type for name in raw.cells.column_names}
        raw.cells = raw.cells.cast(pa.schema(types))
        return raw

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        metadata = self.file.metadata
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            self.source.refuse_if_inflated(group.total_byte_size + group.num_rows)
        yield from self.file.iter_batches(rows, columns=columns, use_threads=False)
