"""A short search around the first plan. Its good trials are distilled into one network."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ctrflow.config.sections.model import Model, Train
from ctrflow.progress import progress
from ctrflow.training.distillation import distillation_set
from ctrflow.training.loop import Job, RunState, fit
from ctrflow.training.memory import check_memory
from ctrflow.training.planning import MODEL_KEYS, Plan, first_plan
from ctrflow.training.trained import Trained

# A trial teaches, and a student ships, if its validation logloss is within this share of the best trial's.
TEACHER_MARGIN = 0.012
STUDENT_MARGIN = 0.005

# Each setting's two moves. The search repeats a move while it helps, and tries the other if it never did.
SEARCHED: dict[str, tuple[Callable[[float], float], ...]] = {
    "table_decay": (lambda decay: decay / 2.5, lambda decay: decay * 1.6),
    "dropout": (lambda share: share / 3, lambda share: min(share + 0.2, 0.6)),
    "table_learning_rate": (lambda rate: rate * 2, lambda rate: rate / 2),
}


@dataclass
class Trial:
    plan: Plan
    model: Trained
    state: RunState

    @property
    def loss(self) -> float:
        return self.state.best.valid_logloss


def run_trial(job: Job, plan: Plan, on_validation: Callable[[RunState], None] = lambda state: None) -> Trial:
    architecture, recipe = plan.architecture, plan.recipe
    available = torch.cuda.get_device_properties().total_memory if recipe.device == "cuda" else None
    check_memory(job.layout.table_rows, architecture.vector_dim, available, job.labels)
    with progress(f"Training {architecture.name}", recipe.max_epochs * len(job.train)) as advance:
        return Trial(plan, *fit(job, architecture, recipe, advance, on_validation))


def best_of(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.loss)


def search(job: Job, model: Model, train: Train, on_trial: Callable[[Trial], None]) -> list[Trial]:
    """Every trial, each with a seed of its own. The budget counts trials, not seconds, so the result repeats."""
    first = first_plan(job, model, train)
    given = model.model_dump() | train.model_dump()
    tuned = first.architecture.model_class.tuned
    free = [key for key in SEARCHED if given[key] == "auto" and (key in tuned or key not in MODEL_KEYS)]
    trials: list[Trial] = []

    def attempt(plan: Plan) -> Trial:
        trials.append(run_trial(job, plan.changed(seed=train.seed + len(trials) * 1000)))
        on_trial(trials[-1])
        return trials[-1]

    winner = attempt(first)
    for key in free:
        start = winner
        for move in SEARCHED[key]:
            while len(trials) < first.search_trials:
                moved = float(f"{move(winner.plan.values()[key]):.3g}")
                rival = attempt(winner.plan.changed(**{key: moved}))
                if rival.loss >= winner.loss:
                    break
                winner = rival
            if winner is not start:
                break
    # With every searched setting fixed, the trials differ by their seeds alone, and still teach a better student.
    while not free and train.distill and not job.negatives and len(trials) < first.search_trials:
        attempt(first)
    return trials


def distill(job: Job, trials: list[Trial], on_trial: Callable[[Trial], None]) -> Trial | None:
    """A student of the good trials, if there are several and it learns them well."""
    best = best_of(trials)
    teachers = [trial.model for trial in trials if trial.loss <= best.loss * (1 + TEACHER_MARGIN)]
    if len(teachers) < 2:
        return None
    examples = distillation_set(job, teachers, best.plan.recipe.seed)
    # Soft labels hold no noise to guard against, so the student is hardly regularised, and never stopped early.
    plan = best.plan.changed(
        dropout=0.0,
        table_decay=0.1,
        cooldown=0.7,
        averaging=0.1,
        max_epochs=max(1, round(best.state.best.epoch * len(job.train) / len(examples))),
        batch_size=max(512, best.plan.recipe.batch_size),
    )
    student = run_trial(replace(job, train=examples, parent=None, window_rows=None, stops_early=False), plan)
    on_trial(student)
    if student.loss > best.loss * (1 + STUDENT_MARGIN):
        return None
    # A warm start goes on from these weights with real labels, so it needs the teachers' settings.
    return replace(student, model=replace(student.model, recipe=best.model.recipe, architecture=best.plan.architecture))


def search_and_distill(
    job: Job, model: Model, train: Train, on_trial: Callable[[Trial], None]
) -> tuple[Trial, list[Trial]]:
    """The network that is to ship, and the search's trials."""
    trials = search(job, model, train, on_trial)
    student = distill(job, trials, on_trial) if train.distill and not job.negatives else None
    return student or best_of(trials), trials
