"""Machines and repositories as companies have them. Each works, or fails at once with its cure."""

import os
import shutil
import stat

import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.export.standalone import write_standalone
from ctrflow.machine import give_numba_a_cache
from ctrflow.onboarding.scaffold import write_project
from ctrflow.orchestration.pipeline import reproduce, stage_order
from ctrflow.pipeline.runner import STAGES, run_stage
from tests.helpers import change, clicks, make_project, shell


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_bundle_whose_files_are_links_into_a_cache_scores_and_exports(scorer, tmp_path, link):
    scorer.bundle.copy_to(tmp_path / "bundle")
    for number, path in enumerate((tmp_path / "bundle").iterdir()):
        (tmp_path / str(number)).mkdir()
        link(path.rename(tmp_path / f"{number}/object"), path)
    linked = ctrflow.load(tmp_path / "bundle")
    assert (linked.score(clicks(50)) == scorer.score(clicks(50))).all()
    write_standalone(linked.bundle, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size > (tmp_path / "bundle/vectors.bin").stat().st_size


def started(root):
    settings = make_project(root).settings
    (root / "params.yaml").unlink()
    write_project(root, settings, {})
    return Project(root)


def test_a_project_in_a_larger_repository_runs_for_a_service_account_from_a_subfolder(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "ctrflow")
    shell(tmp_path, "git", "init", "--quiet")
    (tmp_path / ".gitignore").write_text("/scratch\n")
    assert (started(tmp_path / "scratch/ads").root / ".git").exists() and "ignores this folder" in caplog.text
    project = started(tmp_path / "ml/ads")
    assert not (project.root / ".git").exists() and f"part of the Git repository at {tmp_path}" in caplog.text
    assert "ml/ads/params.yaml" in shell(tmp_path, "git", "ls-files")

    (project.root / "other.bin.dvc").write_text(f"outs:\n- {{md5: {'a' * 32}, hash: md5, path: other.bin}}\n")
    monkeypatch.chdir(project.root / "flows")
    assert stage_order(project) == list(STAGES)
    monkeypatch.setenv("SHELL", shutil.which("false"))
    change(project, {"simulator.rows": 100})
    assert reproduce(project, "prepare") and project.inputs.exists()


@pytest.mark.parametrize(("folder", "cure"), [("clone", "Run `dvc pull`"), (".dvc/tmp/exps/tmp1", "under data/")])
def test_data_that_a_copy_of_the_project_lacks_is_explained(tmp_path, folder, cure):
    project = make_project(tmp_path / folder, clicks(500))
    shutil.rmtree(project.data / "log")
    if folder == "clone":
        (project.data / "log.dvc").touch()
    with pytest.raises(ctrflow.CtrflowError, match=cure):
        run_stage(project, "prepare")


def test_with_nowhere_else_to_write_numba_gets_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def chosen(package):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "no/home")})
        give_numba_a_cache(package)
        return os.environ.get("NUMBA_CACHE_DIR")

    assert chosen(tmp_path) is None
    usual = chosen(tmp_path / "unwritable")
    assert chosen(tmp_path / "unwritable") == usual and stat.S_IMODE(os.stat(usual).st_mode) == 0o700
    os.chmod(usual, 0o777)
    assert chosen(tmp_path / "unwritable") != usual
