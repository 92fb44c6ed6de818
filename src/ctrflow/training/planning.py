"""Turn `auto` settings into numbers, by rules that follow the row count."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from ctrflow.config.sections.model import Model, Train
from ctrflow.errors import UsageError
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job
from ctrflow.training.recipe import CPU_HAS_BFLOAT16, Recipe

# A search holds several copies of the table.
MOST_TABLE_ROWS_TO_SEARCH = 2_000_000
STEPS_PER_EPOCH_OF_CLICKS = 450
MODEL_KEYS = tuple(setting.name for setting in fields(Architecture))


@dataclass(frozen=True)
class Plan:
    """Every setting of a run, with no `auto` left."""

    architecture: Architecture
    recipe: Recipe
    search_trials: int = 1

    def values(self) -> dict[str, Any]:
        """By their keys in the `model` and `train` sections."""
        return asdict(self.architecture) | asdict(self.recipe)

    def changed(self, **values: Any) -> "Plan":
        of_model = {key: value for key, value in values.items() if key in MODEL_KEYS}
        of_recipe = {key: value for key, value in values.items() if key not in MODEL_KEYS}
        return Plan(replace(self.architecture, **of_model), replace(self.recipe, **of_recipe), self.search_trials)


def _by_rules(rows: int, has_rates: bool) -> Plan:
    # 0 at 25 thousand rows, 1 at 2 million.
    size = min(max(math.log(rows / 25_000) / math.log(80), 0), 1)
    recipe = Recipe(
        batch_size=2 ** round(8 + 4 * size),
        max_epochs=min(60, max(1, round(10_000_000 / rows))),
        patience=max(1.0, round(3 - 2 * size, 1), min(round(50_000 / rows), 20)),
        learning_rate=round(0.0012 + 0.0008 * size, 5),
        table_learning_rate=round(0.004 + 0.004 * size, 5),
        # Over many epochs an id's own vector learns its later rows too, and the model then trusts it over its rate.
        table_decay=3.0 if has_rates and size < 1 else 1.1,
        cooldown=0.3,
        averaging=0.25,
    )
    # A label's own rates do more for it than a tower, which would then only cost time.
    architecture = Architecture(dropout=round(0.15 * (1 - size), 3), batch_norm=True, towers=not has_rates)
    return Plan(architecture, recipe)


def _for_clicks_alone(clicks: int) -> Plan:
    """All that such a model knows is in the ids' vectors, so they learn faster and shrink less."""
    recipe = Recipe(
        batch_size=int(np.clip(2 ** round(math.log2(clicks / STEPS_PER_EPOCH_OF_CLICKS)), 64, 2048)),
        max_epochs=int(np.clip(math.ceil(8_000_000 / clicks), 2, 30)),
        patience=3.0,
        learning_rate=0.002,
        table_learning_rate=0.03,
        table_decay=0.3,
    )
    return Plan(Architecture(dropout=0.4, batch_norm=True), recipe)


def _search_trials(job: Job, train: Train) -> int:
    if train.search_trials != "auto":
        return train.search_trials
    # Whoever caps the epochs wants a bounded run.
    if job.parent or train.max_epochs != "auto" or job.layout.table_rows > MOST_TABLE_ROWS_TO_SEARCH:
        return 1
    rows = len(job.train) * (1 + job.negatives.per_click if job.negatives else 1)
    for fewer_rows_than, trials in ((50_000, 8), (100_000, 5), (500_000, 3)):
        if rows < fewer_rows_than:
            return trials
    return 1


def _hardware(train: Train) -> dict[str, str]:
    has_cuda = torch.cuda.is_available()
    if train.device == "cuda" and not has_cuda:
        raise UsageError(
            "train.device is cuda, but torch finds no CUDA device here. Set it to auto or cpu, "
            "or install a CUDA build of torch."
        )
    on_cuda = has_cuda and train.device != "cpu"
    precision = train.precision
    if precision == "auto":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False) if on_cuda else CPU_HAS_BFLOAT16
        precision = "bfloat16" if has_bfloat16 else "float32"
    return {"device": "cuda" if on_cuda else "cpu", "precision": precision}


def first_plan(job: Job, model: Model, train: Train) -> Plan:
    """The user's values, over the parent's, over the rules."""
    if job.parent:
        plan = Plan(job.parent.architecture, replace(job.parent.recipe, max_epochs=1))
    elif job.negatives:
        plan = _for_clicks_alone(len(job.train))
    else:
        plan = _by_rules(len(job.train), job.has_rates)
    settings = model.model_dump() | train.model_dump() | {"hidden": tuple(model.hidden)}
    given = {key: settings[key] for key in plan.values() if settings[key] != "auto"}
    plan = plan.changed(**given | _hardware(train))
    return replace(plan, search_trials=_search_trials(job, train))
