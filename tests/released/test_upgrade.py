"""`ctrflow upgrade`, towards templates that have changed more than today's."""

import shutil

import pytest

from ctrflow.config.loading import parse_yaml
from ctrflow.config.project import Project
from ctrflow.config.templates import TEMPLATES
from ctrflow.errors import UsageError
from ctrflow.onboarding.upgrade import RELEASED, upgrade
from tests.helpers import ROOT, shell

FILES = (*TEMPLATES, ".gitignore")
PARAMS = "# Mine.\nfeatures:\n  ad: {kind: categorical}\npromote:\n  keep: 9   # Disk is cheap.\ngate: {min_auc: 0.6}\n"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(project):
    return {name: (project.root / name).read_text() for name in (*FILES, "params.yaml")}


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "flows").mkdir(parents=True)
    for name in FILES:
        shutil.copyfile(RELEASED / f"c32e4a6/{(root / name).name.lstrip('.')}.txt", root / name)
    (root / "params.yaml").write_text(PARAMS)
    return Project(root)


@pytest.fixture
def newer(tmp_path):
    root = tmp_path / "newer"
    (root / "flows").mkdir(parents=True)
    for name in FILES:
        shutil.copyfile(ROOT / name, root / name)
    edit(root / "dvc.yaml", "      - build/weights\n", "      - build/weights\n      - build/new\n")
    edit(root / "flows/retrain.py", "            publish(project)", "            publish(project, 2)")
    edit(root / ".gitignore", "/scores\n", "/scores\n/new\n")
    return root


def test_the_users_edits_and_the_releases_both_survive_and_a_second_run_changes_nothing(project, newer):
    shell(project.root, "git", "init", "--quiet")
    shutil.copytree(ROOT / ".dvc", project.root / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp"))
    # This lays dvc.yaml out anew.
    shell(project.root, "dvc", "stage", "add", "--name", "notify", "--deps", "models/candidate", "echo done")
    edit(project.root / "flows/retrain.py", "from pathlib", "# Mine.\nfrom pathlib")
    edit(project.root / ".gitignore", "/scores\n", "/scores\n/mine\n")
    (project.root / "prefect.yaml").unlink()
    upgrade(project, newer)
    assert not (project.root / "prefect.yaml").exists()
    (project.root / "prefect.yaml").write_text((newer / "prefect.yaml").read_text())
    after = contents(project)
    stages = parse_yaml(after["dvc.yaml"], "dvc.yaml")["stages"]
    assert stages["notify"]["cmd"] == "echo done" and "build/new" in stages["train"]["outs"]
    assert "# Mine." in after["flows/retrain.py"] and "publish(project, 2)" in after["flows/retrain.py"]
    assert {"/mine", "/new"} <= set(after[".gitignore"].split())
    params = parse_yaml(after["params.yaml"], "params.yaml")
    assert params["promote"]["keep"] == 9 and params["promote"]["wait_for_approval"] is False and "split" in params
    assert "# Mine." in after["params.yaml"] and "# Disk is cheap." in after["params.yaml"]
    upgrade(project, newer)
    assert contents(project) == after


def test_a_conflict_loses_nothing_and_says_what_to_do(project, newer):
    flow = project.root / "flows/retrain.py"
    edit(flow, "            publish(project)", "            tell_the_team()")
    mine = flow.read_text()
    for _ in range(2):
        with pytest.raises(UsageError, match=r"flows/retrain\.py\.upgrade has both"):
            upgrade(project, newer)
    both = flow.with_name("retrain.py.upgrade")
    assert flow.read_text() == mine and "tell_the_team" in both.read_text() and "project, 2" in both.read_text()
    assert "build/new" in project.pipeline.read_text()
    both.unlink()
    upgrade(project, newer)
    assert flow.read_text() == mine and not both.exists()
