"""Tables that are already in memory, as raw cells for the reader."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from numbers import Number
from types import NoneType
from typing import Any

import polars as pl
import pyarrow as pa

from ctrflow.errors import UsageError

Rows = Any
"""A Polars, pandas or Arrow table, or a list of dicts."""


def cell_text(value: Any, decimal_mark: str | None = ".") -> str | None:
    """A Python value as a CSV file would hold it."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, list | tuple) or getattr(value, "ndim", None):
        return json.dumps([cell_text(item) for item in value], ensure_ascii=False)
    # NaN, and pandas' NA and NaT.
    if (text := str(value)) in ("nan", "<NA>", "NaT"):
        return None
    return text.replace(".", ",") if decimal_mark == "," and isinstance(value, Number) else text


def records_table(records: Sequence[Mapping[str, Any]], names: list[str], decimal_mark: str | None = ".") -> pa.Table:
    cells = {name: [cell_text(record.get(name), decimal_mark) for record in records] for name in names}
    return pa.table(cells, pa.schema(dict.fromkeys(names, pa.string())))


def column_names(rows: Rows) -> tuple[str, ...]:
    if isinstance(rows, Sequence) and all(isinstance(record, Mapping) for record in rows):
        return tuple({str(key): None for record in rows for key in record})
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return tuple(rows.column_names)
    if hasattr(rows, "columns") and hasattr(rows, "shape"):
        return tuple(map(str, rows.columns))
    raise UsageError(f"Give a Polars, pandas or Arrow table, or a list of dicts, not {type(rows).__name__}.")


def as_records(rows: Rows, numeric: Container[str], names: list[str]) -> Sequence[Mapping[str, Any]] | None:
    """None if, in one of `names`, a cell's type says more than its text would, as that of a float32 id does."""
    if isinstance(rows, Sequence):
        return rows
    if isinstance(rows, pl.DataFrame):
        records = rows[names].to_dicts()
    elif isinstance(rows, pa.Table | pa.RecordBatch):
        records = rows.select(names).to_pylist()
    else:
        records = [dict(zip(column_names(rows), line, strict=True)) for line in rows.to_numpy(object).tolist()]
    plain = all(
        type(cell := record[name]) in (str, int, NoneType)
        or (type(cell) is float and (name in numeric or math.isnan(cell)))
        for record in records
        for name in names
    )
    return records if plain else None


def as_arrow(rows: Rows, names: list[str], decimal_mark: str | None = ".") -> pa.Table:
    if isinstance(rows, Sequence):
        return records_table(rows, names, decimal_mark)
    if isinstance(rows, pl.DataFrame):
        return rows[names].to_arrow(compat_level=pl.CompatLevel.newest())
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return pa.table(rows).select(names)
    rows = rows.rename(columns=str)
    return pa.table({name: _from_pandas(rows[name], decimal_mark) for name in names})


def _from_pandas(column: Any, decimal_mark: str | None) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # An object column that mixes types.
        return pa.array([cell_text(value, decimal_mark) for value in column], pa.string())
