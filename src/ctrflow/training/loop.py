"""The one training loop: on a CPU, on CUDA, alone or in a team."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrflow.errors import UsageError
from ctrflow.evaluation.calibration import calibrate
from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.files import atomic, fingerprint
from ctrflow.layout import UNKNOWN, Array, Examples, Layout
from ctrflow.models.architecture import Architecture
from ctrflow.training.batches import Batches
from ctrflow.training.learner import Learner
from ctrflow.training.recipe import Recipe
from ctrflow.training.team import Team
from ctrflow.training.trained import Trained

VALIDATION_ROWS, BATCH_NORM_ROWS = 200_000, 4096
SWEEPS_PER_EPOCH, SWEEPS_PER_CHECK, MOST_STEPS_PER_SWEEP = 16, 8, 256
# A sweep passes over the whole table, so it waits for one example for every this many rows.
TABLE_ROWS_PER_EXAMPLE = 10
# Full rates would shake a warm start out of what its parent had settled on.
WARM_PACE = 0.25


@dataclass(frozen=True)
class Job:
    """All that a run needs besides its recipe."""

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
    checkpoints: Path | None = None
    checkpoint_seconds: float = 60.0
    team: Team = field(default_factory=Team)


@dataclass
class Record:
    """Where a run stands."""

    step: int = 0
    sweeps: int = 0
    rows_seen: int = 0
    seconds: float = 0.0
    stopped: bool = False
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def best(self) -> dict[str, float]:
        return min(self.history, key=lambda check: check["valid_logloss"])


class Run:
    def __init__(self, job: Job, architecture: Architecture, recipe: Recipe) -> None:
        self.job, self.architecture, self.recipe, self.record = job, architecture, recipe, Record()
        self.valid, sample = job.valid.spread(VALIDATION_ROWS), job.train.spread(1 << 20)
        click_rate = float(np.clip(np.average(sample.labels, weights=sample.weights + 1e-30), 1e-6, 1 - 1e-6))
        self.learner = Learner(job.layout, architecture, recipe, click_rate, job.team)
        self.batches = Batches(job.train, job.layout, recipe, job.team.rank, job.team.workers)
        self.best_table = torch.empty_like(self.learner.average_table)
        self.best_network: dict[str, torch.Tensor] = {}
        steps, amortised = self.batches.steps, job.layout.table_rows // TABLE_ROWS_PER_EXAMPLE // self.batches.size
        self.sweep_steps = max(1, min(steps // SWEEPS_PER_EPOCH, MOST_STEPS_PER_SWEEP), min(amortised, steps))
        self.check_steps = self.sweep_steps * max(
            1, round(steps * SWEEPS_PER_CHECK / SWEEPS_PER_EPOCH / self.sweep_steps)
        )
        name = fingerprint(asdict(architecture), asdict(recipe), job.team.workers)
        self.checkpoint = job.checkpoints and job.checkpoints / f"{name}.pt"
        if self.checkpoint and self.checkpoint.exists():
            self._resume(self.checkpoint)
        elif job.parent:
            self._inherit(job.parent)

    def _inherit(self, parent: Trained) -> None:
        """Known values keep their rows, and a new one starts as its field's "unknown"."""
        learner = self.learner
        for new, old in zip(self.job.layout.fields, parent.layout.fields, strict=True):
            rows = torch.from_numpy(parent.table[old.start : old.start + old.size])
            learner.table[new.start : new.start + old.size] = rows
            learner.table[new.start + old.size : new.start + new.size, : learner.width] = rows[UNKNOWN, : learner.width]
        learner.average_table.copy_(learner.table[:, : learner.width])
        for network in (learner.network, learner.average_network):
            network.load_state_dict(parent.network.state_dict(), strict=False)
        if parent.architecture.name == self.architecture.name:
            learner.optimizer.load(parent.moments)
            self.record.sweeps = SWEEPS_PER_EPOCH

    def _tables(self) -> dict[str, torch.Tensor]:
        return {"table": self.learner.table, "average_table": self.learner.average_table, "best_table": self.best_table}

    def _save(self, path: Path) -> None:
        learner = self.learner
        networks = {"network": learner.network.state_dict(), "average_network": learner.average_network.state_dict()}
        state = {
            "best_network": self.best_network,
            "moments": learner.optimizer.state,
            "loss_sum": learner.loss_sum,
            "record": asdict(self.record),
        }
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(self._tables() | networks | state, file)

    def _resume(self, path: Path) -> None:
        saved: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
        for name, table in (self._tables() | {"loss_sum": self.learner.loss_sum}).items():
            table.copy_(saved[name])
        self.learner.network.load_state_dict(saved["network"])
        self.learner.average_network.load_state_dict(saved["average_network"])
        self.learner.optimizer.load(saved["moments"])
        self.best_network, self.record = saved["best_network"], Record(**saved["record"])
        print(f"Resuming from the checkpoint at step {self.record.step:,}.", flush=True)

    def _calibration(self, logits: Array) -> tuple[float, float]:
        offset = self.job.logit_offset
        scale, shift = (
            calibrate(self.valid.labels, logits + offset, self.valid.weights) if self.job.calibrate else (1.0, 0.0)
        )
        return scale, shift + scale * offset

    def _check(self) -> None:
        """Judge the averaged weights as they would ship, and keep them if they are the best so far."""
        record, learner, team = self.record, self.learner, self.job.team
        learner.measure_batch_norm(self.job.train.spread(BATCH_NORM_ROWS))
        logits, epoch = learner.predict(self.valid), record.step / self.batches.steps
        team.add_up([learner.loss_sum])
        steps = record.step - (record.history[-1]["step"] if record.history else 0)
        train_loss = learner.loss_sum.item() / steps
        learner.loss_sum.zero_()
        if not (math.isfinite(train_loss) and np.isfinite(logits).all()):
            raise UsageError(
                f"The loss became NaN by epoch {epoch:.2f}, so training stopped. "
                "Lower train.learning_rate and train.table_learning_rate."
            )
        scale, shift = self._calibration(logits)
        figures = measure(self.valid.labels, sigmoid(scale * logits + shift), self.valid.weights)
        # Workers on unlike processors must still agree on when to stop.
        loss = torch.tensor(figures["logloss"] / team.workers, dtype=torch.float64, device=learner.table.device)
        team.add_up([loss])
        check = {"step": record.step, "epoch": epoch, "train_logloss": train_loss, "valid_logloss": loss.item()}
        record.history.append(check | {"valid_auc": figures["auc"], "scale": scale, "shift": shift})
        if record.best is record.history[-1]:
            self.best_table.copy_(learner.average_table)
            self.best_network = {name: value.clone() for name, value in learner.average_network.state_dict().items()}
        record.stopped = epoch - record.best["epoch"] >= self.recipe.patience

    def train(self, advance: Callable[[int], None], on_check: Callable[[Record], None]) -> None:
        job, recipe, record, learner, batches = self.job, self.recipe, self.record, self.learner, self.batches
        total, saved = recipe.max_epochs * batches.steps, time.perf_counter()
        stream = batches.starting_at(record.step)
        learner.warm_up(tuple(torch.tensor(array[:2]) for array in (job.train.ids, job.train.values)))
        while record.step < total and not record.stopped:
            # Seeding here lets a resumed run draw the dropout that an unbroken one would.
            torch.manual_seed(int(np.random.default_rng([recipe.seed, job.team.rank, record.step]).integers(2**62)))
            started, decay = time.perf_counter(), 0.0
            for step in range(record.step, min(record.step + self.sweep_steps, total)):
                pace = min(1.0, (1 - step / total) / recipe.cooldown) if recipe.cooldown else 1.0
                pace *= WARM_PACE if job.window_rows else 1
                learner.set_pace(pace)
                learner.step(next(stream))
                rows = min(batches.size, len(job.train) - step % batches.steps * batches.size)
                decay += pace * recipe.table_decay * rows / (job.window_rows or len(job.train))
                record.step, record.rows_seen = step + 1, record.rows_seen + rows
                advance(rows)
            record.sweeps += 1
            # A share that falls as 1 / sweeps keeps the average over a fixed part of the run, however long.
            learner.sweep(decay, 1 / (1 + (record.sweeps - 1) * recipe.averaging))
            checking = (job.stops_early and record.step % self.check_steps == 0) or record.step == total
            if checking and not learner.on_cpu:
                torch.cuda.synchronize()
            record.seconds += time.perf_counter() - started
            if checking:
                self._check()
                on_check(record)
            if self.checkpoint and job.team.rank == 0 and time.perf_counter() - saved >= job.checkpoint_seconds:
                self._save(self.checkpoint)
                saved = time.perf_counter()

    def result(self) -> Trained:
        learner, best = self.learner, self.record.best
        learner.table[:, : learner.width] = self.best_table
        learner.average_network.load_state_dict(self.best_network)
        moments = {name: value.cpu() for name, value in learner.optimizer.state.items()}
        weights = learner.table.cpu().numpy(), learner.average_network.cpu(), moments
        return Trained(self.job.layout, self.architecture, self.recipe, *weights, best["scale"], best["shift"])


def fit(
    job: Job,
    architecture: Architecture,
    recipe: Recipe,
    advance: Callable[[int], None] = lambda rows: None,
    on_check: Callable[[Record], None] = lambda record: None,
) -> tuple[Trained, Record]:
    earlier = Record()
    if architecture.wiring.starts_from_fm and not job.parent:
        parent, earlier = fit(job, replace(architecture, name="fm"), recipe, advance)
        job = replace(job, parent=parent)
    run = Run(job, architecture, recipe)
    run.train(advance, on_check)
    record = run.record
    return run.result(), replace(
        record, seconds=record.seconds + earlier.seconds, rows_seen=record.rows_seen + earlier.rows_seen
    )
