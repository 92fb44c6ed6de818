"""`ctrflow evaluate`, against scikit-learn and the pipeline's own figures."""

import json

import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import ctrflow
from ctrflow.daily.evaluate import evaluate
from ctrflow.errors import DataError
from tests.daily.conftest import day
from tests.helpers import clicks, make_project, report, run_stages, shell, write


def test_a_version_or_a_bundle_is_measured_as_it_is_served(template, tmp_path):
    files = [write(day(8), tmp_path / "8.csv"), write(day(9), tmp_path / "9.parquet")]
    rows = pl.concat([day(8), day(9)])
    scorer = ctrflow.load(template.root)
    scores = scorer.score(rows)
    found = json.loads(shell(template.root, "ctrflow", "evaluate", *files, "--model", "1", "--json"))
    assert found["auc"] == pytest.approx(roc_auc_score(rows["click"], scores))
    assert found["logloss"] == pytest.approx(log_loss(rows["click"], scores), rel=1e-5)
    assert found.keys() >= report(template, "metrics").keys()
    assert (found["version"], found["refitted"], found["known_rows"]) == (1, True, 0)

    scorer.bundle.copy_to(tmp_path / "bundle")
    output = shell(tmp_path, "ctrflow", "evaluate", write(day(7), tmp_path / "7.csv"), "--model", "bundle")
    assert "logloss" in output and "3,000 of these rows are from the model's own training data" in output


def test_rows_with_no_label_are_refused(template, tmp_path):
    scorer = ctrflow.load(template.root)
    with pytest.raises(DataError, match=r"a\.csv: no column 'click'"):
        evaluate(scorer, [write(day(8).drop("click"), tmp_path / "a.csv")])
    with pytest.raises(DataError, match=r"b\.csv, line 2.*click"):
        evaluate(scorer, [write(day(8).with_columns(click=None), tmp_path / "b.csv")])


def test_the_test_file_gives_the_figures_of_the_run(tmp_path):
    """With a spelt label, weights, dropped non-clicks and a position."""
    settings = {"data.label": "y", "data.positive": "hit", "data.weight": "w", "data.negatives_kept": 0.5}
    settings |= {"features.position.kind": "position", "export.precision": "float32", "gate.max_calibration_error": 9}
    settings |= {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}
    settings |= {"data.max_bad_rows": 0.01}
    for seed, name in enumerate(("path", "valid", "test")):
        rows = clicks(3000, seed=seed).drop("time").rename({"click": "y"})
        rows = rows.with_columns(pl.col("y").replace_strict({0: "miss", 1: "hit"}), w=1 + pl.int_range(pl.len()) % 3)
        settings[f"data.{name}"] = str(write(rows, tmp_path / f"{name}.csv"))
    project = run_stages(make_project(tmp_path / "project", None, settings))
    scorer = ctrflow.load(project.root)
    found = evaluate(scorer, [tmp_path / "test.csv"])
    assert found.figures | {"simulated": False} == pytest.approx(report(project, "metrics"), abs=1e-5)
    assert "auc_without_position" in found.figures and not found.known_rows
    assert evaluate(scorer, [tmp_path / "path.csv"]).known_rows == 3000

    def with_bad_weights(count):
        damaged = rows.with_columns(w=pl.when(pl.int_range(pl.len()) >= count).then("w"))
        return [write(damaged, tmp_path / "damaged.csv")]

    assert evaluate(scorer, with_bad_weights(30)).figures["rows"] == 2970
    with pytest.raises(DataError, match="31 of 3,000 rows are bad"):
        evaluate(scorer, with_bad_weights(31))
