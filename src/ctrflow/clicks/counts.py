"""Account for every impression and every click, a range of keys at a time."""

import math
from collections import Counter
from dataclasses import dataclass

import polars as pl

from ctrflow.clicks.coverage import CLOCK_SKEW, Coverage
from ctrflow.clicks.index import EVENT_TYPES, FileIndex
from ctrflow.clicks.join import nearest

# Most rows of the two logs that are in memory at once.
JOIN_ROWS = 2_000_000


@dataclass(frozen=True)
class JoinCounts:
    """`click_log` in reports/validation.json"""

    impressions: int
    waiting: int
    """Impressions whose window is still open."""
    uncovered: int
    """Impressions whose window reaches into a hole in the click log."""
    repeated_keys: int
    """Impressions whose key another has had before."""
    clicks: int
    """The click log's rows. Each is counted in one of the next five."""
    matched: int
    """The first clicks within their impression's window."""
    repeats: int
    late: int
    early: int
    """Before every impression with their key."""
    orphans: int
    """No impression has their key."""
    bad_rows: int
    """Rows of the click log that could not be read, and are not among `clicks`."""


def _events(files: list[FileIndex], low: int, high: int) -> pl.DataFrame:
    parts = (part.events(low, high) for file in files for part in file.parts)
    return pl.concat([pl.DataFrame(schema=EVENT_TYPES), *parts], rechunk=True)


def _count(impressions: pl.DataFrame, clicks: pl.DataFrame, window: int, coverage: Coverage) -> dict[str, int]:
    seconds = impressions["second"].to_numpy()
    known = clicks.join(impressions, on="key", how="semi")
    found = nearest(known.with_columns(second=pl.col("second") + CLOCK_SKEW), impressions, "backward")
    delay = pl.col("second") - CLOCK_SKEW - pl.col("other")
    in_time = found.filter(delay <= window)
    matched = in_time.n_unique(["key", "other"])
    return {
        "impressions": len(impressions),
        "waiting": int(coverage.waits(seconds).sum()),
        "uncovered": int(coverage.is_in_hole(seconds).sum()),
        "repeated_keys": len(impressions) - impressions["key"].n_unique(),
        "clicks": len(clicks),
        "matched": matched,
        "repeats": len(in_time) - matched,
        "late": len(found.filter(delay > window)),
        "early": found["other"].null_count(),
        "orphans": len(clicks) - len(known),
    }


def count_join(impressions: list[FileIndex], clicks: list[FileIndex], window: int, coverage: Coverage) -> JoinCounts:
    ranges = max(1, math.ceil(sum(file.rows for file in (*impressions, *clicks)) / JOIN_ROWS))
    totals: Counter[str] = Counter()
    for number in range(ranges):
        low = number * 2**64 // ranges
        high = (number + 1) * 2**64 // ranges - 1
        totals.update(_count(_events(impressions, low, high), _events(clicks, low, high), window, coverage))
    return JoinCounts(**totals, bad_rows=sum(file.summary.bad_rows for file in clicks))
