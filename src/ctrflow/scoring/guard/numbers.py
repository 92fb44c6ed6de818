"""Numbers that have changed their unit, or that have all become zero."""

from dataclasses import dataclass

import numpy as np

from ctrflow.features.kinds.numeric import Numeric
from ctrflow.layout import RESERVED, Array
from ctrflow.scoring.guard.evidence import Evidence

WITNESSES = 20
TAIL = 0.07
FACTOR_IN_THE_TAIL = 30
FACTOR_PAST_THE_EDGES = 5


def shares_moved(before: Array, now: Array) -> Array:
    """From counts in bins, on the last axis: how much of what lay outside the fullest bin has moved."""
    before = before / np.maximum(before.sum(-1, keepdims=True), 1)
    now = now / np.maximum(now.sum(-1, keepdims=True), 1)
    return np.asarray(np.abs(now - before).sum(-1) / 2 / np.maximum(1 - before.max(-1), 0.02))


@dataclass(frozen=True)
class _Training:
    """What the profile says of a column's sizes, with zeros and signs left aside."""

    edges: Array
    shares: Array
    """Of each bucket, from the second on. The first has no lower edge."""
    first_share: float

    @classmethod
    def of(cls, evidence: Evidence, field: int, edges: list[float]) -> "_Training":
        first = evidence.encoder.layout.fields[field].start + RESERVED
        bin_of_bucket = evidence.histogram.bin_of_row[first : first + len(edges) + 1]
        shares = evidence.profile[field][bin_of_bucket] / np.bincount(bin_of_bucket)[bin_of_bucket]
        shares /= max(shares.sum(), 1)
        return cls(np.array(edges), shares[1:], float(shares[0]))

    @property
    def _weights(self) -> Array:
        weights = self.shares * (self.edges != 0)
        return np.asarray(weights / max(weights.sum(), 1e-12))

    @property
    def median(self) -> float:
        order = np.argsort(np.abs(self.edges))
        middle = int(np.searchsorted(np.cumsum(self._weights[order]), 0.5))
        return float(np.abs(self.edges)[order][min(middle, len(order) - 1)])

    def share_beyond(self, size: float) -> float:
        """On the side that is away from the median. A bucket that may reach there counts whole."""
        if size > self.median:
            upper_edges = np.append(self.edges[1:], np.inf)
            return float(self._weights[np.maximum(np.abs(upper_edges), np.abs(self.edges)) > size].sum())
        return float(self._weights[np.abs(self.edges) <= size].sum())

    def is_past_the_edges(self, size: float) -> bool:
        sizes = np.abs(self.edges[self.edges != 0])
        return bool(size > sizes.max() or size < sizes.min())


def number_fault(evidence: Evidence, field: int) -> str | None:
    feature = evidence.encoder.features[field]
    before, now = evidence.profile[field, RESERVED:], evidence.counts[field, RESERVED:]
    if not isinstance(feature, Numeric) or not before.any() or not now.any() or shares_moved(before, now) < 0.5:
        return None
    training = _Training.of(evidence, field, feature.edges)
    if not training.shares[training.edges != 0].any():
        return None
    numbers = evidence.column(field).to_numpy()
    sizes = np.abs(numbers[~np.isnan(numbers) & (numbers != 0)])
    name = evidence.name(field)

    if not len(sizes):
        # Among a few values, 0 is a code like any other, and the rows may have been chosen by it.
        is_quantity = len(training.edges) >= WITNESSES
        was_rarely_zero = training.edges[0] > 0 and training.first_share <= TAIL
        if is_quantity and was_rarely_zero and evidence.independent_rows(field, training.first_share) >= WITNESSES:
            return f"column '{name}' is 0 in every row, against a typical {training.median:.4g} in training"
        return None

    # One value in every row is one ad's or one user's, however extreme.
    if len(np.unique(sizes)) < min(WITNESSES, max(len(feature.edges) // 2, 2)):
        return None
    median = float(np.median(sizes))
    factor = max(median / training.median, training.median / median)
    least_factor = FACTOR_PAST_THE_EDGES if training.is_past_the_edges(median) else FACTOR_IN_THE_TAIL
    tail = training.share_beyond(median)
    if factor < least_factor or tail > TAIL or evidence.independent_rows(field, tail) < WITNESSES:
        return None
    return f"column '{name}' is typically {median:.4g}, against {training.median:.4g} in training. Check its unit"
