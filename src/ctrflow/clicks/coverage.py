"""Which impressions the click log can label. Taken for non-clicks, the others would teach the model a falsehood."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ctrflow.data.timeline import Span
from ctrflow.data.times import HOUR
from ctrflow.layout import Array

# A click may be stamped this many seconds before its impression, since two machines' clocks never quite agree.
CLOCK_SKEW = 60
# A silence is a hole in the click log if the impressions within it should have brought this many clicks,
LEAST_CLICKS_MISSED = 30
# each with this long to come, or the whole window if that is shorter.
PATIENCE = 6 * HOUR
_DAWN = -(2**62)


@dataclass(frozen=True)
class Coverage:
    settled_until: int
    """An impression from this second on waits, because its window ends after the click log does."""
    holes: tuple[tuple[int, int], ...]
    """Impressions whose window reaches into a hole in the click log: the first second, and that after the last."""

    @classmethod
    def of(cls, impression_hours: pl.DataFrame, click_hours: pl.DataFrame, window: int) -> "Coverage":
        reach = Span.of(click_hours).last
        silences = _holes(impression_hours, click_hours.filter(pl.col("first") <= reach), window)
        return cls(reach + 1 - window, tuple((before + 1 - window, after) for before, after in silences))

    def waits(self, seconds: Array) -> Array:
        return seconds >= self.settled_until

    def is_in_hole(self, seconds: Array) -> Array:
        inside = np.zeros(len(seconds), bool)
        for start, end in self.holes:
            inside |= (seconds >= start) & (seconds < end)
        return inside & ~self.waits(seconds)

    def is_settled(self, seconds: Array) -> Array:
        return ~(self.waits(seconds) | self.is_in_hole(seconds))

    def effect_on(self, hours: pl.DataFrame) -> list[tuple[int, int]]:
        """The stretches of a file's hours that are left out. While they stay the same, so do the rows that are kept."""
        left_out = []
        for start, end in (*self.holes, (self.settled_until, -_DAWN)):
            met = hours.filter((pl.col("last") >= start) & (pl.col("first") < end))
            if len(met):
                left_out.append((max(start, met["first"][0]), min(end, met["last"][-1] + 1)))
        return left_out


def _holes(impressions: pl.DataFrame, clicks: pl.DataFrame, window: int) -> list[tuple[int, int]]:
    """-> the last click before each hole, and the first after it. The time before the click log begins may be one."""
    first, last, rows = (impressions[name].to_numpy() for name in ("first", "last", "rows"))
    if not len(rows):
        return []
    meanwhile = clicks.filter((pl.col("last") >= first[0]) & (pl.col("first") <= last[-1] + window))
    click_rate = min(1.0, meanwhile["rows"].sum() / rows.sum())

    ends = clicks["first"].to_numpy()
    starts = np.concatenate([[_DAWN], clicks["last"].to_numpy()[:-1]])
    rows_before = np.concatenate([[0], rows.cumsum()])
    first_hours = first.searchsorted(starts, "right")
    hours_after = last.searchsorted(ends - min(window, PATIENCE))
    missed = click_rate * (rows_before[hours_after] - rows_before[first_hours])
    is_hole = missed >= LEAST_CLICKS_MISSED
    return list(zip(starts[is_hole].tolist(), ends[is_hole].tolist(), strict=True))
