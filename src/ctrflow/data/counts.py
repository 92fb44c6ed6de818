"""Rows of counts: each stands for some impressions, and its label is how many of them were clicked."""

import math

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.numbers import to_numbers
from ctrflow.data.problems import Problems
from ctrflow.layout import Array

MAX_COUNT = 1e12


def to_counts(cells: pa.Array, problems: Problems, decimal_mark: str | None) -> pl.Series:
    counts = to_numbers(cells, problems, decimal_mark).fill_nan(None)
    is_count = counts.is_between(0, MAX_COUNT) & (counts == counts.floor())
    problems.flag(~is_count, cells, f"is not a whole number from 0 to {MAX_COUNT:g}")
    return counts


def flag_excess_clicks(clicks: pl.Series, impressions: pl.Series, by_row: dict[int, str]) -> None:
    for row in (clicks > impressions).arg_true():
        by_row.setdefault(
            row,
            f"column '{clicks.name}' has {clicks[row]:,.0f} clicks, more than the {impressions[row]:,.0f} "
            f"impressions in column '{impressions.name}'",
        )


def outcomes(rows: pl.DataFrame, label: str, impressions: str | None) -> Array:
    """int64 (rows, 2): how many non-clicks and clicks each row stands for, in any log."""
    clicks = rows[label].to_numpy().astype(np.int64)
    shown = rows[impressions].to_numpy().astype(np.int64) if impressions else 1
    return np.stack([shown - clicks, clicks], 1)


def labels_and_weights(
    rows: pl.DataFrame, label: str, weight: str | None, impressions: str | None
) -> tuple[Array, Array]:
    """As training and the metrics take them. A row of counts has its click rate as a float, weighted by its size."""
    labels = rows[label].to_numpy()
    if impressions:
        shown = rows[impressions].to_numpy()
        return (labels / np.maximum(shown, 1)).astype(np.float32), shown.astype(np.float32)
    weights = rows[weight].to_numpy() if weight else np.ones(len(rows))
    return labels, weights.astype(np.float32)


# A rank correlation from here up is no real effect: chance alone moves a row's clicks more than that.
LEAK_CORRELATION = 0.98
LEAST_DISTINCT_VALUES = 20
# A real effect may make the rows where a column is above zero this many times likelier to be clicked.
REAL_LIFT = 3
BY_CHANCE = 1e-6


def made_from_clicks(column: pl.Series, clicks: Array, impressions: Array) -> str | None:
    """How a numeric column of a report, such as its CTR or its spend, follows from each row's own clicks."""
    numbers = column.fill_nan(None).fill_null(0).to_numpy()
    if len(np.unique(numbers)) >= LEAST_DISTINCT_VALUES:
        ranks = pl.DataFrame({"x": numbers, "rate": clicks / np.maximum(impressions, 1), "number": clicks})
        for name in ("rate", "number"):
            correlation = ranks.select(pl.corr("x", name, method="spearman").abs()).item()
            if not math.isnan(correlation) and correlation >= LEAK_CORRELATION:
                return f"follows each row's {name} of clicks, with a rank correlation of {correlation:.3f}"
    filled = numbers != 0
    if filled.any() and clicks[filled].all():
        rate = clicks.sum() / impressions.sum()
        expected_without_click = np.exp(-REAL_LIFT * rate * impressions[filled]).sum()
        if math.exp(-expected_without_click) < BY_CHANCE:
            return f"is other than 0 only on rows with a click ({filled.sum():,} rows)"
    return None
