"""Encode a few whole rows. For so few, the cost is in the number of calls, and not in the cells."""

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.ids import to_ids
from ctrflow.data.in_memory import Batch, Records, cell_text
from ctrflow.data.numbers import to_numbers
from ctrflow.data.one_row import read_row
from ctrflow.data.problems import Problems
from ctrflow.data.reader import Reader
from ctrflow.features.encoder import Encoder
from ctrflow.features.one_row import OneRowEncoder
from ctrflow.layout import Array
from ctrflow.scoring.tables import SOURCE

FEW_ROWS = 20
# From here on, plain ids and numbers are quicker to convert all at once than row by row.
LEAST_STACKED_ROWS = 3


class FewRows:
    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        self._reader = reader
        self._encoder = encoder
        schema = reader.schema
        self._format = schema.format
        self._missing = frozenset(schema.format.missing)
        self._columns = {column.name: column for column in schema.columns}
        self._one_row = OneRowEncoder(encoder, schema, {feature.name for feature in encoder.all_features})
        self._can_stack = not (reader.joins or encoder.definitions or schema.names("time", "list"))

    def encode(self, batch: Batch) -> tuple[Array, Array] | None:
        """None where the general way must do it, or must name the row and column of a problem."""
        records = batch.records() if 0 < len(batch.rows) <= FEW_ROWS else None
        if not records:
            return None
        if self._can_stack and len(records) >= LEAST_STACKED_ROWS:
            return self._stacked(records, batch.found)
        rows = [read_row(self._reader, cells, batch.found, f"{SOURCE}, row {row}") for row, cells in enumerate(records)]
        ids, values = zip(*map(self._one_row.encode, rows), strict=True)
        return np.concatenate(ids), np.concatenate(values)

    def _stacked(self, records: Records, found: dict[str, str]) -> tuple[Array, Array] | None:
        encoder = self._encoder
        mark = self._format.decimal_mark
        problems = Problems()

        def column(name: str) -> pl.Series:
            cells = self._cells(records, [found.get(name, name)])  # An optional column may be absent.
            return convert(RawColumn(cells, self._columns[name], mark), problems.by_row)

        number_cells = self._cells(records, [found[name] for name in encoder.number_columns])
        text_cells = self._cells(records, [found[name] for name in encoder.text_columns])
        numbers = to_numbers(number_cells, problems, mark).to_numpy().reshape(-1, len(records))
        encoded = encoder.encode_stacked(numbers, to_ids(text_cells, problems, mark), column)
        return None if problems.by_row else encoded

    def _cells(self, records: Records, keys: list[str]) -> pa.Array:
        cells = [record.get(key) for key in keys for record in records]
        # Most cells are text already, and a call for each would show in the latency.
        text = [cell if type(cell) is str else cell_text(cell, self._format.decimal_mark) for cell in cells]
        return pa.array([None if cell and cell.strip() in self._missing else cell for cell in text], pa.string())
