"""The one training loop: on a CPU or on CUDA, alone or in a process group."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.errors import UsageError
from ctrflow.evaluation.by_label import UNCALIBRATED, Calibration, calibrate_head, calibrated, each_scored
from ctrflow.evaluation.calibration import calibrate
from ctrflow.evaluation.intervals import logloss_estimate
from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.files import atomic, fingerprint
from ctrflow.layout import Array, Examples, Layout
from ctrflow.more_labels import CLICK, MoreLabels, chained
from ctrflow.training.architecture import Architecture
from ctrflow.training.batches import Batch, Batches
from ctrflow.training.learner import Learner
from ctrflow.training.losses import Loss
from ctrflow.training.negatives import Negatives
from ctrflow.training.process_group import ProcessGroup
from ctrflow.training.recipe import Recipe
from ctrflow.training.shared_cores import SharedCores
from ctrflow.training.trained import Trained
from ctrflow.training.warm_start import inherit_network, inherit_table, refuse_other_labels

logger = logging.getLogger(__name__)

VALIDATION_ROWS = 200_000
BATCH_NORM_ROWS = 4096
VALIDATIONS_PER_EPOCH = 2
SWEEPS_PER_EPOCH = 16
MOST_STEPS_PER_SWEEP = 256
# A sweep passes over the whole table, so it waits for one example for every this many rows.
TABLE_ROWS_PER_EXAMPLE = 10
# Full rates would shake a warm start out of what its parent had settled on.
WARM_LEARNING_RATE_SCALE = 0.25


@dataclass(frozen=True)
class Job:
    """All that a run needs besides its architecture and recipe."""

    layout: Layout
    train: Examples
    valid: Examples
    logit_offset: float = 0.0
    calibrate: bool = True
    stops_early: bool = True
    """If not, only the last weights are judged."""
    parent: Trained | None = None
    window_rows: int | None = None
    """The rows that `table_decay` is spread over, where a warm start trains on only some of them."""
    freezes_batch_norm: bool = False
    """Keep the parent's statistics. Those of a day or two would take away just what is new about those days."""
    has_rates: bool = False
    checkpoints: Path | None = None
    checkpoint_seconds: float = 60.0
    group: ProcessGroup = field(default_factory=ProcessGroup)
    more_labels: MoreLabels = ()
    negatives: Negatives | None = None
    """If `train` holds clicks alone."""

    def sample(self, rows: int) -> Examples:
        """About this many rows, as batches have them."""
        if not self.negatives:
            return self.train.spread(rows)
        clicks = self.train.spread(math.ceil(rows / (1 + self.negatives.per_click)))
        return self.negatives.beside(clicks, np.random.default_rng(0))

    @property
    def labels(self) -> int:
        return 1 + len(self.more_labels)


@dataclass(frozen=True)
class Validation:
    """How the averaged weights did at one step, and the calibration that they would ship with."""

    step: int
    epoch: float
    train_logloss: float
    valid_logloss: float
    """With several labels, both loglosses are the mean over them."""
    click_logloss: float
    valid_auc: float
    """The click's."""
    calibrations: list[Calibration]
    """One for each label."""


@dataclass
class RunState:
    step: int = 0
    sweeps: int = 0
    rows_seen: int = 0
    seconds: float = 0.0
    stopped: bool = False
    history: list[Validation] = field(default_factory=list)

    @property
    def best(self) -> Validation:
        return min(self.history, key=lambda validation: validation.valid_logloss)

    @property
    def last_gain(self) -> float:
        """The epoch that patience counts from. Training does not go on for other labels once the click overfits."""
        best_for_click = min(self.history, key=lambda validation: validation.click_logloss)
        return min(self.best.epoch, best_for_click.epoch)


def _steps_per_sweep(batches: Batches, table_rows: int) -> int:
    wanted = min(batches.steps // SWEEPS_PER_EPOCH, MOST_STEPS_PER_SWEEP)
    affordable = min(table_rows // TABLE_ROWS_PER_EXAMPLE // batches.size, batches.steps)
    return max(1, wanted, affordable)


class Run:
    def __init__(self, job: Job, architecture: Architecture, recipe: Recipe) -> None:
        self.job = job
        self.architecture = architecture
        self.recipe = recipe
        self.state = RunState()
        self.valid = job.valid.spread(VALIDATION_ROWS)
        loss = Loss(job.more_labels, job.logit_offset)
        base_rates = loss.base_rates(job.sample(BATCH_NORM_ROWS) if job.negatives else job.train)
        self.learner = Learner(job.layout, architecture, recipe, base_rates, job.group, loss)
        self.batches = Batches(job.train, job.layout, recipe, job.group.rank, job.group.workers, job.negatives)
        self.best_table = torch.empty_like(self.learner.average_table)
        self.best_network: dict[str, torch.Tensor] = {}

        self.total_steps = recipe.max_epochs * self.batches.steps
        self.sweep_steps = _steps_per_sweep(self.batches, job.layout.table_rows)
        sweeps_per_validation = max(1, round(self.batches.steps / VALIDATIONS_PER_EPOCH / self.sweep_steps))
        self.validation_steps = sweeps_per_validation * self.sweep_steps

        name = fingerprint(asdict(architecture), asdict(recipe), job.group.workers)
        self.checkpoint = job.checkpoints and job.checkpoints / f"{name}.pt"
        if self.checkpoint and self.checkpoint.exists():
            self._resume(self.checkpoint)
        elif job.parent:
            self._inherit(job.parent)

    def _inherit(self, parent: Trained) -> None:
        same_model = parent.architecture.name == self.architecture.name
        refuse_other_labels(self.job.more_labels, parent)
        inherit_table(self.learner, parent)
        inherit_network(self.learner, parent, whole=same_model)
        if self.job.freezes_batch_norm:
            self.learner.freeze_batch_norm()
        if same_model:
            # The parent's weights count as an epoch of the running average.
            self.state.sweeps = SWEEPS_PER_EPOCH

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {
            "table": self.learner.table,
            "average_table": self.learner.average_table,
            "best_table": self.best_table,
            "loss_sum": self.learner.loss_sum,
        }

    def _save(self, path: Path) -> None:
        rest = {
            "network": self.learner.network.state_dict(),
            "average_network": self.learner.average_network.state_dict(),
            "best_network": self.best_network,
            "moments": self.learner.optimizer.moments(),
            "state": asdict(self.state),
        }
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(self._tensors() | rest, file)

    def _resume(self, path: Path) -> None:
        saved: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])
        self.learner.network.load_state_dict(saved["network"])
        self.learner.average_network.load_state_dict(saved["average_network"])
        self.learner.optimizer.load_moments(saved["moments"])
        self.best_network = saved["best_network"]
        history = [Validation(**validation) for validation in saved["state"]["history"]]
        self.state = RunState(**saved["state"] | {"history": history})
        logger.info(f"Resuming from the checkpoint at step {self.state.step:,}.")

    def _calibrations(self, logits: Array) -> list[Calibration]:
        """One for each label. The click's also undoes the sampling of the training rows."""
        job, valid = self.job, self.valid
        offset = job.logit_offset
        if not job.calibrate:
            return [(1.0, offset), *(UNCALIBRATED for _ in job.more_labels)]
        scale, shift = calibrate(valid.clicks, logits[:, CLICK] + offset, valid.weights)
        more = [calibrate_head(valid, logits, label) for label in job.more_labels]
        return [(scale, shift + scale * offset), *more]

    def _figures(self, logits: Array) -> tuple[float, float, float]:
        """The labels' mean logloss, weighted as in training, and the click's logloss and AUC."""
        more_labels, valid = self.job.more_labels, self.valid
        probabilities = chained(sigmoid(logits), more_labels)
        click = measure(valid.clicks, probabilities[:, CLICK], valid.weights)
        logloss = click["logloss"]
        for label, scored in each_scored(valid, probabilities, more_labels):
            logloss += label.loss_weight * logloss_estimate(*scored).value
        return logloss / self.job.labels, click["logloss"], click["auc"]

    def _train_logloss(self) -> float:
        """The mean since the last validation."""
        loss_sum, history = self.learner.loss_sum, self.state.history
        self.job.group.all_reduce([loss_sum])
        mean = loss_sum.item() / (self.state.step - (history[-1].step if history else 0))
        loss_sum.zero_()
        return mean

    def _validate(self) -> None:
        """Judge the averaged weights as they would ship, and keep them if they are the best so far."""
        state, learner, group = self.state, self.learner, self.job.group
        epoch = state.step / self.batches.steps
        if not self.job.freezes_batch_norm:
            learner.measure_batch_norm(self.job.sample(BATCH_NORM_ROWS))
        logits = learner.predict(self.valid)
        train_logloss = self._train_logloss()
        if not (math.isfinite(train_logloss) and np.isfinite(logits).all()):
            raise UsageError(
                f"The loss became NaN by epoch {epoch:.2f}, so training stopped. "
                "Lower train.learning_rate and train.table_learning_rate."
            )
        calibrations = self._calibrations(logits)
        *own_loglosses, auc = self._figures(calibrated(logits, calibrations))
        # Workers on unlike processors must still agree on when to stop.
        loglosses = torch.tensor(own_loglosses, dtype=torch.float64, device=learner.table.device) / group.workers
        group.all_reduce([loglosses])
        logloss, click_logloss = loglosses.tolist()
        state.history.append(Validation(state.step, epoch, train_logloss, logloss, click_logloss, auc, calibrations))
        if state.best is state.history[-1]:
            self.best_table.copy_(learner.average_table)
            self.best_network = {name: value.clone() for name, value in learner.average_network.state_dict().items()}
        state.stopped = epoch - state.last_gain >= self.recipe.patience

    def _learning_rate_scale(self, step: int) -> float:
        cooldown = self.recipe.cooldown
        scale = min(1.0, (1 - step / self.total_steps) / cooldown) if cooldown else 1.0
        return scale * WARM_LEARNING_RATE_SCALE if self.job.window_rows else scale

    def _steps_and_sweep(self, stream: Iterator[Batch], advance: Callable[[int], None]) -> None:
        job, recipe, state, batches = self.job, self.recipe, self.state, self.batches
        # Seeding here lets a resumed run draw the dropout that an unbroken one would.
        torch.manual_seed(int(np.random.default_rng([recipe.seed, job.group.rank, state.step]).integers(2**62)))
        decay = 0.0
        for step in range(state.step, min(state.step + self.sweep_steps, self.total_steps)):
            scale = self._learning_rate_scale(step)
            self.learner.scale_learning_rates(scale)
            self.learner.step(next(stream))
            new_rows = min(batches.size, len(job.train) - step % batches.steps * batches.size)
            decay += scale * recipe.table_decay * new_rows / (job.window_rows or len(job.train))
            state.step += 1
            state.rows_seen += new_rows
            advance(new_rows)
        state.sweeps += 1
        # A share that falls as 1 / sweeps keeps the average over a fixed part of the run, however long.
        self.learner.sweep(decay, 1 / (1 + (state.sweeps - 1) * recipe.averaging))

    def train(self, advance: Callable[[int], None], on_validation: Callable[[RunState], None]) -> None:
        job, state = self.job, self.state
        saved_at = time.perf_counter()
        stream = self.batches.starting_at(state.step)
        self.learner.warm_up(job.train[:2])
        while state.step < self.total_steps and not state.stopped:
            started = time.perf_counter()
            self._steps_and_sweep(stream, advance)
            validates = state.step == self.total_steps or (job.stops_early and state.step % self.validation_steps == 0)
            if validates and not self.learner.on_cpu:
                torch.cuda.synchronize()
            state.seconds += time.perf_counter() - started
            if validates:
                self._validate()
                on_validation(state)
            if self.checkpoint and job.group.rank == 0 and time.perf_counter() - saved_at >= job.checkpoint_seconds:
                self._save(self.checkpoint)
                saved_at = time.perf_counter()

    def result(self) -> Trained:
        learner = self.learner
        learner.weights.copy_(self.best_table)
        learner.average_network.load_state_dict(self.best_network)
        model = Trained(
            self.job.layout,
            self.architecture,
            self.recipe,
            table=learner.table.cpu().numpy(),
            network=learner.average_network.cpu(),
            moments={name: value.cpu() for name, value in learner.optimizer.moments().items()},
            more_labels=self.job.more_labels,
        ).with_calibrations(self.state.best.calibrations)
        if model.network.position_bias:
            # Not evenly spaced rows, which could all have the same place on their pages.
            valid = self.job.valid
            rows = valid[np.sort(np.random.default_rng(0).choice(len(valid), len(self.valid), replace=False))]
            logits = model.all_logits(rows, TorchStore(model.network.spec))
            model.network.position_bias.set_average(rows, logits, model.calibrations, model.more_labels)
        return model


def fit(
    job: Job,
    architecture: Architecture,
    recipe: Recipe,
    advance: Callable[[int], None] = lambda rows: None,
    on_validation: Callable[[RunState], None] = lambda state: None,
) -> tuple[Trained, RunState]:
    pretraining = RunState()
    if (first := architecture.model_class.pretrained_by) and not job.parent:
        parent, pretraining = fit(job, replace(architecture, name=first, options={}), recipe, advance)
        job = replace(job, parent=parent)
    run = Run(job, architecture, recipe)
    with SharedCores() as cores:

        def after_step(rows: int) -> None:
            cores.look()
            advance(rows)

        run.train(after_step, on_validation)
    run.state.seconds += pretraining.seconds
    run.state.rows_seen += pretraining.rows_seen
    return run.result(), run.state
