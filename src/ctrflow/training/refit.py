"""Teach a finished model the validation and test rows too, which in a split by time are the newest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ctrflow.errors import UsageError
from ctrflow.evaluation.by_label import each_scored, head_shift
from ctrflow.evaluation.calibration import calibrated_shift
from ctrflow.evaluation.intervals import ONE_SIDED_95, Estimate, logloss_estimate
from ctrflow.layout import Array, Examples
from ctrflow.more_labels import CLICK
from ctrflow.training.loop import VALIDATION_ROWS, Job, fit
from ctrflow.training.trained import Trained

# One row in so many is kept back, to check the refit on. The more rows there are, the smaller that share.
LEAST_GUARD_STEP = 20
BLOCK_ROWS = 1 << 16
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class RefitReport:
    accepted: bool
    rows: int
    guard_rows: int
    logloss_before: float
    logloss_after: float | None
    """The click's, on the guard rows. None if training diverged."""


def _guard_step(held_out: Sequence[Examples]) -> int:
    return max(LEAST_GUARD_STEP, sum(map(len, held_out)) // VALIDATION_ROWS)


def _is_guard(rows: Array, step: int) -> Array:
    """One row in `step`, by the golden ratio. In a log that goes page by page, every twentieth row has one position."""
    return rows * GOLDEN_RATIO % 1 < 1 / step


def _blocks(held_out: Sequence[Examples], guard: bool) -> Iterator[Examples]:
    """The guard rows, or all the others."""
    step = _guard_step(held_out)
    for examples in held_out:
        for start in range(0, len(examples), BLOCK_ROWS):
            block = examples[start : start + BLOCK_ROWS]
            yield block[np.flatnonzero(_is_guard(start + np.arange(len(block)), step) == guard)]


def _write_training_rows(held_out: Sequence[Examples], job: Job, folder: Path) -> Examples:
    """All but the guard rows, on disk, since there may be more of them than fit in memory."""
    rows = 0
    for block in _blocks(held_out, guard=False):
        if job.negatives:
            block = block[np.flatnonzero(block.clicks)]  # Training draws its own negatives.
        # The network has learnt the odds of rows that lack some non-clicks, and must keep to those odds.
        weights = block.weights * np.where(block.clicks, 1, np.exp(job.logit_offset)).astype(np.float32)
        for name, array in vars(replace(block, weights=weights)).items():
            with (folder / name).open("ab") as file:
                file.write(array.tobytes())
        rows += len(block)

    def mapped(name: str, like: Array) -> Array:
        shape = (rows, *like.shape[1:])
        if not like.size:  # An empty file can't be mapped.
            return np.empty(shape, like.dtype)
        return np.asarray(np.memmap(folder / name, like.dtype, "r", shape=shape))

    return Examples(*(mapped(name, array) for name, array in vars(held_out[0]).items()))


def _joined(parts: Sequence[Examples]) -> Examples:
    arrays = zip(*(vars(part).values() for part in parts), strict=True)
    return Examples(*map(np.concatenate, arrays))


def _loglosses(model: Trained, rows: Examples) -> list[Estimate]:
    """One for each label, with the click first."""
    probabilities = model.probabilities(rows)
    more = [logloss_estimate(*scored) for _, scored in each_scored(rows, probabilities, model.more_labels)]
    return [logloss_estimate(rows.clicks, probabilities[:, CLICK], rows.weights), *more]


def _recalibrated(model: Trained, judged: Trained, job: Job, held_out: Sequence[Examples]) -> Trained:
    """Rows from among those it trained on would call for a bolder scale than later rows bear, so the scales stay."""
    more = [(scale, 0.0) for scale, _ in judged.more_calibrations]
    model = model.with_calibrations([(judged.scale, judged.scale * job.logit_offset), *more])
    if not job.calibrate:
        return model
    newest = _joined([examples.spread(VALIDATION_ROWS) for examples in held_out])
    logits = model.all_logits(newest)
    click_shift = calibrated_shift(newest.clicks, logits[:, CLICK], newest.weights)
    return model.shifted([click_shift, *(head_shift(newest, logits, label) for label in job.more_labels)])


def refit(job: Job, judged: Trained, test: Examples, scratch: Path) -> tuple[Trained | None, RefitReport]:
    """One pass, as in a warm start: a second would learn these rows by heart.

    The model is None if it does clearly worse than `judged`, in any label, on the rows that were kept back.
    """
    held_out = (job.valid, test)
    guard = _joined(list(_blocks(held_out, guard=True)))
    before = _loglosses(judged, guard)
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        new_rows = _write_training_rows(held_out, job, Path(folder))
        report = RefitReport(False, len(new_rows), len(guard), before[CLICK].value, None)
        window_rows = job.window_rows or len(job.train)
        going_on = replace(
            job,
            train=new_rows,
            valid=guard,
            parent=judged,
            window_rows=window_rows,
            stops_early=False,
            freezes_batch_norm=True,
            checkpoints=None,
            negatives=job.negatives and job.negatives.with_held_out(),
        )
        try:
            model, _ = fit(going_on, judged.architecture, replace(judged.recipe, max_epochs=1))
        except UsageError:
            return None, report

    model = _recalibrated(model, judged, job, held_out)
    after = _loglosses(model, guard)
    rises = [new - old for new, old in zip(after, before, strict=True)]
    accepted = all(rise.value <= ONE_SIDED_95 * rise.error for rise in rises)
    return model if accepted else None, replace(report, accepted=accepted, logloss_after=after[CLICK].value)
