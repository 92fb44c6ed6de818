"""Champion and challenger, day after day."""

import json
import logging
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
from ctrflow.report.page import write_report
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


def reason(project):
    return report(project, "promotion")["events"][-1]["reasons"][0]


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
    assert champion(project) == 1 and "AUC" in reason(project)
    write_report(project, STAGES, None)
    shell(project.root, "ctrflow", "promote", "2", "--reason", "simpler")
    old, new = json.loads(shell(project.root, "ctrflow", "models", "--json"))
    assert (old["champion"], new["champion"], new["events"][-1]["reasons"]) == (False, True, ["simpler"])
    assert new["auc"] < old["auc"] and "2 (champion)" in shell(project.root, "ctrflow", "models")
    assert "<h1>Version 2 is the champion</h1>" in (page := project.reports / "index.html").read_text()
    shell(project.root, "ctrflow", "rollback")
    assert "but version 1 is the champion</h1>" in page.read_text() and "Test figures" in page.read_text()
    assert report(project, "promotion")["champion"] == 1 and "version 1" in report(project, "summary")["verdict"]


def test_a_decision_stands_until_the_rules_change_and_a_winner_can_wait_for_a_person(project):
    change(project, {"train.seed": 1, "promote.auc_margin": 0, "promote.logloss_margin": 0, "train.max_epochs": 1})
    change(project, {"gate.max_normalized_entropy": 2})
    run_stages(run_stages(project, first="train"), first="promote")
    change(project, {f"promote.{name}_margin": 0.9 for name in ("auc", "logloss", "calibration")})
    change(project, {"promote.wait_for_approval": True})
    assert "waits for `ctrflow promote 2`" in shell(project.root, "ctrflow", "stage", "promote")
    assert champion(project) == 1
    change(project, {"promote.wait_for_approval": False})
    events = report(run_stages(project, first="promote"), "promotion")["events"]
    assert [event["outcome"] for event in events] == ["held", "waiting for approval", "promoted"]
    assert champion(project) == 2


def test_a_rolled_back_change_of_settings_is_held_until_it_is_undone(project):
    change(project, {"model.embedding_dim": 6})
    Registry(run_stages(project, first="train").registry).rollback("")
    add_day(project, 4)
    assert champion(run_stages(project)) == 1 and "model.embedding_dim" in reason(project)
    change(project, {"model.embedding_dim": 10})
    assert champion(run_stages(project, first="train")) == 4


def test_held_days_count_each_row_once_and_then_fail_the_run(project):
    change(project, {"promote.wait_for_approval": True, "promote.max_held_days": 2, "split.test_days": 1.5})
    add_day(project, 4)
    first = report(run_stages(project), "promotion")["events"][0]["evidence"]
    add_day(project, 5)
    run_stages(project, "export")
    assert "Version 1 has gone stale" in shell(project.root, "ctrflow", "stage", "promote", code=4)
    (second,) = report(project, "promotion")["events"]
    assert first["rows"] > 7000 and second["comparison"]["champion_metrics"]["rows"] > 7000
    assert second["evidence"]["rows"] == pytest.approx(5000, abs=5)
    Registry(project.registry).promote(1, "still fine")
    assert champion(run_stages(project, first="promote")) == 1


def test_a_champion_of_another_label_decides_nothing(project):
    change(project, {"data.positive": 0, "validate.stop_on_broken_feed": False})
    assert champion(run_stages(project)) == 1 and "another label" in reason(project)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data.positive": 0}, "data.positive"),
        ({"data.label": "converted"}, "data.label"),
        ({"data.weight": "w"}, "data.weight"),
        ({"data.negatives_kept": 0.5}, "data.negatives_kept"),
        ({"encode.keep_negatives": 0.5}, "encode.keep_negatives"),
        ({"features.site.kind": "ignore"}, "features.site"),
        ({}, "the order of the features"),
    ],
)
def test_a_warm_start_that_would_inherit_the_wrong_weights_starts_afresh(project, caplog, settings, cause):
    change(project, {"encode.warm_start": True})
    assert "id" in json.loads(run_stages(project, "prepare").pin.read_text())
    change(project, settings)
    if not settings:
        lines = project.params.read_text().splitlines()
        site, device = (
            next(i for i, line in enumerate(lines) if f" {name}: {{" in line) for name in ("site", "device")
        )
        lines[site], lines[device] = lines[device], lines[site]
        project.params.write_text("\n".join(lines))
    with caplog.at_level(logging.INFO, "ctrflow"):
        assert "id" not in json.loads(run_stages(project, "prepare").pin.read_text())
    assert f"starts afresh, because it differs from the champion in {cause}." in caplog.text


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


def test_two_machines_that_gave_out_the_same_number_keep_both_versions(project, tmp_path):
    other = Project(shutil.copytree(project.root, tmp_path / "other"))
    for seed, machine in enumerate((other, project), 1):
        change(machine, {"train.seed": seed})
        run_stages(machine, first="train")
    rows = clicks(50)
    ours = ctrflow.load(project.root).score(rows)
    shutil.copyfile(other.root / "models/registry.json", project.root / "models/registry.json")
    np.testing.assert_array_equal(ctrflow.load(project.root).score(rows), ours)
    assert champion(run_stages(project, first="promote")) == 3
    shutil.copytree(other.registry / "v0002", project.registry / "v0002")
    assert Registry(project.registry).rollback("") == 2
    np.testing.assert_array_equal(*(ctrflow.load(machine.root).score(rows) for machine in (project, other)))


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
        (lambda rows: rows.with_columns(pl.col("click").shuffle(0)), RejectedError, "average rate of clicks"),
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
