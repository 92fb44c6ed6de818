"""Note what is wrong with cells, row by row."""

from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa


@dataclass
class Problems:
    """Where the conversion of one column reports its bad cells."""

    column: str = ""
    by_row: dict[int, str] = field(default_factory=dict)
    """The first problem of each row. A block's columns share it."""

    def flag(self, bad: pl.Series, cells: pa.Array, reason: str) -> None:
        if not bad.any():
            return
        rows = bad.fill_null(False).arg_true().to_numpy()
        for row, value in zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True):
            shown = "an empty cell" if value is None else repr(str(value)[:60])
            self.by_row.setdefault(row, f"column '{self.column}': {shown} {reason}")
