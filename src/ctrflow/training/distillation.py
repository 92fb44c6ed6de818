"""Teach one network the mean of several. On small data that mean beats each of them, and one network ships."""

from dataclasses import replace

import numpy as np

from ctrflow.evaluation.metrics import sigmoid
from ctrflow.layout import Examples
from ctrflow.training.loop import Job
from ctrflow.training.trained import Trained

LESSON_ROWS, LESSON_CELLS, SWAPPED_SHARE = 400_000, 30_000_000, 0.15


def lessons(job: Job, teachers: list[Trained], seed: int) -> Examples:
    """The training rows, and copies with some fields taken from other rows, labelled with the teachers' mean."""
    train, layout, rng = job.train, job.layout, np.random.default_rng(seed)
    count = max(len(train), min(LESSON_ROWS, LESSON_CELLS // layout.slots, 16 * len(train)))
    rows, donors = train[np.arange(count) % len(train)], train[rng.integers(len(train), size=count)]
    swapped = (rng.random((count, len(layout.fields)), np.float32) < SWAPPED_SHARE)[:, layout.slot_field]
    swapped[: len(train)] = False
    np.copyto(rows.ids, donors.ids, where=swapped)
    np.copyto(rows.values, donors.values, where=swapped[:, layout.slot_value >= 0])
    # The student learns the training rows' odds; the correction for sampling is applied to it afterwards.
    scores = sum(sigmoid(teacher.logits(rows) - job.logit_offset) for teacher in teachers)
    return replace(rows, labels=np.float32(1 / len(teachers)) * np.asarray(scores, np.float32))
