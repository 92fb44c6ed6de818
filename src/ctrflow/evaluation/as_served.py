"""The test figures of a model with a position, as it is served: before anyone knows where an item will be shown."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctrflow.evaluation.metrics import measure
from ctrflow.layout import NO_POSITION, Array, Examples, Layout

WITHOUT_POSITION = "_without_position"
"""Ends the names of these figures."""
_FIGURES = ("auc", "logloss", "normalized_entropy", "predicted_over_observed", "predicted_over_observed_error")
BLOCK_ROWS = 1 << 14


def without_position(values: Array) -> Array:
    blanked = values.copy()
    blanked[:, -1] = NO_POSITION
    return blanked


def as_served(figures: dict[str, float]) -> dict[str, float]:
    """The figures of scores without the position, under their own names."""
    return {name + WITHOUT_POSITION: figures[name] for name in _FIGURES}


def figures_without_position(layout: Layout, test: Examples, score: Callable[[Examples], Array]) -> dict[str, float]:
    """`score` gives probabilities. A model with no position has no such figures."""
    if not layout.has_position:
        return {}
    scores = np.empty(len(test), np.float32)
    for start in range(0, len(test), BLOCK_ROWS):
        block = test[start : start + BLOCK_ROWS]
        scores[start : start + BLOCK_ROWS] = score(replace(block, values=without_position(block.values)))
    return as_served(measure(test.clicks, scores, test.weights))
