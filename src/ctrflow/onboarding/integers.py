"""Tell ids from counts, where a column of whole numbers has no telling name.

Three questions are put to the sample. Do the values look like ids? Does the click rate differ from one value to the
next? Does it follow their order? Where the answers disagree, the model gets both views.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ctrflow.features.buckets import equal_count_edges
from ctrflow.layout import Array

# With so few values, each has a bucket of its own, and so a vector of its own in either view.
FEW_VALUES = 30
# In standard errors. An order that is found by chance only costs a field, so less is asked of it.
_CLEAR_DIFFERENCE = 5
_CLEAR_ORDER = 3
# A value with more rows than this says no more about the order: its own effect outweighs the noise.
_ENOUGH_ROWS = 20


@dataclass
class Integers:
    numbers: Array
    """The cells that are filled."""
    labels: Array | None
    """Theirs, if the sample has labels."""

    def __post_init__(self) -> None:
        self.values, self._value_of_row, self.counts = np.unique(self.numbers, return_inverse=True, return_counts=True)

    def why_ids(self) -> str | None:
        if self._are_equally_common():
            return "all are equally common"
        if self._common_ones_are_scattered():
            return "common ones are scattered"
        if self._are_numbered_by_frequency():
            return "they seem to be numbered by frequency"
        if self._neighbours_differ():
            return "neighbouring values have unlike click rates"
        return None

    def may_be_amounts(self) -> bool:
        if len(self.values) <= FEW_VALUES:
            return False
        # The model gets a number in single precision, which would merge large ids.
        if len(np.unique(self.values.astype(np.float32))) < 0.95 * len(self.values):
            return False
        # A count with a cap looks like a short numbering.
        if len(self.values) < 200 and self._are_numbered_by_frequency():
            return True
        has_long_tail = np.median(self.values) - self.values[0] < 0.3 * np.ptp(self.values)
        return bool(self.labels is None or has_long_tail or self._click_rate_follows_order())

    def may_be_rare_ids(self) -> bool:
        """Ids that come back too seldom for a sample to judge. They fill their range evenly, as amounts seldom do."""
        return bool(len(self.values) >= 1000 and self.counts.mean() < 5 and self._fill_their_range())

    def _are_numbered_by_frequency(self) -> bool:
        """Most rows have a low value, as with counts. But large counts grow sparse, and a numbering has no gaps."""
        is_skewed = np.median(self.numbers) - self.values[0] < 0.15 * np.ptp(self.values)
        return bool(len(self.values) > FEW_VALUES and is_skewed and self._fill_their_range())

    def _fill_their_range(self) -> bool:
        shares = np.linspace(0.1, 0.9, 9)
        places = (np.quantile(self.values, shares) - self.values[0]) / np.ptp(self.values)
        return bool(np.abs(places - shares).max() < 0.15)

    def _are_equally_common(self) -> bool:
        has_no_gaps = len(self.values) > max(100, 0.95 * (np.ptp(self.values) + 1))
        return bool(has_no_gaps and self.counts.mean() >= 5 and self.counts.var() < 2 * self.counts.mean())

    def _common_ones_are_scattered(self) -> bool:
        """Counts thin out smoothly. An id is common with no regard to its neighbours."""
        is_next = np.diff(self.values) == 1
        above = np.append(self.counts[1:] * is_next, 0)
        below = np.insert(self.counts[:-1] * is_next, 0, 0)
        stands_out = self.counts > 2 * (above + below) + 4
        # The commonest value is left out, since a count may well pile up at zero.
        others = np.arange(len(self.values)) != self.counts.argmax()
        scattered = self.counts[stands_out & others]
        return bool(len(scattered) >= 3 and scattered.sum() > 0.2 * self.counts[others].sum())

    def _neighbours_differ(self) -> bool:
        """Whether rows with one value are more alike than their bucket explains, which buckets would lose."""
        if self.labels is None:
            return False
        totals = pl.DataFrame({"value": self.values, "count": self.counts})
        buckets = min(255, max(16, round(len(self.numbers) ** 0.5)))
        bucket = np.searchsorted(equal_count_edges(totals, buckets), self.numbers, "right")
        residuals = self.labels - (np.bincount(bucket, self.labels) / np.bincount(bucket))[bucket]
        sums, squares, fourths = (self._by_value(residuals**power) for power in (1, 2, 4))
        # The sum of the residuals' products over the pairs of rows with one value, and its variance under chance.
        agreement = sums**2 - squares
        variance = 2 * (squares**2 - fourths)
        # Or else a few very common values would drown all the others.
        weights = 1 / (self.counts + _ENOUGH_ROWS)
        return bool(weights @ agreement > _CLEAR_DIFFERENCE * np.sqrt(max(weights**2 @ variance, 1e-9)))

    def _click_rate_follows_order(self) -> bool:
        """A slope or an arch. Each value is one observation, so that no common id can make a trend by itself."""
        assert self.labels is not None
        weights = self.counts / (self.counts + _ENOUGH_ROWS)
        rates = self._by_value(self.labels) / self.counts
        residuals = weights * (rates - np.average(rates, weights=weights))
        rank = (np.cumsum(weights) - weights / 2) / weights.sum() - 0.5
        terms = np.array([rank, rank**2 - 1 / 12]) * residuals
        return bool((terms.sum(1) ** 2 > _CLEAR_ORDER**2 * (terms**2).sum(1)).any())

    def _by_value(self, per_row: Array) -> Array:
        return np.bincount(self._value_of_row, per_row)
