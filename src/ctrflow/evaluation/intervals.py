"""Standard errors of AUC and logloss, alone or as a difference on the same rows."""

from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.metrics import by_score, row_losses
from ctrflow.layout import Array

TWO_SIDED_95, ONE_SIDED_95 = 1.96, 1.645
MAX_ROWS = 2_000_000


def thinning(rows: int) -> slice:
    """Every nth row, where there are more than intervals and curves need."""
    return slice(None, None, -(-rows // MAX_ROWS))


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Array
    """Each row's share of the estimate's error. Differences of these give paired intervals."""

    @property
    def error(self) -> float:
        return float(np.sqrt(self.influence @ self.influence))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def summary(self) -> dict[str, float]:
        margin = TWO_SIDED_95 * self.error
        return {"value": self.value, "low": self.value - margin, "high": self.value + margin}


def auc_estimate(labels: Array, scores: Array, weights: Array) -> Estimate:
    """DeLong's method, with weights."""
    places, positive, negative = by_score(labels, scores, weights)
    clicks, others = positive.sum(), negative.sum()
    beaten = (np.cumsum(negative) - negative / 2) / others
    beaten_by = 1 - (np.cumsum(positive) - positive / 2) / clicks
    value = float(positive @ beaten / clicks)
    return Estimate(
        value, weights * np.where(labels, (beaten[places] - value) / clicks, (beaten_by[places] - value) / others)
    )


def logloss_estimate(labels: Array, scores: Array, weights: Array) -> Estimate:
    losses, shares = row_losses(labels, scores), weights / weights.sum(dtype=np.float64)
    value = float(shares @ losses)
    return Estimate(value, shares * (losses - value))
