"""Note what is wrong with cells, row by row."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl
import pyarrow as pa

from ctrflow.data.schema import MAX_CELL_BYTES, MAX_LIST_LENGTH, Column


class Problem(str):
    """A message about a cell. Its cure is one for a file and its settings, so the fault is also kept apart."""

    column: str
    fault: str

    @classmethod
    def of(cls, column: str, fault: str, cure: str) -> Self:
        problem = cls(f"{fault}. {cure}" if cure else fault)
        problem.column = column
        problem.fault = fault
        return problem


@dataclass
class Problems:
    """Where the conversion of one column reports its bad cells."""

    column: str = ""
    by_row: dict[int, str] = field(default_factory=dict)
    """The first problem of each row. A block's columns share it."""

    def flag(self, bad: pl.Series, cells: pa.Array, reason: str) -> None:
        if not bad.any():
            return
        fault, _, cure = reason.partition(". ")
        rows = bad.fill_null(False).arg_true().to_numpy()
        for row, value in zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True):
            shown = "an empty cell" if value is None else repr(str(value)[:60])
            self.by_row.setdefault(row, Problem.of(self.column, f"column '{self.column}': {shown} {fault}", cure))


def what_it_takes(column: Column) -> str:
    match column.type:
        case "number":
            return "a number"
        case "time" if column.format:
            return f"a time in the format {column.format}"
        case "time":
            return "a time such as 2024-01-31T08:00:00Z, or seconds since 1970"
        case "list":
            items = "id:number pairs" if column.weighted else "ids"
            return f"a list of up to {MAX_LIST_LENGTH:,} {items}, or one text with {column.separator!r} between them"
        case "vector":
            return f"a list of {column.length} finite numbers"
        case "text" if column.is_prose:
            return f"up to {MAX_CELL_BYTES >> 20} MiB of text"
        case "text":
            return f"one id, as a whole number or up to {MAX_CELL_BYTES >> 20} MiB of text"
    return f"a {column.type}"


def for_a_caller(problem: str, columns: list[Column]) -> str:
    """With a cure for a program that passes values, and has no file or settings to mend."""
    if not isinstance(problem, Problem):
        return problem
    column = next(column for column in columns if column.name == problem.column)
    return f"{problem.fault}. Give {what_it_takes(column)}, or None"
