"""Which rows train, validate and test."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ctrflow.data.parsed import Part
from ctrflow.data.times import DAY, HOUR
from ctrflow.layout import Array

if TYPE_CHECKING:
    from ctrflow.config.sections.rows import Split

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = range(4)


def uniform(rows: Array, salt: int | Array, seed: int) -> Array:
    """A fixed number in [0, 1) for each row of a file: SplitMix64 of its place, the file's salt and the seed."""
    stream = np.atleast_1d(salt).astype(np.uint64) << np.uint64(32) | np.uint64(seed)
    mixed = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + stream * np.uint64(0xD1342543DE82EF95)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2**53


@dataclass(frozen=True)
class Splitter:
    method: str
    seed: int = 0
    valid: float = 0.1
    test: float = 0.1
    cuts: tuple[int, ...] = ()
    """By time: the seconds at which train, valid and test begin, and the first second after test."""

    def at_random(self, rows: Array, salt: int | Array) -> Array:
        draw = uniform(rows, salt, self.seed)
        return np.where(draw < self.test, TEST, np.where(draw < self.test + self.valid, VALID, TRAIN))

    def assign(self, part: Part, times: pl.Series | None) -> Array:
        if self.method == "files":
            return np.full(part.rows, SPLITS.index(part.role))
        if times is None or self.method == "random":
            return self.at_random(part.first_row + np.arange(part.rows), part.salt)
        return np.array([UNUSED, TRAIN, VALID, TEST, UNUSED])[np.searchsorted(self.cuts, times.to_numpy(), "right")]


def time_window(earliest: int, latest: int, split: "Split") -> tuple[int, int]:
    """The first second that is used, and the first after the last."""
    end = latest + 1 - round(split.label_delay_hours * HOUR)
    if split.train_days and split.test_days:
        return _days_before(end, split.train_days + split.test_days), end
    return earliest, end


def _days_before(end: int, days: float) -> int:
    """Counted from the next whole hour, so that a day whose last row is at 23:58 ends at midnight."""
    return end + -end % HOUR - round(days * DAY)


def time_cuts(counts: pl.DataFrame, window: tuple[int, int], split: "Split") -> tuple[int, ...]:
    """`counts` has the rows at each second of the window. Equal stamps fall on one side of a cut."""
    start, end = window
    seconds, rows = counts.sort("value").select("value", "count").to_numpy().T
    before = np.cumsum(rows) - rows

    def cut(rows_before: float, limit: int) -> int:
        """The stamp nearest to that many rows, with a stamp on each side where there are enough."""
        usable = np.flatnonzero(seconds < limit)[2 if limit == end else 1 :]
        return int(seconds[usable[np.abs(before[usable] - rows_before).argmin()]]) if len(usable) else limit

    test = _days_before(end, split.test_days) if split.test_days else cut(rows.sum() * (1 - split.test), end)
    return start, cut(rows[seconds < test].sum() - rows.sum() * split.valid, test), test, end
