"""Tables that are already in memory, as raw cells for the reader."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from types import NoneType
from typing import Any

import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import is_text
from ctrflow.data.names import match_names, plain_name
from ctrflow.errors import DataError, UsageError

Rows = Any
"""A Polars, pandas or Arrow table, or a list of dicts."""
Records = Sequence[Mapping[str, Any]]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", None))


def cell_text(value: Any, decimal_mark: str = ".") -> str | None:
    """A Python value as a CSV file would hold it."""
    if value is None or type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if type(value) is not float and _is_list(value):
        return json.dumps([cell_text(item) for item in value], ensure_ascii=False)
    text = value.decode() if type(value) is bytes else str(value)
    if text in ("nan", "<NA>", "NaT"):  # NumPy's and pandas' missing values.
        return None
    if decimal_mark == "," and isinstance(value, Number):
        return text.replace(".", ",")
    return text


def with_keys(records: Records, names: list[str], source: str) -> Records:
    """The records with those keys spelt as in `names`. Each record's keys are matched by themselves."""
    renamings: dict[tuple[Any, ...], dict[str, Any] | None] = {}
    respelt = []
    for record in records:
        keys = tuple(record)
        if keys not in renamings:
            by_text = {str(key): key for key in keys}
            found = {name: by_text[own] for name, own in match_names(names, by_text, source).items()}
            renamings[keys] = found if any(name != key for name, key in found.items()) else None
        renaming = renamings[keys]
        respelt.append({name: record[key] for name, key in renaming.items()} if renaming else record)
    return respelt


def from_mapping(given: Mapping[str, Any], list_columns: Container[str], decimal_mark: str) -> Rows:
    """One dict is one row, and a dict of lists is a table."""

    def is_column(name: str, value: Any) -> bool:
        if not _is_list(value):
            return False
        return plain_name(name) not in list_columns or any(map(_is_list, value))

    if not all(map(_is_list, given.values())) or not any(is_column(*item) for item in given.items()):
        return [given]
    if len(lengths := set(map(len, given.values()))) > 1:
        raise DataError(f"the table: its columns have from {min(lengths)} to {max(lengths)} values. Make them equal.")
    cells = {str(name): [cell_text(value, decimal_mark) for value in values] for name, values in given.items()}
    return pa.table(cells, pa.schema(dict.fromkeys(cells, pa.string())))


def records_table(records: Records, names: list[str], decimal_mark: str = ".") -> pa.Table:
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


def as_records(rows: Rows, numeric: Container[str], names: list[str]) -> Records | None:
    """None if, in one of `names`, a cell's type says more than its text would, as that of a float32 id does."""
    if isinstance(rows, Sequence):
        return rows
    if isinstance(rows, pl.DataFrame):
        records = rows[names].to_dicts()
    elif isinstance(rows, pa.Table | pa.RecordBatch):
        records = rows.select(names).to_pylist()
    else:
        keys = column_names(rows)
        records = [dict(zip(keys, line, strict=True)) for line in rows.to_numpy(object).tolist()]
    for record in records:
        for name in names:
            cell = record[name]
            is_plain_float = type(cell) is float and (name in numeric or math.isnan(cell))
            if type(cell) not in (str, int, NoneType) and not is_plain_float:
                return None
    return records


def as_arrow(rows: Rows, names: list[str], decimal_mark: str = ".") -> pa.Table:
    if isinstance(rows, Sequence):
        return records_table(rows, names, decimal_mark)
    if isinstance(rows, pl.DataFrame):
        return rows[names].to_arrow(compat_level=pl.CompatLevel.newest())
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return pa.table(rows).select(names)
    rows = rows.rename(columns=str)
    return pa.table({name: _from_pandas(rows[name], decimal_mark) for name in names})


def _from_pandas(column: Any, decimal_mark: str) -> pa.Array:
    if column.dtype == "category" and column.cat.categories.dtype == "interval":
        column = column.cat.rename_categories(str)
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(column, from_pandas=True)
        # Arrow would give Python objects of several types the type of the first.
        if column.dtype != object or is_text(cells) or len(set(map(type, column.dropna()))) <= 1:
            return cells
    return pa.array([cell_text(value, decimal_mark) for value in column], pa.string())


@dataclass
class Batch:
    """Rows to score, with the columns that they all share."""

    rows: Rows
    context: Mapping[str, Any]
    found: dict[str, str]
    """The model's columns, each to its spelling in `rows` or `context`."""

    @property
    def _own_names(self) -> list[str]:
        return [name for name in self.found.values() if name not in self.context]

    def records(self, numeric: Container[str]) -> Records | None:
        records = as_records(self.rows, numeric, self._own_names)
        return [{**record, **self.context} for record in records] if records and self.context else records

    def table(self, decimal_mark: str) -> pa.Table:
        table = as_arrow(self.rows, self._own_names, decimal_mark)
        shared = {
            name: pa.repeat(pa.scalar(cell_text(self.context[name], decimal_mark), pa.string()), len(self.rows))
            for name in self.found.values()
            if name in self.context
        }
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | shared) if shared else table
