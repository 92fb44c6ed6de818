"""Exact figures over any number of rows, read in chunks and summed in 64 bits.

Labels that are integers are single impressions. Labels that are floats are rows of counts: the weight is the row's
impressions, and the label the share of them that were clicked. Every figure is that of the same rows written out.
"""

import math
from collections.abc import Iterator

import numpy as np

from ctrflow.layout import Array

CHUNK_ROWS = 2_000_000
EPSILON = 1e-7
LEAST_OF_A_CLASS = 10
"""With fewer clicks, or fewer non-clicks, figures say nothing."""


def _chunks(*arrays: Array) -> Iterator[list[Array]]:
    for start in range(0, len(arrays[0]), CHUNK_ROWS):
        yield [array[start : start + CHUNK_ROWS] for array in arrays]


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def are_counts(labels: Array) -> bool:
    return labels.dtype.kind == "f"


def impressions(labels: Array, weights: Array) -> Array:
    """How many impressions each row is."""
    return weights.astype(np.float64) if are_counts(labels) else np.ones(len(labels))


def squared_weights(labels: Array, weights: Array) -> Array:
    """Summed over each row's impressions. Standard errors follow these."""
    weights = weights.astype(np.float64)
    return weights if are_counts(labels) else weights * weights


def by_outcome(labels: Array, if_clicked: Array, if_not: Array) -> Array:
    """The mean over each row's impressions."""
    if are_counts(labels):
        return np.asarray(if_not + labels * (if_clicked - if_not))
    return np.where(labels, if_clicked, if_not)


def outcome_losses(scores: Array) -> tuple[Array, Array]:
    """The logloss of a click, and of a non-click."""
    scores = scores.astype(np.float64).clip(EPSILON, 1 - EPSILON)
    return -np.log(scores), -np.log(1 - scores)


def row_losses(labels: Array, scores: Array) -> Array:
    return by_outcome(labels, *outcome_losses(scores))


def squared_errors(labels: Array, scores: Array) -> Array:
    return by_outcome(labels, (1 - scores) ** 2, scores**2)


def by_score(labels: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each row's place among the distinct scores, and the weight of clicks and of others at each."""
    places = np.unique(scores, return_inverse=True)[1]
    return places, np.bincount(places, weights * labels), np.bincount(places, weights * (1 - labels))


def _score_ranges(labels: Array, scores: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    """`by_score`'s weights for one range of scores after another, so that no sort is large."""
    sample = scores[:: max(1, len(scores) // 100_000)]
    bounds = np.unique(np.quantile(sample, np.linspace(0, 1, len(scores) // (2 * CHUNK_ROWS) + 2)[1:-1]))
    for low, high in zip([-np.inf, *bounds], [*bounds, np.inf], strict=True):
        found = []
        for chunk in _chunks(labels, scores, weights):
            inside = (chunk[1] >= low) & (chunk[1] < high)
            found.append([array[inside] for array in chunk])
        yield by_score(*map(np.concatenate, zip(*found, strict=True)))[1:]


def auc(labels: Array, scores: Array, weights: Array) -> float:
    area = clicks = others = 0.0
    for positive, negative in _score_ranges(labels, scores, weights):
        area += float(positive @ (others + np.cumsum(negative) - negative / 2))
        clicks += positive.sum()
        others += negative.sum()
    return area / (clicks * others) if clicks and others else math.nan


def measure(labels: Array, scores: Array, weights: Array) -> dict[str, float]:
    total = clicks = predicted = loss = np.float64(0)
    click_squares = other_squares = error_squares = np.float64(0)
    shown_rows = click_rows = 0.0
    for y, p, w in _chunks(labels, scores, weights):
        w = w.astype(np.float64)
        total += w.sum()
        clicks += w @ y
        predicted += w @ p
        loss += w @ row_losses(y, p)
        shown = impressions(y, w)
        shown_rows += shown.sum()
        click_rows += shown @ y
        squares = squared_weights(y, w)
        click_squares += squares @ y
        other_squares += squares @ (1 - y)
        error_squares += squares @ squared_errors(y, p)
    with np.errstate(all="ignore"):
        rate = clicks / total
        baseline = -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
        figures = {
            "auc": auc(labels, scores, weights) if np.isfinite(predicted) else math.nan,
            "logloss": loss / total,
            "normalized_entropy": loss / total / baseline,
            "predicted_over_observed": predicted / clicks,
            "predicted_over_observed_error": np.sqrt(error_squares) / clicks,
            # The standard error of the AUC of scores that know nothing.
            "chance_auc_error": np.sqrt((click_squares / clicks**2 + other_squares / (total - clicks) ** 2) / 12),
            "baseline_logloss": baseline,
            "click_rate": rate,
        }
    sizes = {"rows": round(shown_rows), "clicks": round(click_rows)}
    return {name: float(value) for name, value in figures.items()} | sizes
