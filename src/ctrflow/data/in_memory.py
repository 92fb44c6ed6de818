"""Tables that are already in memory, as raw cells for the reader."""

import json
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from numbers import Number
from types import NoneType
from typing import Any

import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import is_text
from ctrflow.data.names import match_names, plain_name
from ctrflow.data.schema import Column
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


@dataclass(frozen=True)
class Columns:
    """A table that was given as a list for each column. They are equally long."""

    cells: Mapping[str, Sequence[Any]]

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))


def from_mapping(given: Mapping[str, Any], list_columns: Container[str]) -> Rows:
    """One dict is one row, and a dict of lists is a table."""

    def is_column(name: str, value: Any) -> bool:
        if not _is_list(value):
            return False
        return plain_name(name) not in list_columns or any(map(_is_list, value))

    if not all(map(_is_list, given.values())) or not any(is_column(*item) for item in given.items()):
        return [given]
    if len(lengths := set(map(len, given.values()))) > 1:
        raise DataError(f"the table: its columns have from {min(lengths)} to {max(lengths)} values. Make them equal.")
    return Columns({str(name): list(values) for name, values in given.items()})


def _text_table(columns: dict[str, Sequence[Any]], decimal_mark: str) -> pa.Table:
    cells = {name: [cell_text(value, decimal_mark) for value in values] for name, values in columns.items()}
    return pa.table(cells, pa.schema(dict.fromkeys(columns, pa.string())))


def records_table(records: Records, names: list[str], decimal_mark: str = ".") -> pa.Table:
    return _text_table({name: [record.get(name) for record in records] for name in names}, decimal_mark)


def column_names(rows: Rows) -> tuple[str, ...]:
    if isinstance(rows, Sequence) and all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        return tuple(dict.fromkeys(map(str, dict.fromkeys(chain.from_iterable(rows)))))
    if isinstance(rows, Columns):
        return tuple(rows.cells)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return tuple(rows.column_names)
    if hasattr(rows, "columns") and hasattr(rows, "shape"):
        return tuple(map(str, rows.columns))
    raise UsageError(f"Give a Polars, pandas or Arrow table, or a list of dicts, not {type(rows).__name__}.")


def _python_values(rows: Rows, names: list[str]) -> dict[str, list[Any]]:
    if isinstance(rows, pl.DataFrame):
        return {name: rows[name].to_list() for name in names}
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return {name: rows[name].to_pylist() for name in names}
    return dict(zip(column_names(rows), rows.to_numpy(object).T.tolist(), strict=True))


def _is_like_its_text(values: list[Any], column: Column) -> bool:
    """False if a table's type says more than the values' text would, as that of a float32 id does."""
    types = set(map(type, values)) - {str, int, NoneType}
    if types == {float}:
        return column.type == "number" or all(value != value for value in values if type(value) is float)
    if types == {list}:
        items = chain.from_iterable(value for value in values if type(value) is list)
        return column.type == "list" and set(map(type, items)) <= {str, int}
    return not types or (types == {datetime} and column.type == "time" and not column.format)


def as_arrow(rows: Rows, names: list[str], decimal_mark: str = ".") -> pa.Table:
    if isinstance(rows, Sequence):
        return records_table(rows, names, decimal_mark)
    if isinstance(rows, Columns):
        return _text_table({name: rows.cells[name] for name in names}, decimal_mark)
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
    columns: Mapping[str, Column]
    """The model's, by name."""

    @property
    def own(self) -> dict[str, str]:
        """The part of `found` that is in the rows."""
        return {name: spelling for name, spelling in self.found.items() if spelling not in self.context}

    def cells(self) -> dict[str, Sequence[Any]] | None:
        """The rows' own columns as Python values, by the model's names. None if that would lose something."""
        own = self.own
        if isinstance(self.rows, Sequence):
            return {name: [record.get(spelling) for record in self.rows] for name, spelling in own.items()}
        if isinstance(self.rows, Columns):
            return {name: self.rows.cells[spelling] for name, spelling in own.items()}
        values = _python_values(self.rows, list(own.values()))
        if not all(_is_like_its_text(values[spelling], self.columns[name]) for name, spelling in own.items()):
            return None
        return {name: values[spelling] for name, spelling in own.items()}

    def records(self) -> Records | None:
        """Whole rows, spelt as in `found`. None where `cells` is."""
        if isinstance(self.rows, Sequence):
            return [{**record, **self.context} for record in self.rows] if self.context else self.rows
        if (cells := self.cells()) is None:
            return None
        rows = range(len(self.rows))
        return [{**{self.found[name]: cells[name][row] for name in cells}, **self.context} for row in rows]

    def table(self, decimal_mark: str) -> pa.Table:
        table = as_arrow(self.rows, list(self.own.values()), decimal_mark)
        shared = {
            name: pa.repeat(pa.scalar(cell_text(self.context[name], decimal_mark), pa.string()), len(self.rows))
            for name in self.found.values()
            if name in self.context
        }
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | shared) if shared else table
