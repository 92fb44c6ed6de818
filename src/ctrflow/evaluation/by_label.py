"""Calibrate and measure the labels beside the click."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctrflow.evaluation.calibration import calibrate, calibrated_shift
from ctrflow.evaluation.metrics import measure
from ctrflow.layout import Array, Examples
from ctrflow.more_labels import CLICK, MoreLabel, MoreLabels, head_rows, judged_rows

MORE_LABELS = "more_labels"
"""In a report, the key under which each of these labels has what the click has at the top."""

Figures = dict[str, Any]
"""The click's figures by name, and under `MORE_LABELS` those of each other label."""
Calibration = tuple[float, float]
"""The scale and shift of a head's logit."""
UNCALIBRATED: Calibration = (1.0, 0.0)


class Scored(NamedTuple):
    """What every metric takes."""

    labels: Array
    scores: Array
    weights: Array


def each_scored(
    examples: Examples, probabilities: Array, more_labels: MoreLabels
) -> Iterator[tuple[MoreLabel, Scored]]:
    """`probabilities` is (rows, labels). A label is judged over all the impressions on which it is known, if any."""
    for label in more_labels:
        rows, labels, weights = judged_rows(examples, label, more_labels)
        if rows.any():
            yield label, Scored(labels, probabilities[rows, label.column], weights)


def measure_all(examples: Examples, probabilities: Array, more_labels: MoreLabels) -> Figures:
    figures: Figures = dict(measure(examples.clicks, probabilities[:, CLICK], examples.weights))
    if more_labels:
        scored = each_scored(examples, probabilities, more_labels)
        figures[MORE_LABELS] = {label.name: measure(*own) for label, own in scored}
    return figures


def calibrated(logits: Array, calibrations: Sequence[Calibration]) -> Array:
    """`logits` is (rows, labels), and each label has a calibration."""
    scales, shifts = np.array(calibrations, logits.dtype).T
    return np.asarray(scales * logits + shifts)


def calibrate_head(examples: Examples, logits: Array, label: MoreLabel) -> Calibration:
    """A conversion's head is calibrated on the clicks. Its product with a calibrated click then is calibrated too."""
    rows, labels, weights = head_rows(examples, label)
    if not 0 < labels.sum() < len(labels):
        return UNCALIBRATED
    return calibrate(labels, logits[rows, label.column], weights)


def head_shift(examples: Examples, logits: Array, label: MoreLabel) -> float:
    """The same, where only the shift may move."""
    rows, labels, weights = head_rows(examples, label)
    if not 0 < labels.sum() < len(labels):
        return 0.0
    return calibrated_shift(labels, logits[rows, label.column], weights)
