"""The test figures of a model with a position, as it is served: before anyone knows where an item will be shown."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctrflow.evaluation.by_label import MORE_LABELS, Figures, measure_all
from ctrflow.layout import NO_POSITION, Array, Examples, Layout
from ctrflow.more_labels import MoreLabels

WITHOUT_POSITION = "_without_position"
"""Ends the names of these figures."""
_FIGURES = ("auc", "logloss", "normalized_entropy", "predicted_over_observed", "predicted_over_observed_error")
BLOCK_ROWS = 1 << 14


def without_position(values: Array) -> Array:
    blanked = values.copy()
    blanked[:, -1] = NO_POSITION
    return blanked


def _renamed(figures: Figures) -> Figures:
    """The figures of scores without the position, under their own names."""
    return {name + WITHOUT_POSITION: figures[name] for name in _FIGURES}


def scores_as_served(layout: Layout, test: Examples, score: Callable[[Examples], Array]) -> Array | None:
    """`score` gives probabilities, (rows, labels). A model with no position has no scores but its usual ones."""
    if not layout.has_position:
        return None
    scores = np.empty(test.label_columns.shape, np.float32)
    for start in range(0, len(test), BLOCK_ROWS):
        block = test[start : start + BLOCK_ROWS]
        scores[start : start + BLOCK_ROWS] = score(replace(block, values=without_position(block.values)))
    return scores


def measure_model(test: Examples, scores: Array, served_scores: Array | None, more_labels: MoreLabels) -> Figures:
    """Every label's figures, with and without the position, as in reports/metrics.json."""
    figures = measure_all(test, scores, more_labels)
    if served_scores is not None:
        served = measure_all(test, served_scores, more_labels)
        figures |= _renamed(served)
        for name, own in figures.get(MORE_LABELS, {}).items():
            own |= _renamed(served[MORE_LABELS][name])
    return figures
