"""Teach one network the mean of several. On small data that mean beats each of them, and one network ships."""

from dataclasses import replace

import numpy as np

from ctrflow.evaluation.metrics import sigmoid
from ctrflow.layout import Examples
from ctrflow.more_labels import CLICK, chained
from ctrflow.training.loop import Job
from ctrflow.training.trained import Trained

MOST_ROWS = 400_000
MOST_CELLS = 30_000_000
MOST_COPIES = 16
SWAPPED_SHARE = 0.15


def distillation_set(job: Job, teachers: list[Trained], seed: int) -> Examples:
    """The training rows, and copies with some fields taken from other rows, labelled with the teachers' mean."""
    train, layout = job.train, job.layout
    rng = np.random.default_rng(seed)
    count = max(len(train), min(MOST_ROWS, MOST_CELLS // layout.row_cells, MOST_COPIES * len(train)))
    examples = train[np.arange(count) % len(train)]
    donors = train[rng.integers(len(train), size=count)]

    swapped_fields = rng.random((count, len(layout.fields)), np.float32) < SWAPPED_SHARE
    swapped_fields[: len(train)] = False
    swapped = swapped_fields[:, layout.slot_field]
    np.copyto(examples.ids, donors.ids, where=swapped)
    lists = slice(layout.valued_slots)
    np.copyto(examples.values[:, lists], donors.values[:, lists], where=swapped[:, layout.slot_value >= 0])
    for name, columns in layout.projected_columns.items():
        np.copyto(examples.values[:, columns], donors.values[:, columns], where=swapped_fields[:, [layout.index(name)]])

    scores = np.zeros((count, job.labels))
    for teacher in teachers:
        logits = teacher.all_logits(examples)
        # The student learns the training rows' odds; the correction for sampling is applied to it afterwards.
        logits[:, CLICK] -= job.logit_offset
        scores += chained(sigmoid(logits), job.more_labels)
    return replace(examples, labels=(scores / len(teachers)).astype(np.float32))
