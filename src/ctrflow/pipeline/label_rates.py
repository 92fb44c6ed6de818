"""Count the further labels in the encoded rows: to refuse one that is too rare, and to weigh each in the loss."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctrflow.data.parsed import describe
from ctrflow.data.splits import SPLITS, TRAIN
from ctrflow.errors import DataError
from ctrflow.evaluation.metrics import LEAST_OF_A_CLASS
from ctrflow.layout import Array, Examples
from ctrflow.more_labels import CLICK, MoreLabel, MoreLabels, more_labels_of
from ctrflow.pipeline.run_inputs import RunInputs

BLOCK_ROWS = 1 << 20
# Beyond this, the few positives of a rare label would put mostly noise into the vectors that the click shares.
MOST_LOSS_WEIGHT = 2.0
# With gradients as large as the click's, two more labels cost the click about 0.001 of AUC.
SHARE_OF_CLICKS_GRADIENT = 0.5


def _count(examples: Examples) -> Array:
    """-> (labels, 2): the rows on which each is 0, and 1"""
    counts = np.zeros((examples.label_columns.shape[1], 2), np.int64)
    for start in range(0, len(examples), BLOCK_ROWS):
        counts += (examples.label_columns[start : start + BLOCK_ROWS, :, None] == (0, 1)).sum(0)
    return counts


def _refuse_if_thin(label: MoreLabel, counts: list[Array], inputs: RunInputs) -> None:
    for split, of_split in zip(SPLITS, counts, strict=True):
        negatives, positives = of_split[label.column]
        if min(negatives, positives) < LEAST_OF_A_CLASS:
            raise DataError(
                f"{describe(inputs.in_use)}: too few rows to learn the label '{label.name}' from. The {split} split "
                f"has {positives} with it and {negatives} without, and every split needs {LEAST_OF_A_CLASS} of each. "
                "Add data, or take it out of data.more_labels. If it is logged late, set split.label_delay_hours."
            )


def _deviation(counts: Array) -> float:
    negatives, positives = counts.tolist()
    return float(math.sqrt(negatives * positives) / (negatives + positives))


def weighted_labels(inputs: RunInputs, encoded: Path) -> MoreLabels:
    """A label's gradients are as large as its standard deviation. `auto` makes them a share of the click's."""
    labels = more_labels_of(inputs.settings)
    if not labels:
        return ()
    counts = [_count(Examples.map(encoded / split)) for split in SPLITS]
    weighted = []
    for label in labels:
        _refuse_if_thin(label, counts, inputs)
        weight = inputs.settings.data.more_labels[label.name].loss_weight
        if weight == "auto":
            ratio = _deviation(counts[TRAIN][CLICK]) / _deviation(counts[TRAIN][label.column])
            weight = round(min(SHARE_OF_CLICKS_GRADIENT * ratio, MOST_LOSS_WEIGHT), 2)
        weighted.append(replace(label, loss_weight=weight))
    return tuple(weighted)
