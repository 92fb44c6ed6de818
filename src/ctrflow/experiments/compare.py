"""The DeepFM paper's tables, on the project's own data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import t as student

from ctrflow.config.loading import changed
from ctrflow.config.project import Project
from ctrflow.evaluation.intervals import Estimate, auc_estimate, logloss_estimate, thinning
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.files import write_json
from ctrflow.layout import Examples
from ctrflow.orchestration.pipeline import bring_up_to
from ctrflow.report.plots import comparison_plot, save
from ctrflow.stages.train import load_job
from ctrflow.training.planning import best_of, follow, search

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
    paired, by_seed = (
        runs.mean(metric) - reference.mean(metric),
        np.subtract(runs.seeds[metric], reference.seeds[metric]),
    )
    seeds = len(by_seed)
    between_seeds = student.ppf(0.975, seeds - 1) * by_seed.std(ddof=1) / np.sqrt(seeds) if seeds > 1 else 0
    margin = float(np.hypot(paired.summary()["high"] - paired.value, between_seeds))
    return {"value": paired.value, "low": paired.value - margin, "high": paired.value + margin}


def compare(
    project: Project, names: Sequence[str], seeds: int, say: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    variants = {name: changed(project.settings, {("model", "name"): name}) for name in (*names, "lr", REFERENCE)}
    bring_up_to(project, "encode")
    job, test = load_job(project, warm=False), Examples.map(project.encoded / "test")
    test, results = test[thinning(len(test))], {name: Runs() for name in variants}
    for name, settings in variants.items():
        # Each model gets the same search, once; its other seeds reuse what that chose. Nothing is distilled.
        outcome, runs = best_of(search(job, settings.model, settings.train, lambda run: None)), results[name]
        for seed in range(seeds):
            outcome = follow(job, outcome.plan | {"seed": settings.train.seed + seed}) if seed else outcome
            scores = sigmoid(outcome.model.logits(test))
            for metric, estimator in _ESTIMATORS.items():
                estimate = estimator(test.labels, scores, test.weights)
                runs.seeds[metric].append(estimate.value)
                runs.influence[metric] += estimate.influence
            runs.seconds.append(outcome.record.seconds)
        say(f"{name}: AUC {runs.mean('auc').value:.4f}")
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
