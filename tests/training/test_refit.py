"""The last step: the model that ships also learns the newest rows."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.evaluation.metrics import measure
from ctrflow.layout import Examples
from ctrflow.stages.train import load_job
from ctrflow.training.refit import refit
from ctrflow.training.trained import REFITTED, Trained
from tests.helpers import change, make_project, report, run_stages

DAYS = 8


def day(number, rows=4000):
    """On the test day and after it, a quarter of the sites have turned lively."""
    rng = np.random.default_rng(number)
    site = rng.integers(20, size=rows)
    rate = np.where((site % 4 == 0) & (number >= DAYS - 1), 0.6, 0.05 + site / 40)
    seconds = (20_000 + number) * 86_400 + np.sort(rng.integers(86_400, size=rows))
    return pl.DataFrame({"time": seconds, "site": [f"s{i}" for i in site], "click": rng.random(rows) < rate})


def trained(root, settings=None):
    settings = {"split.test_days": 1, "gate.max_normalized_entropy": 2, "gate.max_calibration_error": 1} | (
        settings or {}
    )
    return run_stages(
        make_project(
            root, pl.concat(map(day, range(DAYS))), settings | {"features.time.kind": "ignore"} | {"data.time": "time"}
        )
    )


def next_day(project):
    rows = day(DAYS, 20_000)
    return measure(rows["click"].to_numpy(), ctrflow.load(project.root).score(rows), np.ones(len(rows)))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("refit"))


def test_the_next_day_is_predicted_better_and_the_figures_stay_those_of_the_judged_weights(project, tmp_path):
    plain = trained(tmp_path, {"train.refit": False})
    assert next_day(project)["logloss"] < next_day(plain)["logloss"] - 0.01
    assert report(project, "export")["refitted"] and not report(plain, "export")["refitted"]
    assert report(project, "export")["metrics"]["logloss"] == pytest.approx(report(plain, "metrics")["logloss"])


def test_a_refit_undoes_the_sampling_of_non_clicks(tmp_path):
    project = trained(tmp_path, {"encode.keep_negatives": 0.3, "train.calibrate": False})
    assert report(project, "export")["refitted"]
    assert next_day(project)["predicted_over_observed"] == pytest.approx(0.9, abs=0.12)


def test_a_challenger_on_the_same_rows_meets_the_champion_from_before_its_refit(tmp_path):
    project = trained(tmp_path)
    judged = report(project, "metrics")
    change(project, {"train.seed": 1})
    comparison = report(run_stages(project, first="train"), "promotion")["events"][0]["comparison"]
    assert comparison["champion_metrics"]["logloss"] == pytest.approx(judged["logloss"])
    assert comparison["challenger_metrics"]["logloss"] == pytest.approx(report(project, "metrics")["logloss"])


def test_a_refit_that_does_harm_does_not_ship(project, tmp_path):
    job = load_job(project)
    judged = Trained.load(project.weights / REFITTED, job.layout)
    reckless = replace(judged, recipe=replace(judged.recipe, learning_rate=30.0, table_learning_rate=100.0))
    model, outcome = refit(job, reckless, Examples.map(project.encoded / "test"), tmp_path)
    assert model is None and not outcome.accepted


def test_refit_moves_the_weights_and_keeps_batch_norms_statistics(project):
    layout = load_job(project).layout
    judged, refitted = (Trained.load(path, layout).network for path in (project.weights, project.weights / REFITTED))
    statistics = [name for name, _ in judged.named_buffers() if "running" in name]
    assert statistics and all(judged.get_buffer(name).equal(refitted.get_buffer(name)) for name in statistics)
    assert not judged.model.mlp[0].weight.equal(refitted.model.mlp[0].weight)
