"""One project's life under the real DVC, step by step."""

import re
import shutil
import subprocess

import polars as pl
import pytest

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError
from ctrflow.files import write_json
from ctrflow.pipeline.versioning import track_raw_data
from ctrflow.registry.pruning import prune_dvc_cache
from ctrflow.registry.store import Registry
from tests.helpers import QUICK_OPTIONS, change, clicks, environment, report, shell, write

NAMES = {"site": "site.id ${x}", "device": 'it\'s {a} "b" $HOME'}
LOG = "data/raw/my $log {1}'s.csv"


def stages_run(output):
    return set(re.findall(r"Running stage '(\w+)'", output)) - {"prepare", "promote"}


def commit(root):
    shell(root, "git", "add", "--all")
    shell(root, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Run")


def scores(root):
    return shell(root, "ctrflow", "score", LOG, "-o", "-")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("dvc") / "a b's $c"
    shell(
        root.parent, "ctrflow", "init", root, "--data", write(clicks().rename(NAMES), root / LOG).parent, *QUICK_OPTIONS
    )
    shell(root, "dvc", "remote", "add", "--default", "store", root.parent / "remote")
    runs = [subprocess.Popen(["dvc", "repro"], cwd=root, env=environment()) for _ in range(2)]
    # DVC may turn either of two runs away.
    if all([run.wait() for run in runs]):  # noqa: C419
        shell(root, "dvc", "repro")
    commit(root)
    return Project(root)


def test_two_runs_at_once_left_one_champion_and_a_third_does_nothing(project):
    assert [record["version"] for record in Registry(project.registry).records] == [1]
    assert stages_run(shell(project.root, "dvc", "repro")) == set()
    assert not shell(project.root, "git", "status", "--porcelain")


def test_a_clone_pulls_trains_nothing_and_scores_identically(project, tmp_path):
    shell(project.root, "dvc", "push")
    shell(tmp_path, "git", "clone", "-q", project.root, "clone")
    shell(tmp_path / "clone", "dvc", "pull")
    assert "train" not in stages_run(shell(tmp_path / "clone", "dvc", "repro"))
    assert scores(tmp_path / "clone") == scores(project.root)


def test_a_rejection_retrains_and_exports_nothing(project):
    change(project, {"gate.min_auc": 0.99})
    output = shell(project.root, "dvc", "repro", code=255)
    assert stages_run(output) == {"gate"} and "below gate.min_auc" in output
    assert report(project, "gate")["passed"] is False and "rejected" in (project.reports / "index.html").read_text()
    assert "rejected" in shell(project.root, "dvc", "repro", "-s", "export", code=255)
    assert not project.candidate.exists() and len(Registry(project.registry).records) == 1
    shell(project.root, "git", "checkout", ".")
    shell(project.root, "dvc", "checkout")


def test_an_experiment_leaves_the_registry_and_new_files_alone(project):
    (dropped := project.data / "raw/_dropped.csv").write_text("not yet in DVC")
    assert stages_run(shell(project.root, "dvc", "exp", "run", "-S", "train.seed=1")) == {
        "train",
        "evaluate",
        "gate",
        "export",
    }
    assert len(Registry(project.registry).records) == 1 and dropped.exists()
    assert "auc" in shell(project.root, "dvc", "metrics", "diff")
    assert "index.html" in shell(project.root, "dvc", "plots", "show")


def test_data_that_git_versions_is_left_to_it_but_a_failure_to_version_stops_the_run(project, tmp_path):
    copy = Project(shutil.copytree(project.root, tmp_path / "copy"))
    write(clicks(10), copy.data / "in-git.csv")
    commit(copy.root)
    change(copy, {"data.path": "data/in-git.csv"})
    track_raw_data(Project(copy.root), 1)
    change(copy, {"data.path": str(write(clicks(10), copy.data / "new.csv").relative_to(copy.root))})
    (copy.data / "new.csv.dvc").write_text("{")
    with pytest.raises(CtrflowError, match=r"could not take a version of data/new\.csv"):
        track_raw_data(Project(copy.root), 2)


def test_an_older_commit_restores_its_own_data_even_after_pruning(project):
    original = (project.root / LOG).read_bytes()
    write(pl.read_csv(original).head(5000), project.root / LOG)
    shell(project.root, "dvc", "repro", "prepare")
    commit(project.root)
    stale = project.root / ".dvc/cache/files/md5/00" / ("0" * 30)
    write_json(stale, "weights of an old run")
    write_json(project.state / "derived.json", [["0" * 32], ["1" * 32], ["2" * 32]])
    prune_dvc_cache(project, 2)
    shell(project.root, "git", "checkout", "-q", "HEAD~1")
    shell(project.root, "dvc", "checkout", LOG)
    assert (project.root / LOG).read_bytes() == original and not stale.exists()
