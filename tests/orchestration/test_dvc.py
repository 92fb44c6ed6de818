"""One project's life under the real DVC, step by step."""

import hashlib
import json
import re
import shutil
import subprocess

import polars as pl
import pytest

import ctrflow
from ctrflow.config.loading import fields_of
from ctrflow.config.project import Project
from ctrflow.config.settings import Settings
from ctrflow.files import file_hash, write_json
from ctrflow.orchestration.pipeline import stage_order
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.store import Registry
from tests.helpers import CLICKS_OPTIONS, change, clicks, environment, report, run_stages, shell, write

NAMES = {"site": "site.id ${x}", "device": 'it\'s {a} "b" $HOME'}
LOG = "data/raw/my $log {1}'s.csv"


def stages_run(output):
    return set(re.findall(r"Running stage '(\w+)'", output)) - {"prepare", "promote"}


def git(root, *words):
    return shell(root, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words)


def commit(root):
    git(root, "add", "--all")
    git(root, "commit", "-qm", "Run")


def champion(root):
    return next(
        entry["version"] for entry in json.loads(shell(root, "ctrflow", "models", "--json")) if entry["champion"]
    )


def scores(root):
    return ctrflow.load(root).score(clicks(50).rename(NAMES)).tolist()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("dvc") / "a b's $c"
    shell(
        root.parent,
        "ctrflow",
        "init",
        root,
        "--data",
        write(clicks().rename(NAMES), root / LOG).parent,
        *CLICKS_OPTIONS,
    )
    shell(root, "dvc", "remote", "add", "--default", "store", root.parent / "remote")
    runs = [subprocess.Popen(["dvc", "repro"], cwd=root, env=environment()) for _ in range(2)]
    # DVC may turn either of two runs away.
    if all([run.wait() for run in runs]):  # noqa: C419
        shell(root, "dvc", "repro")
    commit(root)
    return Project(root)


@pytest.fixture
def copy(project, tmp_path):
    return Project(shutil.copytree(project.root, tmp_path / "copy"))


def retrain(project, seed):
    """What `dvc repro` would do for another seed, at a fraction of its cost."""
    change(project, {"train.seed": seed} | {f"promote.{key}_margin": 0.9 for key in ("auc", "logloss", "calibration")})
    run_stages(project, first="train")
    shell(project.root, "dvc", "commit", "--force", "dvc.yaml")


def test_two_runs_at_once_left_one_champion_and_a_third_does_nothing(project):
    assert [version.version for version in Registry(project.registry).versions] == [1]
    assert stages_run(shell(project.root, "dvc", "repro")) == set()
    assert not shell(project.root, "git", "status", "--porcelain")


# A change in each section, and the stages that read it. Later ones rerun if these write something new.
READERS = {
    "data": ({"data.max_bad_rows": 0.1}, {"validate", "encode"}),
    "simulator": ({"simulator.seed": 1}, set()),
    "features": ({"features.ad.hash_buckets": 99}, {"validate", "encode"}),
    "validate": ({"validate.min_rows": 5}, {"validate"}),
    "split": ({"split.valid": 0.2}, {"validate", "encode"}),
    "encode": ({"encode.min_count": 7}, {"encode"}),
    "past": ({"past.every_hours": 12}, {"encode"}),
    "model": ({"model.embedding_dim": 3}, {"train"}),
    "train": ({"train.seed": 5}, {"train"}),
    "gate": ({"gate.min_auc": 0.51}, {"gate", "export"}),
    "export": ({"export.precision": "float32"}, {"export"}),
    "promote": ({"promote.auc_margin": 0.1, "promote.wait_for_approval": True}, set()),
    "report": ({"report.user": "user"}, {"evaluate"}),
    "schedule": ({"schedule.quiet_seconds": 1}, set()),
    "engine": ({"engine": "ray"}, {"train"}),
    "ray": ({"ray.workers": 3}, {"train"}),
}


@pytest.mark.parametrize("section", fields_of(Settings))
def test_a_change_of_settings_reruns_the_stages_that_read_them(copy, section):
    settings, readers = READERS[section]
    change(copy, settings)
    assert json.loads(shell(copy.root, "dvc", "status", "--json")).keys() == {"prepare", "promote", *readers}


def test_a_rollback_travels_to_a_clone_and_no_checkout_takes_it_back(copy, tmp_path):
    first = scores(copy.root)
    retrain(copy, 1)
    git(copy.root, "commit", "-qam", "Version 2")
    assert scores(copy.root) != first
    shell(copy.root, "ctrflow", "rollback")
    git(copy.root, "stash")
    assert scores(copy.root) == first
    git(copy.root, "stash", "pop")
    git(copy.root, "commit", "-qam", "Roll back")
    shell(copy.root, "dvc", "push")
    git(tmp_path, "clone", "-q", copy.root, "clone")
    shutil.rmtree(copy.root)

    clone = tmp_path / "clone"
    assert "not pulled" in shell(clone, "ctrflow", "models")
    assert "dvc pull" in shell(clone, "ctrflow", "stage", "prepare", code=2)
    with pytest.raises(ctrflow.UsageError, match="dvc pull"):
        scores(clone)
    shell(clone, "dvc", "pull")
    assert scores(clone) == first
    output = shell(clone, "dvc", "repro")
    assert "train" not in stages_run(output) and "Version 2 is not live; version 1 is the champion" in output

    git(clone, "checkout", "-qf", "HEAD~1")
    assert champion(clone) == 1 and scores(clone) == first
    git(clone, "checkout", "-qf", "HEAD~1")
    shell(clone, "dvc", "checkout", "--allow-missing")
    assert (clone / "models/registry/v0002/bundle").is_dir()
    shutil.rmtree(clone / "models/registry/v0002")
    shell(clone, "ctrflow", "promote", "2")
    assert scores(clone) != first


def test_pruning_spares_all_that_git_names(copy):
    def objects_of(seed):
        (folder := copy.root / "models/live").mkdir(exist_ok=True)
        (folder / "weights").write_text(f"of run {seed}")
        shell(copy.root, "dvc", "add", "models/live")
        return hashlib.md5(f"of run {seed}".encode()).hexdigest()

    in_history = objects_of(1)
    commit(copy.root)
    unnamed = objects_of(2)
    uncommitted = objects_of(3)
    write_json(copy.state / "derived.json", [[in_history, unnamed, uncommitted], *([str(n) * 32] for n in range(5))])
    shell(copy.root, "ctrflow", "stage", "prepare")
    cache = copy.root / ".dvc/cache/files/md5"
    assert [(cache / md5[:2] / md5[2:]).exists() for md5 in (in_history, unnamed, uncommitted)] == [True, False, True]


def test_a_stage_that_writes_the_data_runs_first(copy):
    source = copy.root / "source.csv"
    change(copy, {"data.path": "joined/*.csv"})
    stage = "  join:\n    cmd: mkdir joined && cp source.csv joined/\n    deps: [source.csv]\n    outs: [joined]\n"
    copy.pipeline.write_text(copy.pipeline.read_text().replace("\nplots:", f"{stage}\nplots:"))
    for rows in (10, 20):
        write(clicks(rows), source)
        shell(copy.root, "dvc", "repro", "prepare")
        assert json.loads(copy.inputs.read_text())[0]["sha256"] == file_hash(source)
    assert stage_order(copy) == ["join", *STAGES]


def test_a_rejection_retrains_and_exports_nothing(project):
    change(project, {"gate.min_auc": 0.99})
    output = shell(project.root, "dvc", "repro", code=255)
    assert stages_run(output) == {"gate"} and "below gate.min_auc" in output
    assert report(project, "gate")["passed"] is False and "rejected" in (project.reports / "index.html").read_text()
    assert "rejected" in shell(project.root, "dvc", "repro", "-s", "export", code=255)
    assert not project.candidate.exists() and len(Registry(project.registry).versions) == 1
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
    assert len(Registry(project.registry).versions) == 1 and dropped.exists()
    assert "auc" in shell(project.root, "dvc", "metrics", "diff")
    assert "index.html" in shell(project.root, "dvc", "plots", "show")


def test_raw_data_is_versioned_whatever_else_its_folder_holds_or_the_run_stops(copy):
    def prepare(path, code=0):
        change(copy, {"data.path": path})
        return shell(copy.root, "ctrflow", "stage", "prepare", code=code)

    # A folder with a placeholder in Git, of which one file was read at first.
    (copy.data / "moved").mkdir()
    (copy.data / "moved/.gitkeep").touch()
    # A folder of which Git versions a part.
    write(clicks(10), copy.data / "mixed/in-git.csv")
    commit(copy.root)
    for name in ("moved/a.csv", "moved/b.csv", "mixed/new.csv"):
        write(clicks(10), copy.data / name)
    prepare("data/moved/a.csv")
    prepare("data/moved")
    prepare("data/mixed")
    git(copy.root, "add", "--all")
    assert set(git(copy.data, "ls-files", "moved*", "mixed*").split()) == {
        "moved.dvc",
        "mixed/.gitignore",
        "mixed/in-git.csv",
        "mixed/new.csv.dvc",
    }
    write(clicks(10), copy.data / "locked.csv")
    (copy.data / "locked.csv.dvc").write_text("{")
    assert "locked.csv.dvc" in prepare("data/locked.csv", code=2)


def test_an_older_commit_restores_its_own_data(project):
    original = (project.root / LOG).read_bytes()
    write(pl.read_csv(original).head(5000), project.root / LOG)
    shell(project.root, "dvc", "repro", "prepare")
    commit(project.root)
    shell(project.root, "git", "checkout", "-q", "HEAD~1")
    shell(project.root, "dvc", "checkout", LOG)
    assert (project.root / LOG).read_bytes() == original
