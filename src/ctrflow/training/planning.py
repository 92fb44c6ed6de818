"""Turn `auto` settings into numbers: by rules that follow the row count, then by a short search."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import torch

from ctrflow.config.sections.model import Model, Train
from ctrflow.errors import UsageError
from ctrflow.models.architecture import WIRINGS, Architecture
from ctrflow.models.layers import HAS_BFLOAT16
from ctrflow.progress import progress
from ctrflow.training.distillation import lessons
from ctrflow.training.loop import Job, Record, fit
from ctrflow.training.memory import check_memory
from ctrflow.training.recipe import Recipe
from ctrflow.training.trained import Trained

Plan = dict[str, Any]
"""Every field of an Architecture and a Recipe."""

SEARCH_TABLE_ROWS = 2_000_000
# A run teaches, and a student ships, if its validation logloss is within this share of the best run's.
TEACHER_MARGIN, STUDENT_MARGIN = 0.012, 0.005

# Each setting's two moves. The search repeats a move while it helps, and tries the other if it never did.
SEARCHED: dict[str, tuple[Callable[[float], float], ...]] = {
    "table_decay": (lambda decay: decay / 2.5, lambda decay: decay * 1.6),
    "dropout": (lambda share: share / 3, lambda share: min(share + 0.2, 0.6)),
    "table_learning_rate": (lambda rate: rate * 2, lambda rate: rate / 2),
}


def rules(rows: int) -> Plan:
    # 0 at 25 thousand rows, 1 at 2 million.
    size = min(max(math.log(rows / 25_000) / math.log(80), 0), 1)
    return {
        "batch_size": 2 ** round(8 + 4 * size),
        "max_epochs": min(60, max(1, round(10_000_000 / rows))),
        "patience": max(1.0, round(3 - 2 * size, 1), min(round(50_000 / rows), 20)),
        "learning_rate": round(0.0012 + 0.0008 * size, 5),
        "table_learning_rate": round(0.004 + 0.004 * size, 5),
        "table_decay": 1.1,
        "cooldown": 0.3,
        "averaging": 0.25,
        "dropout": round(0.15 * (1 - size), 3),
        "batch_norm": True,
        "search_trials": 8 if rows < 50_000 else 5 if rows < 100_000 else 3 if rows < 500_000 else 1,
    }


def _hardware(train: Train) -> Plan:
    has_cuda = torch.cuda.is_available()
    if train.device == "cuda" and not has_cuda:
        raise UsageError(
            "train.device is cuda, but torch finds no CUDA device here. Set it to auto or cpu, "
            "or install a CUDA build of torch."
        )
    on_cuda = has_cuda and train.device != "cpu"
    native = torch.cuda.is_bf16_supported(including_emulation=False) if on_cuda else HAS_BFLOAT16
    precision = train.precision if train.precision != "auto" else "bfloat16" if native else "float32"
    return {"device": "cuda" if on_cuda else "cpu", "precision": precision}


def first_plan(job: Job, model: Model, train: Train) -> Plan:
    """The user's values, over the parent's, over the rules."""
    plan = rules(job.window_rows or len(job.train))
    # Whoever caps the epochs wants a bounded run, and a search would hold several copies of the table.
    if train.max_epochs != "auto" or job.layout.table_rows > SEARCH_TABLE_ROWS:
        plan["search_trials"] = 1
    if job.parent:
        plan |= asdict(job.parent.architecture) | asdict(job.parent.recipe) | {"search_trials": 1, "max_epochs": 1}
    given = model.model_dump() | train.model_dump()
    plan |= {key: value for key, value in given.items() if value != "auto"}
    return plan | _hardware(train) | {"hidden": tuple(model.hidden)}


def parts_of(plan: Plan) -> tuple[Architecture, Recipe]:
    def own(kind: type) -> Plan:
        return {part.name: plan[part.name] for part in fields(kind)}

    return Architecture(**own(Architecture)), Recipe(**own(Recipe))


@dataclass
class Outcome:
    plan: Plan
    model: Trained
    record: Record

    @property
    def loss(self) -> float:
        return self.record.best["valid_logloss"]


def follow(job: Job, plan: Plan, on_check: Callable[[Record], None] = lambda record: None) -> Outcome:
    architecture, recipe = parts_of(plan)
    available = torch.cuda.get_device_properties().total_memory if recipe.device == "cuda" else None
    check_memory(job.layout.table_rows, architecture.vector_dim, available)
    with progress(f"Training {architecture.name}", recipe.max_epochs * len(job.train)) as advance:
        return Outcome(plan, *fit(job, architecture, recipe, advance, on_check))


def search(job: Job, model: Model, train: Train, say: Callable[[Outcome], None]) -> list[Outcome]:
    """Every run, each with a seed of its own. The budget counts runs, not seconds, so the result repeats."""
    plan, given = first_plan(job, model, train), model.model_dump() | train.model_dump()
    free = [key for key in SEARCHED if given[key] == "auto" and (key != "dropout" or WIRINGS[model.name].deep)]
    runs: list[Outcome] = []

    def attempt(plan: Plan) -> Outcome:
        runs.append(follow(job, plan | {"seed": train.seed + len(runs) * 1000}))
        say(runs[-1])
        return runs[-1]

    winner = attempt(plan)
    for key in free:
        start = winner
        for move in SEARCHED[key]:
            while len(runs) < plan["search_trials"]:
                rival = attempt(winner.plan | {key: float(f"{move(winner.plan[key]):.3g}")})
                if rival.loss >= winner.loss:
                    break
                winner = rival
            if winner is not start:
                break
    return runs


def best_of(runs: list[Outcome]) -> Outcome:
    return min(runs, key=lambda run: run.loss)


def distill(job: Job, runs: list[Outcome], say: Callable[[Outcome], None]) -> Outcome | None:
    """A student of the good runs, if there are several and it learns them well."""
    best = best_of(runs)
    teachers = [run.model for run in runs if run.loss <= best.loss * (1 + TEACHER_MARGIN)]
    if len(teachers) < 2:
        return None
    rows = lessons(job, teachers, best.plan["seed"])
    # Soft labels hold no noise to guard against, so the student is hardly regularised, and never stopped early.
    epochs = max(1, round(best.record.best["epoch"] * len(job.train) / len(rows)))
    own = {"dropout": 0.0, "table_decay": 0.1, "cooldown": 0.7, "averaging": 0.1, "max_epochs": epochs}
    own["batch_size"] = max(512, best.plan["batch_size"])
    student = follow(replace(job, train=rows, parent=None, window_rows=None, stops_early=False), best.plan | own)
    say(student)
    # A warm start goes on from these weights with real labels, so it needs the teachers' settings.
    model = replace(student.model, architecture=best.model.architecture, recipe=best.model.recipe)
    return replace(student, model=model) if student.loss <= best.loss * (1 + STUDENT_MARGIN) else None
