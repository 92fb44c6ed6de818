"""Figures over every row, gathered block by block and merged."""

from typing import Any

import numpy as np
import polars as pl

Profile = dict[str, dict[str, Any]]
"""Column to its type, rows and missing; for numbers also low, high, and the count, sum and squares of the finite."""

_MERGE = {"type": max, "low": min, "high": max}


def profile_rows(rows: pl.DataFrame) -> Profile:
    profile: Profile = {}
    for column in rows:
        missing = (column.list.len().fill_null(0) == 0).sum() if column.dtype == pl.List else column.null_count()
        entry = profile[column.name] = {"type": str(column.dtype), "rows": len(column), "missing": missing}
        if column.dtype.is_numeric() and missing < len(column):
            numbers = column.to_numpy().clip(-1e150, 1e150, dtype=np.float64)  # NaN where missing.
            entry |= {"low": np.fmin.reduce(numbers), "high": np.fmax.reduce(numbers)}
            finite = numbers[np.abs(numbers) < 1e150]
            entry |= {"finite": len(finite), "sum": finite.sum(), "squares": np.square(finite).sum()}
    return profile


def merge_profiles(profiles: list[Profile]) -> Profile:
    merged: Profile = {}
    for name in profiles[0]:
        entries = [profile[name] for profile in profiles]
        keys = {key: None for entry in entries for key in entry}
        merged[name] = {key: _MERGE.get(key, sum)([entry[key] for entry in entries if key in entry]) for key in keys}
    return merged


def statistics(entry: dict[str, Any]) -> dict[str, float | None]:
    count, total = entry.get("finite", 0), entry.get("sum", 0)
    return {
        "rows": entry["rows"],
        "missing": entry["missing"] / entry["rows"],
        "present": 1 - entry["missing"] / entry["rows"],
        "min": entry.get("low"),
        "max": entry.get("high"),
        "sum": total if count else None,
        "mean": total / count if count else None,
        "stdev": max(0, (entry["squares"] - total**2 / count) / (count - 1)) ** 0.5 if count > 1 else None,
    }
