"""A project whose every path is a URL."""

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, DataError
from ctrflow.files import read_json, remove
from ctrflow.orchestration.inbox import Inbox
from ctrflow.pipeline.runner import UNATTENDED
from ctrflow.registry.store import Registry
from tests.helpers import CLICKS_OPTIONS, clicks, make_project, run_stages, shell
from tests.storage.server import KEY_ID, SECRET
from tests.storage.test_buckets import run, scores_in
from tests.storage.test_tables import commit


def test_init_repro_a_scheduled_day_push_export_and_score(bucket, tmp_path, monkeypatch):
    url = bucket.url
    bucket.put("log/0.parquet", clicks())
    ads = clicks().select("ad").unique().with_columns(brand=pl.col("ad").rank() % 3)
    settings = [f"promote.{key}_margin=0.5" for key in ("auc", "logloss", "calibration")]
    settings += [f"schedule.inbox={url}/inbox", f"schedule.outbox={url}/scores"]
    settings += [f"data.side_tables=[{{path: '{bucket.put('ads.csv', ads)}', key: ad}}]"]
    run("init", tmp_path, "--data", f"{url}/log", *CLICKS_OPTIONS, *(f"--set={each}" for each in settings))
    project = Project(tmp_path)
    printed = shell(tmp_path, "dvc", "repro")
    versions = {f"{url}/{key}": bucket.version(key) for key in ("log/0.parquet", "ads.csv")}
    assert ctrflow.load(tmp_path).bundle.manifest.lineage.versions == versions

    # What the schedule's two flows do. An object is whole once it shows, so none has to be quiet first.
    monkeypatch.setenv(UNATTENDED, "1")
    bucket.put("log/1.csv", clicks(day=1))
    new = clicks(30, day=2)
    bucket.put("inbox/day=2/new.csv", new)
    with bucket.fetches() as fetched:
        run_stages(project)
    assert set(fetched) == {"log/1.csv"} and Registry(project.registry).champion == 2
    inbox = Inbox(project)
    for file in inbox.due():
        inbox.score(file)
    assert inbox.due() == []
    expected = ctrflow.load(tmp_path).score(new)
    np.testing.assert_allclose(scores_in(bucket, "scores/day=2/new.csv"), expected, atol=1e-6)

    shell(tmp_path, "dvc", "remote", "add", "-d", "store", f"{url}/dvc")
    printed += shell(tmp_path, "dvc", "push")
    manifest = (project.candidate / "manifest.json").read_bytes()
    assert manifest in map(bucket.get, bucket.names("dvc/"))

    run("export", "--model", tmp_path, "--bundle", f"{url}/live")
    printed += shell("/", "ctrflow", "score", f"{url}/inbox", "-o", f"{url}/out.csv", "--model", f"{url}/live")
    np.testing.assert_allclose(scores_in(bucket, "out.csv"), expected, atol=1e-6)

    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for content in (printed.encode(), *written, *map(bucket.get, bucket.names())):
        assert SECRET.encode() not in content and KEY_ID.encode() not in content


def test_only_a_changed_object_is_fetched_and_only_changed_content_is_new(bucket, tmp_path):
    for day in range(2):
        bucket.put(f"log/{day}.csv", clicks(1500, day))
    project = make_project(tmp_path, None, {"data.path": f"{bucket.url}/log"})
    shell(tmp_path, "git", "init", "-qb", "main")
    inputs = read_json(run_stages(project, "prepare").inputs)
    commit(tmp_path)

    remove(project.state)  # As in a new clone.
    with bucket.fetches() as fetched:
        bucket.put("log/0.csv", clicks(1500, 0))
        assert read_json(run_stages(project, "prepare").inputs) == inputs
    assert fetched == []

    bucket.put("log/2.csv", clicks(1500, 2))
    with bucket.fetches() as fetched:
        assert len(read_json(run_stages(project, "prepare").inputs)) == 3
    assert fetched == ["log/2.csv"]

    commit(tmp_path)
    shell(tmp_path, "git", "checkout", "-q", "HEAD~")
    assert read_json(run_stages(project, "prepare").inputs) == inputs
    version = bucket.version("log/1.csv")
    bucket.put("log/1.csv", clicks(1500, 1).reverse())
    with pytest.raises(CtrflowError, match="changed while it was being read"):
        run_stages(project, "validate", first="validate")
    with pytest.raises(DataError, match=f"1.csv has changed since this commit. Restore its version {version}"):
        run_stages(project, "prepare")


def test_a_click_log_in_a_bucket_gives_the_labels(bucket, tmp_path):
    rows = clicks(3000).with_row_index("impression")
    bucket.put("log/shown.csv", rows.drop("click"))
    clicked = rows.filter(click=1).select("impression", "time")
    log = {
        "path": bucket.put("log/clicks/a.csv", clicked).removesuffix("/a.csv"),
        "key": "impression",
        "within_hours": 1,
    }
    project = make_project(tmp_path, None, {"data.path": f"{bucket.url}/log", "data.clicks": log})
    found = read_json(run_stages(project, "validate").validated)["files"][0]
    assert 2700 < found["rows"] < 3000
    assert found["clicks"] == rows.sort("time")[: found["rows"]]["click"].sum()
