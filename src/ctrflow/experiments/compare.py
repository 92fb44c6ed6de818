"""Train several models alike, and set each beside DeepFM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import t as student

from ctrflow.config.loading import changed
from ctrflow.config.project import Project
from ctrflow.config.settings import Settings
from ctrflow.evaluation.intervals import Estimate, auc_estimate, logloss_estimate, thinning
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.files import write_json
from ctrflow.layout import Examples
from ctrflow.orchestration.pipeline import bring_up_to
from ctrflow.report.plots import comparison_plot, save
from ctrflow.stages.train import load_job
from ctrflow.training.architecture import find_models_in, model_class
from ctrflow.training.loop import Job
from ctrflow.training.search import best_of, run_trial, search

REFERENCE = "deepfm"
_ESTIMATORS = {"auc": auc_estimate, "logloss": logloss_estimate}


@dataclass
class Runs:
    """One model's runs: each seed's figure, and the rows' mean influence on it."""

    seeds: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in _ESTIMATORS})
    influence: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(_ESTIMATORS, 0.0))
    seconds: list[float] = field(default_factory=list)

    def mean(self, metric: str) -> Estimate:
        return Estimate(float(np.mean(self.seeds[metric])), self.influence[metric] / len(self.seconds))


def _difference(runs: Runs, reference: Runs, metric: str) -> dict[str, float]:
    """The 95% interval counts both the draw of test rows and the seeds."""
    paired = runs.mean(metric) - reference.mean(metric)
    by_seed = np.subtract(runs.seeds[metric], reference.seeds[metric])
    seeds = len(by_seed)
    between_seeds = student.ppf(0.975, seeds - 1) * by_seed.std(ddof=1) / np.sqrt(seeds) if seeds > 1 else 0
    margin = float(np.hypot(paired.summary()["high"] - paired.value, between_seeds))
    return {"value": paired.value, "low": paired.value - margin, "high": paired.value + margin}


def _with_model(settings: Settings, name: str) -> Settings:
    """`model.options` belongs to the project's own model, so the others take their defaults."""
    options = settings.model.options if name == settings.model.name else {}
    return changed(settings, {("model", "name"): name, ("model", "options"): options, ("train", "distill"): False})


def _runs(job: Job, test: Examples, settings: Settings, seeds: int) -> Runs:
    """A model gets the search once, and its other seeds reuse what that chose."""
    runs = Runs()
    trial = best_of(search(job, settings.model, settings.train, lambda trial: None))
    for seed in range(seeds):
        if seed > 0:
            trial = run_trial(job, trial.plan.changed(seed=settings.train.seed + seed))
        scores = sigmoid(trial.model.logits(test))
        for metric, estimator in _ESTIMATORS.items():
            estimate = estimator(test.clicks, scores, test.weights)
            runs.seeds[metric].append(estimate.value)
            runs.influence[metric] += estimate.influence
        runs.seconds.append(trial.state.seconds)
    return runs


def compare(
    project: Project, names: Sequence[str], seeds: int, say: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    variants = {name: _with_model(project.settings, name) for name in (*names, "lr", REFERENCE)}
    find_models_in(project.source)
    for name in variants:
        model_class(name)  # A wrong name stops the command before anything is trained.
    bring_up_to(project, "encode")
    job = load_job(project, warm=False)
    test = Examples.map(project.encoded / "test")
    test = test[thinning(len(test))]
    results = {}
    for name, settings in variants.items():
        results[name] = _runs(job, test, settings, seeds)
        say(f"{name}: AUC {results[name].mean('auc').value:.4f}")
    table = {
        name: {
            **{metric: runs.mean(metric).value for metric in _ESTIMATORS},
            "seconds": float(np.mean(runs.seconds)),
            "time_over_lr": float(np.mean(runs.seconds) / np.mean(results["lr"].seconds)),
            **{f"{metric}_difference": _difference(runs, results[REFERENCE], metric) for metric in _ESTIMATORS},
            "by_seed": runs.seeds,
        }
        for name, runs in results.items()
    }
    write_json(project.report("compare"), table)
    save(comparison_plot(table), project.reports / "compare.png")
    return table
