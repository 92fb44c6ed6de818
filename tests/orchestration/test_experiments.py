import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import ctrflow
from ctrflow.config.project import Project
from ctrflow.files import file_hash
from tests.helpers import QUICK, QUICK_OPTIONS, change, clicks, report, run_stages, shell


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("experiments")
    shell(root, "ctrflow", "init", ".", "--set=simulator.rows=6000", *QUICK_OPTIONS)
    return Project(root)


def test_compare_writes_the_papers_table(project):
    assert "time over LR's" in shell(project.root, "ctrflow", "compare", "--models", "fm", "--seeds", "2")
    table = report(project, "compare")
    difference = table["fm"]["auc_difference"]
    assert list(table) == ["fm", "lr", "deepfm"] and table["lr"]["time_over_lr"] == 1
    assert difference["low"] < table["fm"]["auc"] - table["deepfm"]["auc"] < difference["high"]
    assert (project.reports / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_tune_resumes_writes_the_winner_and_sweeps(project, monkeypatch):
    from ctrflow.experiments import tune

    shell(project.root, "ctrflow", "tune", "--trials", "2", "--budget", "100")
    # The rows are encoded now, so the rest can spare itself DVC's start-up.
    monkeypatch.setattr(tune, "bring_up_to", lambda project, stage: None)
    monkeypatch.chdir(project.root)
    before = file_hash(project.params)
    assert tune.sweep(project, "activation", None, print).keys() == {("model", "activation")}
    assert len(report(project, "sweep")["points"]) == 2 and file_hash(project.params) == before
    from ctrflow.cli.experiments import tune as command

    command(["--trials", "2", "--write"], standalone_mode=False)
    assert report(project, "tune")["trials"] == 4 and "# Rows in a step." in project.params.read_text()
    assert Project(project.root).settings.train.table_decay == report(project, "tune")["best"]["table_decay"]


def test_tune_writes_nothing_that_does_worse_after_the_search_and_distillation(project, monkeypatch):
    from ctrflow.cli.experiments import tune as command
    from ctrflow.experiments import tune

    change(project, {"train.search_trials": 2, "train.max_epochs": 2})
    run_stages(project, "encode")
    monkeypatch.setattr(tune, "tune", lambda *arguments: {("train", "table_decay"): 1000.0})
    monkeypatch.chdir(project.root)
    before = file_hash(project.params)
    command(["--write"], standalone_mode=False)
    assert file_hash(project.params) == before


def test_the_estimator_trains_predicts_and_saves_a_bundle(tmp_path):
    rows, new = clicks(8000).to_pandas(), clicks(2000, seed=1).to_pandas()
    model = clone(ctrflow.CTRClassifier({"position": "numeric"}, QUICK)).fit(
        rows.drop(columns="click"), rows["click"].map({0: "no", 1: "yes"})
    )
    scores = model.predict_proba(new)[:, 1]
    assert roc_auc_score(new["click"], scores) > 0.6 and set(model.predict(new)) <= {"no", "yes"}
    model.save(tmp_path / "bundle")
    np.testing.assert_array_equal(ctrflow.load(tmp_path / "bundle").score(new), scores)
