"""A project that an earlier release stored still opens, scores the same, trains on, and rolls back."""

import json
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.config.templates import TEMPLATES
from tests.helpers import ROOT, report, run_stages, shell, write
from tests.released.make_project import day_of_log

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def project(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    shell(tmp_path, "git", "init", "--quiet")
    return Project(tmp_path)


def assert_scores_as_stored(project, model, version):
    rows = pl.read_csv(project.root / "expected/rows.csv")
    expected = pl.read_csv(project.root / f"expected/v{version}.csv")["probability"]
    np.testing.assert_allclose(ctrflow.load(model).score(rows), expected, atol=1e-5)


def assert_trained_on_and_rolls_back(project):
    assert report(project, "train")["warm_start"]
    _, second, third = json.loads(shell(project.root, "ctrflow", "models", "--json"))
    assert third["champion"] and third["lineage"]["parent"] == second["id"]
    for version in (2, 1):
        shell(project.root, "ctrflow", "rollback")
        assert_scores_as_stored(project, project.root, version)


def test_it_scores_the_same(project):
    assert_scores_as_stored(project, project.root, 2)
    assert_scores_as_stored(project, project.registry / "v0001/bundle", 1)


def test_as_it_is_it_trains_on_and_rolls_back(project):
    write(day_of_log(5), project.data / "log/day5.csv")
    shell(project.root, "dvc", "repro")
    assert_trained_on_and_rolls_back(project)


def test_upgraded_it_has_todays_files_scores_the_same_trains_on_and_rolls_back(project):
    before = project.settings
    shell(project.root, "ctrflow", "upgrade")
    assert all((project.root / name).read_text() == (ROOT / name).read_text() for name in TEMPLATES)
    assert Project(project.root).settings.model_dump() == before.model_dump()
    assert {"models/registry.json", "models/registry.dvc"} <= set(shell(project.root, "git", "ls-files").split())
    assert_scores_as_stored(project, project.root, 2)
    write(day_of_log(5), project.data / "log/day5.csv")
    run_stages(project)
    assert_trained_on_and_rolls_back(project)
