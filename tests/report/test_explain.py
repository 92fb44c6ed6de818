import tarfile

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.features.dataset import held_out_rows
from ctrflow.layout import Examples
from ctrflow.report.explain import contributions, importance, pair_strengths
from tests.features.test_rates import log_project
from tests.helpers import ROOT, run_stages


def test_a_bundle_of_the_last_release_is_explained(tmp_path):
    with tarfile.open(ROOT / "tests/released/c32e4a6.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    scorer = ctrflow.load(tmp_path / "models/registry/v0001/bundle")
    path = tmp_path / "expected/rows.csv"
    rows = next(scorer.reader.blocks(path, path.name))().rows
    fields = len(scorer.encoder.layout.fields)
    pairs = pair_strengths(scorer, rows)
    assert len(pairs) == fields * (fields - 1) // 2 and pairs[0]["strength"] > 0
    (explained,) = contributions(scorer, rows[:1], rows)
    stored = pl.read_csv(tmp_path / "expected/v1.csv")["probability"][0]
    logit = explained["base"] + sum(explained["contributions"].values())
    assert logit == pytest.approx(np.log(stored / (1 - stored)), abs=1e-3)


def test_of_many_fields_only_those_that_vary_most_are_paired_and_the_strongest_pair_stays(scorer, trained, monkeypatch):
    rows = next(held_out_rows(trained.encoded, "test"))
    every_pair = pair_strengths(scorer, rows)
    monkeypatch.setattr("ctrflow.report.explain.PAIR_FIELDS", 6)
    pairs = pair_strengths(scorer, rows)
    assert len(pairs) == 15 < len(every_pair) and pairs[0] == every_pair[0]
    assert all(pair in every_pair for pair in pairs)


def test_a_rate_has_an_importance_of_its_own(tmp_path):
    project = run_stages(log_project(tmp_path, range(6)), "export")
    scorer, test = ctrflow.load(project.candidate), Examples.map(project.encoded / "test")
    rows = pl.concat(held_out_rows(project.encoded, "test"))
    rises = {entry["column"]: entry["logloss_rise"] for entry in importance(scorer, rows, test.clicks, test.weights)}
    assert rises["user_rate"] > 0 and "user_history" in rises
