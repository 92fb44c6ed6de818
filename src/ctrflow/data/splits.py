"""Which rows train, validate and test."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ctrflow.data.identity import CONTENT, OCCURRENCE, row_hashes, uniform, with_label
from ctrflow.data.times import DAY, HOUR
from ctrflow.layout import Array

if TYPE_CHECKING:
    from ctrflow.config.sections.rows import Split

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = range(4)


@dataclass(frozen=True)
class Splitter:
    """A model's lineage keeps this, so that a later run can tell which rows the model has seen."""

    method: str
    """random, time or files."""
    seed: int = 0
    valid: float = 0.1
    test: float = 0.1
    cuts: list[int] = field(default_factory=list)
    """By time: the seconds at which train, valid and test begin, and the first second after test."""
    label: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """The columns behind a row's content hash, with their types. Empty where rows were split by their place."""
    key: list[str] = field(default_factory=list)
    scatter_repeats: bool = False
    """At random: rows of equal content are separate events, and each has a draw of its own. Else they go together."""
    has_duplicates: bool = False
    """Over 1% of the rows repeat another's content, and not as separate events."""
    trained_until: int | None = None
    """At random, or with the user's own files: the last second of a row that may train or validate."""
    sketches: dict[str, str] = field(default_factory=dict)
    """With the user's own files, of the `trained` and the `test` rows. At random, of the `content` and the `inputs`."""

    def of_draws(self, draws: Array) -> Array:
        return np.select([draws < self.test, draws < self.test + self.valid], [TEST, VALID], TRAIN)

    def identities(self, rows: pl.DataFrame) -> Array:
        content = rows[CONTENT].to_numpy()
        if self.key:
            keys = row_hashes(rows, self.key)
            return np.where(keys == 0, content, keys)  # A row with no key is known by its content.
        if self.scatter_repeats:
            return with_label(content, rows[self.label].to_numpy(), rows[OCCURRENCE].to_numpy())
        return content

    def at_random(self, rows: pl.DataFrame) -> Array:
        return self.of_draws(uniform(self.identities(rows), self.seed))

    def assign(self, rows: pl.DataFrame, role: str, time: str | None) -> Array:
        """The split of each row of one file."""
        if self.method == "files":
            return np.full(len(rows), SPLITS.index(role))
        if self.method == "time" and time:
            period = np.searchsorted(self.cuts, rows[time].to_numpy(), "right")
            return np.array([UNUSED, TRAIN, VALID, TEST, UNUSED])[period]
        return self.at_random(rows)


def time_window(earliest: int, latest: int, split: "Split") -> tuple[int, int]:
    """The first second that is used, and the first after the last."""
    end = latest + 1 - round(split.label_delay_hours * HOUR)
    if split.train_days and split.test_days:
        return max(earliest, _days_before(end, split.train_days + split.test_days)), end
    return earliest, end


def _days_before(end: int, days: float) -> int:
    """Counted from the next whole hour, so that a day whose last row is at 23:58 ends at midnight."""
    next_hour = end + -end % HOUR
    return next_hour - round(days * DAY)


def time_cuts(counts: pl.DataFrame, window: tuple[int, int], split: "Split") -> list[int]:
    """`counts` has the rows at each second of the window. Equal stamps fall on one side of a cut."""
    start, end = window
    seconds, rows = counts.sort("value").select("value", "count").to_numpy().T
    rows_before = np.cumsum(rows) - rows

    def stamp_after(wanted_rows: float, limit: int, stamps_spared: int) -> int:
        """The stamp before `limit` that is nearest to that many rows, leaving a stamp for each earlier split."""
        usable = np.flatnonzero(seconds < limit)[stamps_spared:]
        if not len(usable):
            return limit
        return int(seconds[usable[np.abs(rows_before[usable] - wanted_rows).argmin()]])

    if split.test_days:
        test = _days_before(end, split.test_days)
    else:
        test = stamp_after(rows.sum() * (1 - split.test), end, stamps_spared=2)
    training_rows = rows[seconds < test].sum() - rows.sum() * split.valid
    return [start, stamp_after(training_rows, test, stamps_spared=1), test, end]
