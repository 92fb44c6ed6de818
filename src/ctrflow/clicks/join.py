"""Label impressions: one is clicked if a click with its key comes within its window."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from ctrflow.clicks.coverage import CLOCK_SKEW, Coverage
from ctrflow.clicks.index import IndexPart, events_of
from ctrflow.layout import Array


def nearest(events: pl.DataFrame, others: pl.DataFrame, strategy: Literal["forward", "backward"]) -> pl.DataFrame:
    """Adds `other`: the second of the next ("forward") or the last ("backward") of `others` with the same key."""
    others = others.join(events, on="key", how="semi").select("key", other="second")
    return events.sort("second").join_asof(
        others.sort("other"),
        left_on="second",
        right_on="other",
        by="key",
        strategy=strategy,
        check_sortedness=False,
    )


@dataclass(frozen=True)
class Labeller:
    key: str
    time: str
    label: str
    window: int
    coverage: Coverage
    clicks: list[IndexPart]

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The settled rows, with their label as a last column."""
        rows = rows.filter(self.coverage.is_settled(rows[self.time].to_numpy()))
        clicked = self.clicked(events_of(rows[self.key], rows[self.time]))
        return rows.with_columns(pl.Series(self.label, clicked.astype(np.int8)))

    def clicked(self, impressions: pl.DataFrame) -> Array:
        """One part of the click log is in memory at a time."""
        clicked = np.zeros(len(impressions), bool)
        if impressions.is_empty():
            return clicked
        windows = impressions.with_row_index().with_columns(
            second=pl.col("second") - CLOCK_SKEW, end=pl.col("second") + self.window
        )
        start = windows["second"].to_numpy().min()
        end = windows["end"].to_numpy().max()
        for part in self.clicks:
            if part.last >= start and part.first <= end:
                clicks = part.events()
                found = nearest(windows.join(clicks, on="key", how="semi"), clicks, "forward")
                clicked[found.filter(pl.col("other") <= pl.col("end"))["index"].to_numpy()] = True
        return clicked
