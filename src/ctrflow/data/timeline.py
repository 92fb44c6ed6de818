"""When a log's rows fall, hour by hour, and which few lie far from all the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from ctrflow.data.times import DAY, HOUR
from ctrflow.layout import Array

# Strays are few: ten rows, or this share of an average day, whichever is more. Rows that lie further from the log
# than the log is long may be more.
FEW_ROWS, NEAR_SHARE_OF_A_DAY, FAR_SHARE_OF_A_DAY = 10, 0.01, 0.1
MAX_SHARE_OF_THE_LOG = 0.02
# Strays lie beyond a gap of over an hour. At the log's pace it would hold this many rows, and more for each stray.
ROWS_MISSED, ROWS_MISSED_PER_STRAY = 100, 10


def count_hours(times: pl.Series) -> pl.DataFrame:
    """-> hour, rows, first, last: for each hour that has rows, their number and their first and last second"""
    time = pl.col("time")
    by_hour = times.to_frame("time").group_by(hour=time // HOUR)
    return by_hour.agg(rows=pl.len().cast(pl.Int64), first=time.min(), last=time.max())


def count_hours_of_pieces(times: pl.Series, sizes: list[int]) -> list[list[list[int]]]:
    """For each run of so many rows, the rows that `count_hours` would give. `times` may be empty."""
    pieces: list[list[list[int]]] = [[] for _ in sizes]
    if len(times):
        time = pl.col("time")
        rows = pl.DataFrame({"time": times, "piece": np.arange(len(sizes)).repeat(sizes)})
        counts = rows.group_by("piece", hour=time // HOUR).agg(pl.len(), first=time.min(), last=time.max())
        for piece, *hour in counts.sort("hour").iter_rows():
            pieces[piece].append(hour)
    return pieces


def merge_hours(counts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    by_hour = pl.concat(counts).group_by("hour")
    return by_hour.agg(pl.col("rows").sum(), pl.col("first").min(), pl.col("last").max()).sort("hour")


def hour_at_share(hours: pl.DataFrame, share: float) -> int:
    """The hour by which this share of the rows has come."""
    so_far = hours["rows"].to_numpy().cumsum()
    return int(hours["hour"][int(np.searchsorted(so_far, share * so_far[-1]))])


def as_text(second: int) -> str:
    try:
        return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=second):%Y-%m-%d %H:%M:%S}"
    except OverflowError:
        return f"second {second}"


def as_date(second: int) -> str:
    return as_text(second - second % DAY).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Span:
    """The first and the last second of a log, without its strays."""

    first: int
    last: int

    @classmethod
    def of(cls, hours: pl.DataFrame) -> "Span":
        rows, first, last = (hours[name].to_numpy() for name in ("rows", "first", "last"))
        length = (hour_at_share(hours, 0.9) - hour_at_share(hours, 0.1) + 1) * HOUR / 0.8
        rows_a_day = _rows_of_a_usual_day(hours)
        late = _stray_hours(rows[::-1], -last[::-1], -first[::-1], rows_a_day, length)
        early = _stray_hours(rows, first, last, rows_a_day, length)
        return cls(int(first[early]), int(last[-1 - late]))

    def strays(self, hours: pl.DataFrame) -> pl.DataFrame:
        return hours.filter((pl.col("last") < self.first) | (pl.col("first") > self.last))


def _rows_of_a_usual_day(hours: pl.DataFrame) -> float:
    """Averaged over rows and not over days, so that the strays' own days do not lower it."""
    days = hours.group_by(pl.col("hour") // (DAY // HOUR)).agg(pl.col("rows").sum())["rows"].to_numpy()
    return float(np.average(days, weights=days))


def _stray_hours(rows: Array, starts: Array, ends: Array, rows_a_day: float, log_length: float) -> int:
    """How many of the first hours hold only strays. For the last hours, pass the log mirrored."""
    so_far = rows.cumsum()
    total = int(so_far[-1])
    gaps = starts[1:] - ends[:-1]
    share_of_a_day = np.where(gaps > log_length, FAR_SHARE_OF_A_DAY, NEAR_SHARE_OF_A_DAY)
    few = np.minimum(np.maximum(FEW_ROWS, share_of_a_day * rows_a_day), MAX_SHARE_OF_THE_LOG * total)

    def pace(hour: int, over_rows: float) -> float:
        """Rows a second, in the rows that follow `hour`."""
        until = min(int(np.searchsorted(so_far, so_far[hour] + over_rows)), len(rows) - 1)
        return float((so_far[until] - so_far[hour]) / max(ends[until] - starts[hour + 1], HOUR))

    for hour in np.flatnonzero((gaps > HOUR) & (so_far[:-1] <= few))[::-1].tolist():
        # The short view sees a log that is thinning out, and the long view one that comes in bursts.
        slowest = min(pace(hour, ROWS_MISSED), pace(hour, 0.05 * total))
        if slowest * gaps[hour] >= ROWS_MISSED + ROWS_MISSED_PER_STRAY * so_far[hour]:
            return int(hour) + 1
    return 0
