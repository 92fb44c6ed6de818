"""Champion and challenger, day after day."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.errors import DataError, RejectedError, UsageError
from ctrflow.features.encoder import Encoder
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.store import Registry
from tests.helpers import change, clicks, make_project, report, run_stages, shell, write

DAILY = {
    "split.train_days": 3,
    "split.test_days": 1,
    "promote.auc_margin": 0.03,
    "promote.logloss_margin": 0.05,
    "promote.calibration_margin": 0.2,
}


def add_day(project, day, alter=lambda rows: rows):
    return write(alter(clicks(5000, day)), project.root / f"data/log/day{day}.csv")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("daily"), clicks(5000), DAILY)
    for day in (1, 2, 3):
        add_day(project, day)
    return run_stages(project)


@pytest.fixture
def project(template, tmp_path):
    return Project(shutil.copytree(template.root, tmp_path / "project"))


def champion(project):
    return Registry(project.registry).champion


def test_a_new_day_moves_the_window_and_parses_only_itself(project):
    before = {path: path.stat().st_mtime_ns for path in project.parsed.glob("*/*.parquet")}
    add_day(project, 4)
    run_stages(project)
    kept = [path for path in before if path.exists()]
    assert len(kept) == 3 and all(path.stat().st_mtime_ns == before[path] for path in kept)
    rows = report(project, "encode")["rows"]
    assert (rows["test"], sum(rows.values()), champion(project)) == (5000, 20_000, 2)
    assert report(project, "promotion")["events"][0]["comparison"]["champion_metrics"]["rows"] == 5000


def test_a_loser_is_recorded_and_an_override_too(project):
    change(project, {"features.position.kind": "ignore", "gate.max_normalized_entropy": 2, "promote.auc_margin": 0.002})
    run_stages(project)
    assert champion(project) == 1 and "AUC" in report(project, "promotion")["events"][0]["reasons"][0]
    shell(project.root, "ctrflow", "promote", "2", "--reason", "simpler")
    old, new = json.loads(shell(project.root, "ctrflow", "models", "--json"))
    assert (old["champion"], new["champion"], new["events"][-1]["reasons"]) == (False, True, ["simpler"])
    assert new["auc"] < old["auc"] and "2 (champion)" in shell(project.root, "ctrflow", "models")


def test_no_run_undoes_a_rollback(project):
    add_day(project, 4)
    run_stages(project)
    assert "Version 1" in shell(project.root, "ctrflow", "rollback")
    run_stages(project, first="promote")
    change(project, {"export.precision": "float32"})
    run_stages(project, first="export")
    assert champion(project) == 1
    with pytest.raises(UsageError, match="no earlier champion"):
        Registry(project.registry).rollback("")


def test_an_older_window_is_not_promoted(project):
    (project.root / "data/log/day3.csv").unlink()
    assert "ends before" in report(run_stages(project), "promotion")["events"][0]["reasons"][0]


def test_the_comparison_leaves_out_rows_that_the_champion_trained_on(tmp_path):
    project = run_stages(make_project(tmp_path, clicks(20_000), {"split.method": "random"}))
    change(project, {"split.seed": 1, "features.position.kind": "numeric", "features.browser.kind": "ignore"})
    comparison = report(run_stages(project), "promotion")["events"][0]["comparison"]
    assert 150 < comparison["champion_metrics"]["rows"] < 250


@pytest.mark.parametrize(
    ("alter", "error", "message"),
    [
        (lambda rows: rows.with_columns(site=None), DataError, "day4.csv: column 'site' is 100% missing"),
        (lambda rows: rows.with_columns(pl.col("site") + "x"), DataError, "column 'site' was well known"),
        (lambda rows: rows.with_columns(click=0), DataError, "click rate of 0.00%"),
        (lambda rows: rows.head(300), DataError, "it has 300 rows"),
        (lambda rows: rows.with_columns(pl.col("click").shuffle(0)), RejectedError, "average click rate"),
    ],
)
def test_a_broken_day_harms_nothing_and_mending_it_is_enough(project, alter, error, message):
    add_day(project, 4, alter)
    with pytest.raises(error, match=message):
        run_stages(project)
    assert champion(project) == 1
    add_day(project, 4)
    assert champion(run_stages(project)) == 2


def test_writes_that_fail_in_any_stage_harm_nothing(project):
    """The system refuses to let a file grow, as it does on a full disk."""
    rows, limits = clicks(50), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = ctrflow.load(project.root).score(rows)
    add_day(project, 4)
    for stage in STAGES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 if stage in ("prepare", "gate") else 2000, limits[1]))
        try:
            with pytest.raises((OSError, pl.exceptions.ComputeError), match=r"File too large|requested and"):
                run_stages(project, stage, stage)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        np.testing.assert_array_equal(ctrflow.load(project.root).score(rows), before)
        run_stages(project, stage, stage)
    assert champion(project) == 2 and not list(project.root.rglob("*.partial"))


def test_ordinary_drift_is_reported(project):
    add_day(project, 4, lambda rows: rows.with_columns(pl.col("latency_ms") * 2))
    assert "'latency_ms' have shifted" in report(run_stages(project, "validate"), "validation")["drift"][0]


def test_a_warm_start_keeps_what_was_learnt_and_its_pin_moves_only_with_the_data(project):
    change(project, {"encode.warm_start": True})
    add_day(project, 4)
    run_stages(project)
    old, new = (Encoder.load(Registry(project.registry).path(version) / "bundle") for version in (1, 2))
    known = old.vocabulary("user")
    assert new.vocabulary("user").head(len(known)).equals(known) and len(new.vocabulary("user")) > len(known)
    assert new.features[0].edges == old.features[0].edges
    assert report(project, "train")["warm_start"] and report(project, "encode")["rows"]["train"] == pytest.approx(
        5000, abs=5
    )
    pin = project.pin.read_text()
    assert champion(project) == 2 and run_stages(project, "prepare").pin.read_text() == pin
    add_day(project, 5)
    assert run_stages(project, "prepare").pin.read_text() != pin


def test_pruning_spares_the_champion_and_its_predecessor_and_scoring_sees_whole_models(project):
    for seed in range(1, 5):
        change(project, {"train.seed": seed, "promote.keep": 9})
        run_stages(project, first="train")
    registry, rows = Registry(project.registry), clicks(50)
    wanted = [ctrflow.load(registry.path(version) / "bundle").score(rows) for version in (1, 2)]
    registry.promote(1, "")
    with ThreadPoolExecutor(1) as pool:
        flipping = pool.submit(lambda: [registry.promote(1 + i % 2, "") for i in range(100)])
        seen = [ctrflow.load(project.root).score(rows) for _ in range(20)]
        flipping.result()
    assert all(any(np.array_equal(scores, whole) for whole in wanted) for scores in seen)
    registry.prune(2, None)
    assert sorted(path.name for path in project.registry.glob("v*")) == ["v0001", "v0002", "v0004", "v0005"]
