"""Standard errors of AUC and logloss, alone or as a difference on the same rows."""

import math
from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.metrics import are_counts, by_outcome, by_score, outcome_losses
from ctrflow.layout import Array

TWO_SIDED_95 = 1.96
ONE_SIDED_95 = 1.645
MAX_ROWS = 2_000_000


def thinning(rows: int) -> slice:
    """Every nth row, where there are more than intervals and curves need."""
    return slice(None, None, math.ceil(rows / MAX_ROWS))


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


def _influence(labels: Array, weights: Array, of_a_click: Array, of_a_non_click: Array) -> Array:
    """A row of counts has two entries, for its clicks and for the rest. Errors of n impressions add as sqrt(n)."""
    if are_counts(labels):
        clicks = weights * labels.astype(np.float64)
        return np.concatenate([np.sqrt(clicks) * of_a_click, np.sqrt(weights - clicks) * of_a_non_click])
    return np.asarray(weights * np.where(labels, of_a_click, of_a_non_click))


def auc_estimate(labels: Array, scores: Array, weights: Array) -> Estimate:
    """DeLong's method, with weights."""
    places, positive, negative = by_score(labels, scores, weights)
    clicks = positive.sum()
    others = negative.sum()
    # For each score: the share of non-clicks that it beats, and the share of clicks that beat it.
    beaten = (np.cumsum(negative) - negative / 2) / others
    beaten_by = 1 - (np.cumsum(positive) - positive / 2) / clicks
    value = float(positive @ beaten / clicks)
    of_a_click = (beaten[places] - value) / clicks
    of_a_non_click = (beaten_by[places] - value) / others
    return Estimate(value, _influence(labels, weights, of_a_click, of_a_non_click))


def logloss_estimate(labels: Array, scores: Array, weights: Array) -> Estimate:
    of_a_click, of_a_non_click = outcome_losses(scores)
    total = weights.sum(dtype=np.float64)
    value = float(weights @ by_outcome(labels, of_a_click, of_a_non_click) / total)
    return Estimate(value, _influence(labels, weights, of_a_click - value, of_a_non_click - value) / total)
