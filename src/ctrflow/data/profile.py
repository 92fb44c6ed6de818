"""Figures over every row of a column, gathered block by block and merged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ctrflow.layout import Array

# A number beyond this counts as infinite, so that no sum of squares overflows.
_HUGE = 1e150


class ColumnProfile(NamedTuple):
    type: str
    rows: int
    missing: int
    low: float | None = None
    high: float | None = None
    finite: int = 0
    """How many numbers `total` and `squares` add up."""
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def merge(cls, parts: Sequence["ColumnProfile"]) -> "ColumnProfile":
        return cls(
            type=parts[0].type,
            rows=sum(part.rows for part in parts),
            missing=sum(part.missing for part in parts),
            low=min((part.low for part in parts if part.low is not None), default=None),
            high=max((part.high for part in parts if part.high is not None), default=None),
            finite=sum(part.finite for part in parts),
            total=sum(part.total for part in parts),
            squares=sum(part.squares for part in parts),
        )

    @property
    def missing_share(self) -> float:
        return self.missing / self.rows

    @property
    def stdev(self) -> float | None:
        if self.finite < 2:
            return None
        variance = (self.squares - self.total**2 / self.finite) / (self.finite - 1)
        return math.sqrt(max(variance, 0))

    def statistics(self) -> dict[str, float | None]:
        """As reports/validation.json shows them. The sum, mean and deviation are of the finite numbers."""
        return {
            "rows": self.rows,
            "missing": self.missing_share,
            "present": 1 - self.missing_share,
            "min": self.low,
            "max": self.high,
            "sum": self.total if self.finite else None,
            "mean": self.total / self.finite if self.finite else None,
            "stdev": self.stdev,
        }


Profile = dict[str, ColumnProfile]


def profile_rows(rows: pl.DataFrame) -> Profile:
    if rows.is_empty():
        return {column.name: ColumnProfile(str(column.dtype), 0, 0) for column in rows}
    return profile_pieces(rows, [0])[0]


def profile_pieces(rows: pl.DataFrame, starts: list[int]) -> list[Profile]:
    """A profile for each run of rows from one start to the next. No run is empty."""
    names = rows.columns
    by_column = [_column_pieces(column, np.array(starts)) for column in rows]
    return [dict(zip(names, piece, strict=True)) for piece in zip(*by_column, strict=True)]


def _column_pieces(column: pl.Series, starts: Array) -> list[ColumnProfile]:
    type = str(column.dtype)
    rows = np.diff(starts, append=len(column)).tolist()
    missing = _missing_counts(column, starts)
    if not column.dtype.is_numeric():
        return [ColumnProfile(type, *counts) for counts in zip(rows, missing, strict=True)]
    numbers = column.to_numpy().clip(-_HUGE, _HUGE, dtype=np.float64)  # NaN where missing.
    is_finite = np.abs(numbers) < _HUGE
    finite = np.where(is_finite, numbers, 0)
    figures = (
        np.fmin.reduceat(numbers, starts).tolist(),
        np.fmax.reduceat(numbers, starts).tolist(),
        np.add.reduceat(is_finite, starts, dtype=np.int32).tolist(),
        np.add.reduceat(finite, starts).tolist(),
        np.add.reduceat(np.square(finite), starts).tolist(),
    )
    pieces = (ColumnProfile(type, *piece) for piece in zip(rows, missing, *figures, strict=True))
    return [piece._replace(low=None, high=None) if piece.missing == piece.rows else piece for piece in pieces]


def _missing_counts(column: pl.Series, starts: Array) -> list[int]:
    is_list = column.dtype == pl.List
    if not is_list and len(starts) == 1:
        return [column.null_count()]
    is_missing = column.list.len().fill_null(0) == 0 if is_list else column.is_null()
    return list(np.add.reduceat(is_missing.to_numpy(), starts, dtype=np.int32).tolist())


def merge_profiles(profiles: Sequence[Profile]) -> Profile:
    return {name: ColumnProfile.merge([profile[name] for profile in profiles]) for name in profiles[0]}
