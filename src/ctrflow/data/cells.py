"""Raw cells to typed columns. A cell that does not fit gives a problem for its row, never a guess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import is_list, is_text, standard, text_bytes
from ctrflow.data.counts import to_counts
from ctrflow.data.ids import to_ids
from ctrflow.data.labels import to_labels
from ctrflow.data.lists import to_lists
from ctrflow.data.missing import without_words
from ctrflow.data.numbers import to_numbers
from ctrflow.data.problems import Problem, Problems
from ctrflow.data.schema import MAX_CELL_BYTES, Column
from ctrflow.data.times import to_times
from ctrflow.data.vectors import to_vectors

DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "extra": pl.String(),
    "list": pl.List(pl.String),
    "vector": pl.List(pl.Float32),
    "number": pl.Float64(),
    "weight": pl.Float64(),
    "count": pl.Float64(),
    "time": pl.Int64(),
    "label": pl.Int8(),
}
# Up to this many rows the cost is in the number of calls, so like columns are converted as one.
FEW_ROWS = 3000


@dataclass(frozen=True)
class RawColumn:
    cells: pa.Array
    column: Column
    decimal_mark: str | None = "."
    """None: each cell must show its own."""
    missing: Sequence[str] = ()
    """The words for a missing value."""


def convert(raw: RawColumn, by_row: dict[int, str]) -> pl.Series:
    """The typed column. The first problem of each row is added to `by_row`."""
    column = raw.column
    cells = standard(raw.cells)
    if raw.missing and is_text(cells):
        cells = without_words(cells, raw.missing)
    if column.type == "extra":
        return _as_any_text(cells, raw.decimal_mark).alias(column.name)
    problems = Problems(column.name, by_row)
    if pa.types.is_nested(cells.type) and not (column.type in ("list", "vector") and is_list(cells)):
        problem = Problem.of(
            column.name, f"column '{column.name}' holds {cells.type}", "Give it kind multi, vector or ignore"
        )
        by_row.update(dict.fromkeys(range(len(cells)), problem))
        cells = pa.nulls(len(cells), pa.string())
    if is_text(cells) and text_bytes(cells).size > MAX_CELL_BYTES:
        too_long = pl.Series(pc.binary_length(cells)) > MAX_CELL_BYTES
        problems.flag(too_long, cells, f"is longer than the limit of {MAX_CELL_BYTES:,} bytes")
    typed = _typed(cells, problems, column, raw.decimal_mark)
    if column.required and typed.has_nulls():
        problems.flag(typed.is_null(), cells, f"is no {column.type}, and every row needs one")
    return typed.alias(column.name)


def _typed(cells: pa.Array, problems: Problems, column: Column, decimal_mark: str | None) -> pl.Series:
    match column.type:
        case "text" if column.is_prose:
            # What would be wrong with an id, such as the digits that 1e+20 has lost, is not wrong with a query.
            return to_ids(cells, Problems(), decimal_mark)
        case "text":
            return to_ids(cells, problems, decimal_mark)
        case "number":
            return to_numbers(cells, problems, decimal_mark)
        case "list":
            return to_lists(cells, problems, column)
        case "vector":
            return to_vectors(cells, problems, column.length)
        case "time":
            return to_times(cells, problems, column.format)
        case "label":
            return to_labels(cells, problems, column, decimal_mark)
        case "count":
            return to_counts(cells, problems, decimal_mark)
        case "weight":
            weights = to_numbers(cells, problems, decimal_mark).fill_nan(None)
            problems.flag(~weights.is_between(0, 1e12), cells, "is not a weight from 0 to 1e12")
            return weights
    raise ValueError(f"No such type of column: {column.type}")


def _as_any_text(cells: pa.Array, decimal_mark: str | None) -> pl.Series:
    """No model reads the column, so nothing in it is a problem."""
    if is_list(cells) and not pa.types.is_nested(cells.type.value_type):
        return to_lists(cells, Problems(), Column("", "list")).list.join("|").replace("", None)
    if pa.types.is_nested(cells.type):
        return pl.Series(pa.nulls(len(cells), pa.string()))
    return to_ids(cells, Problems(), decimal_mark)


def convert_all(columns: Sequence[RawColumn], by_row: dict[int, str]) -> dict[str, pl.Series]:
    alike: dict[tuple[str, pa.DataType, str | None], list[RawColumn]] = {}
    for raw in columns:
        if _can_be_stacked(raw):
            alike.setdefault((raw.column.type, raw.cells.type, raw.decimal_mark), []).append(raw)
    typed: dict[str, pl.Series] = {}
    for group in alike.values():
        typed |= _convert_stacked(group)
    for raw in columns:
        if raw.column.name not in typed:
            typed[raw.column.name] = convert(raw, by_row)
    return typed


def _can_be_stacked(raw: RawColumn) -> bool:
    is_plain = raw.column.type in ("text", "number") and not raw.column.required and not raw.column.is_prose
    return is_plain and len(raw.cells) <= FEW_ROWS and not pa.types.is_dictionary(raw.cells.type)


def _convert_stacked(group: list[RawColumn]) -> dict[str, pl.Series]:
    """Nothing if a cell has a problem, since only a column by itself can name it."""
    first = group[0]
    by_row: dict[int, str] = {}
    cells = pa.concat_arrays([raw.cells for raw in group])
    stacked = convert(replace(first, cells=cells), by_row)
    if by_row:
        return {}
    rows = len(first.cells)
    names = [raw.column.name for raw in group]
    return {name: stacked.slice(index * rows, rows).alias(name) for index, name in enumerate(names)}
