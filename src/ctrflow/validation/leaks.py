"""Find a column that, alone, all but gives the label away."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ctrflow.data.parsed import Part, read_part
from ctrflow.data.splits import uniform
from ctrflow.evaluation.metrics import auc
from ctrflow.layout import Array

SAMPLE_ROWS, SAMPLE_PARTS = 60_000, 6
LEAK_AUC, LEAST_OF_A_CLASS = 0.99, 20


def sample_rows(parts: list[Part]) -> pl.DataFrame:
    """From parts all over the data, since a file may be sorted."""
    total = sum(part.rows for part in parts)
    count = min(len(parts), max(SAMPLE_PARTS, len(parts) * SAMPLE_ROWS // total))
    chosen = [parts[index] for index in np.linspace(0, len(parts) - 1, count).round().astype(int)]
    step = -(-sum(part.rows for part in chosen) // SAMPLE_ROWS)
    return pl.concat([read_part(part).gather_every(step) for part in chosen], rechunk=True)


def _held_out_auc(column: pl.Series, labels: Array) -> float:
    """Each value's click rate is learnt on half of the rows and tried on the rest, so that ids can't memorise."""
    if column.dtype == pl.List:
        column = column.list.join("|")
    groups = column.rank("dense").fill_null(0).to_numpy()
    if column.dtype.is_numeric() and groups.max() > 200:
        # Ranges of numbers, but the lowest stays apart: a leak is often "0 unless clicked".
        groups = np.where(groups > 1, 2 + groups.astype(np.int64) * 100 // groups.max(), groups)
    learn, size = uniform(np.arange(len(labels)), 0, 0) < 0.5, groups.max() + 1
    clicks, rows = np.bincount(groups[learn], labels[learn], size), np.bincount(groups[learn], minlength=size)
    rates = (clicks + labels.mean()) / (rows + 1)
    return auc(labels[~learn], rates[groups[~learn]], np.ones((~learn).sum()))


def find_leaks(rows: pl.DataFrame, label: str, columns: list[str]) -> Iterator[tuple[str, str]]:
    labels = rows[label].to_numpy()
    clicks = int(labels.sum())
    if min(clicks, len(labels) - clicks) < LEAST_OF_A_CLASS:
        return
    for name in columns:
        column = rows[name]
        present = (
            column.list.len() > 0
            if column.dtype == pl.List
            else column != 0
            if column.dtype.is_float()
            else column.is_not_null()
        )
        filled = labels[present.fill_null(False).to_numpy()]
        by_chance = labels.mean() ** filled.sum()
        if len(filled) >= max(LEAST_OF_A_CLASS, clicks / 50) and filled.mean() >= 0.999 and by_chance < 1e-9:
            yield name, "is only filled in on rows with a click"
        elif (score := _held_out_auc(column, labels)) >= LEAK_AUC:
            yield name, f"alone predicts the label with an AUC of {score:.3f}"
