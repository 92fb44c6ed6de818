"""Figures over every row of a column, gathered block by block and merged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

# A number beyond this counts as infinite, so that no sum of squares overflows.
_HUGE = 1e150


@dataclass(frozen=True)
class ColumnProfile:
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
    def of(cls, column: pl.Series) -> "ColumnProfile":
        missing = column.null_count()
        if column.dtype == pl.List:
            missing += int((column.list.len() == 0).sum())
        if not column.dtype.is_numeric() or missing == len(column):
            return cls(str(column.dtype), len(column), missing)
        numbers = column.to_numpy().clip(-_HUGE, _HUGE, dtype=np.float64)  # NaN where missing.
        finite = numbers[np.abs(numbers) < _HUGE]
        return cls(
            type=str(column.dtype),
            rows=len(column),
            missing=missing,
            low=float(np.fmin.reduce(numbers)),
            high=float(np.fmax.reduce(numbers)),
            finite=len(finite),
            total=float(finite.sum()),
            squares=float(np.square(finite).sum()),
        )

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
    return {column.name: ColumnProfile.of(column) for column in rows}


def merge_profiles(profiles: Sequence[Profile]) -> Profile:
    return {name: ColumnProfile.merge([profile[name] for profile in profiles]) for name in profiles[0]}
