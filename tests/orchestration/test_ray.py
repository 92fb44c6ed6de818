"""A real cluster of two nodes on loopback."""

import subprocess
import sys

import numpy as np
import polars as pl
import psutil
import pytest

import ctrflow
from benchmarks.cluster import two_nodes
from ctrflow.features.encoder import DESCRIPTION, VOCABULARY
from tests.features.content_log import ads, tiny_encoder
from tests.helpers import change, clicks, environment, make_project, report, run_stages, shell, write
from tests.orchestration.test_prefect import wait_for


@pytest.fixture(scope="module")
def address():
    with two_nodes() as address:
        yield address


def uneven_project(root, settings):
    """Its model is the project's own, which each worker must import."""
    (root / "src").mkdir(parents=True)
    (root / "src/on_workers.py").write_text("from ctrflow.models.deepfm import DeepFM\nclass Mine(DeepFM): ...\n")
    settings = settings | {"model.name": "on_workers:Mine"}
    tiny_encoder(root / "encoder")
    content = ads(60).select("headline", "picture", site=clicks(60)["site"]).unique("site", keep="first")
    settings["data.side_tables"] = [{"path": str(write(content, root / "sites.parquet")), "key": "site"}]
    settings["features.headline"] = {"kind": "text", "encoder": "encoder"}
    for number, part in enumerate([clicks(9000), clicks(900, seed=1), clicks(101, seed=2)]):
        write(part, root / f"data/{number}.csv")
    return make_project(
        root,
        None,
        {"data.path": str(root / "data"), "split.method": "random", "train.max_epochs": 8, "train.patience": 9}
        | settings,
    )


def test_ray_matches_one_machine_though_a_worker_is_killed(address, tmp_path):
    local = run_stages(uneven_project(tmp_path / "local", {}))
    project = uneven_project(tmp_path / "ray", {"engine": "ray", "ray.address": address, "train.checkpoint_seconds": 0})
    for stage in ("prepare", "validate", "encode"):
        shell(project.root, "ctrflow", "stage", stage)
    for name in (DESCRIPTION, VOCABULARY, "train/ids.npy", "test/ids.npy", "test/values.npy"):
        assert (project.encoded / name).read_bytes() == (local.encoded / name).read_bytes()

    command = [sys.executable, "-m", "ctrflow", "stage", "train"]
    training = subprocess.Popen(
        command, cwd=project.root, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_for(lambda: list(project.checkpoints.glob("*/*.pt")))
    next(p for p in psutil.Process().children(recursive=True) if "RayTrainWorker" in " ".join(p.cmdline())).kill()
    output = training.communicate(timeout=600)[0]
    assert training.returncode == 0 and "Resuming from the checkpoint" in output and "Cleaner" not in output, output

    change(project, {"engine": "local"})
    run_stages(project, first="evaluate")
    ours, theirs = report(project, "metrics"), report(local, "metrics")
    assert ours["rows"] == theirs["rows"] and ours["auc"] == pytest.approx(theirs["auc"], abs=0.02)
    shell(project.root, "ctrflow", "score", "data", "-o", "scores.parquet", "--engine", "ray")
    rows = pl.read_csv(project.root / "data/*.csv")
    np.testing.assert_allclose(
        pl.read_parquet(project.root / "scores.parquet")["probability"],
        ctrflow.load(project.root).score(rows),
        atol=1e-7,
    )

    items = rows["ad", "ad_category", "price"][:500]
    tables = "--users", write(rows.drop(items.columns)[:1500], tmp_path / "users.csv")
    tables += "--items", write(items, tmp_path / "items.csv")
    for engine in ("local", "ray"):
        options = "--top", 2, "--keep", "user", "--keep", "ad", "--engine", engine
        shell(project.root, "ctrflow", "rank", *tables, *options, "-o", tmp_path / f"top-{engine}.csv")
    assert (tmp_path / "top-ray.csv").read_text() == (tmp_path / "top-local.csv").read_text()
