"""What the formats with typed columns share: a library gives Arrow batches, and this makes blocks of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.nested import column_at
from ctrflow.data.raw import RawBlock, RawFile

_BYTES_IN_A_CELL = 3
_FEWEST_ROWS = 256
_MOST_TEXT_BYTES = 1 << 25
_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class Columnar(RawFile):
    unit = "row"

    def use_schema(self, schema: pa.Schema) -> None:
        fields = list(self.source.request.nesting.fields(schema))
        self.names = [".".join(keys) for keys in fields]
        self._keys = dict(zip(self.names, fields, strict=True))

    @abstractmethod
    def batches(self, columns: list[str], rows: int) -> Iterable[pa.RecordBatch | pa.Table]:
        """At least those columns of the schema. About `rows` at a time is best, but any number will do."""

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        row_cells = max(len(wanted), 16) + self.source.request.vector_cells
        rows = max(_FEWEST_ROWS, size // (_BYTES_IN_A_CELL * row_cells))
        # With no column at all, some libraries would give no rows either.
        columns = list(dict.fromkeys(self._keys[name][0] for name in wanted or self.names[:1]))
        first_row = 1
        for table in _in_pieces(self.batches(columns, rows), rows):
            cells = pa.table({name: column_at(table, self._keys[name]) for name in wanted})
            step = self._rows_that_fit(cells) if wanted else len(table)
            for start in range(0, len(table), step):
                places = range(first_row + start, first_row + min(start + step, len(table)))
                yield partial(RawBlock, cells.slice(start, step), places)
            first_row += len(table)

    def _rows_that_fit(self, cells: pa.Table) -> int:
        """A dictionary holds a long text once, and the rows will each hold it."""
        spelt_out = sum(_spelt_out_bytes(chunk) for column in cells.columns for chunk in column.chunks)
        if spelt_out <= _MOST_TEXT_BYTES:
            return len(cells)
        self.source.refuse_if_inflated(spelt_out * min(_FEWEST_ROWS, len(cells)) // len(cells))
        return max(_FEWEST_ROWS, len(cells) * _MOST_TEXT_BYTES // spelt_out)


def _spelt_out_bytes(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type) or cells.type.value_type not in _TEXT:
        return 0
    return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py())


def _in_pieces(batches: Iterable[pa.RecordBatch | pa.Table], rows: int) -> Iterator[pa.Table]:
    """Cut large batches and join small ones, with no copy."""
    pending: list[pa.Table] = []
    pending_rows = 0
    for batch in batches:
        # `pa.table` would import pandas.
        pending.append(batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch]))
        pending_rows += len(batch)
        if 2 * pending_rows > rows:
            table = pa.concat_tables(pending)
            yield from (table.slice(start, rows) for start in range(0, len(table), rows))
            pending = []
            pending_rows = 0
    if pending_rows:
        yield pa.concat_tables(pending)
