"""A server over time: promotions, damage, a killed worker, and the log that it leaves."""

import base64
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import ctrflow
from ctrflow.bundle.manifest import MODEL, Bundle
from ctrflow.data.sources import files_in
from ctrflow.registry.store import Registry
from ctrflow.serving.following import Follower, Publication
from ctrflow.serving.options import ServerOptions
from ctrflow.serving.score_log import ScoreLog
from tests.helpers import change, clicks, make_project, run_stages, write
from tests.serving.servers import serving, wait_for

MARKUP = "</textarea><img src=x onerror=alert(1)>$title"
TOKEN = "a-token-for-this-test"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def impressions(count, seed=0):
    frame = clicks(count, seed=seed).rename({"device": MARKUP})
    frame = frame["time", "site", "position", "ad", MARKUP, "price", "click"]
    return frame.with_columns(history=pl.concat_list(pl.col("ad").shift(1), pl.col("ad").shift(2)).list.drop_nulls())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two versions, with a time, a list and a side table. Version 1 is the champion."""
    root = tmp_path_factory.mktemp("two-versions")
    write(clicks()["ad", "ad_category"].unique(), root / "data/ads.csv")
    settings = {"data.side_tables": [{"path": "data/ads.csv", "key": "ad"}]}
    project = run_stages(make_project(root, impressions(6000), settings))
    change(project, {"train.seed": 1})
    run_stages(project)
    Registry(project.registry).promote(1, "")
    return project


def bundle(project, version):
    return project.registry / f"v{version:04}" / "bundle"


def test_a_day_of_promotions_damage_and_a_killed_worker(project, tmp_path):
    root = shutil.copytree(project.root, tmp_path / "project")
    project = replace(project, root=root)
    records = impressions(8, seed=1).drop("click").to_dicts()
    expected = {version: ctrflow.load(bundle(project, version)).score(records) for version in (1, 2)}
    assert abs(expected[1] - expected[2]).max() > 1e-3
    log = tmp_path / "log"
    answers = []

    with serving(root, "--workers", 2, "--log", log, token=TOKEN) as server:

        def ask(**rest):
            answers.append(answer := server.score(records, **rest))
            scores = expected[answer["version"]][answer.get("index", slice(None))]
            np.testing.assert_allclose(answer["probability"], scores, atol=1e-6)
            return answer["version"]

        def keep_asking(stop):
            while not stop.wait(0.1):
                ask()

        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            traffic = pool.submit(keep_asking, stop)
            try:
                Registry(project.registry).promote(2, "")
                wait_for(lambda: ask(top=3) == 2)
                Registry(project.registry).rollback("")
                wait_for(lambda: ask() == 1)
                # In place, as `cp` would do it.
                sound = (bundle(project, 1) / MODEL).read_bytes()
                (bundle(project, 1) / MODEL).chmod(0o644)
                (bundle(project, 1) / MODEL).write_bytes(b"half")
                wait_for(lambda: server.metric("ctrflow_update_failed"))
            finally:
                stop.set()
            traffic.result()
        wait_for(lambda: "checksum" in "".join(server.health()["problems"]))
        assert "Still serving version 1" in server.output.read_text()

        # The replacement has only the server's copy to load, and finishes the log that the killed worker began.
        killed, survivor = server.workers()
        killed.kill()
        wait_for(lambda: not killed.is_running() or killed.status() == "zombie")
        assert ask() == 1
        wait_for(lambda: server.metric("ctrflow_worker_restarts_total") == 1)
        survivor.suspend()
        try:
            assert ask() == 1
        finally:
            survivor.resume()
        assert server.metric("ctrflow_requests_total", protocol="json", status="200") == len(answers)
        (bundle(project, 1) / MODEL).write_bytes(sound)
        wait_for(lambda: server.health()["status"] == "ok")

        check_the_token(server)
        if BROWSER:
            answers.append(try_the_page(server, records))
        # Rows of nothing but a list column, which is spelt another way and given as text.
        context = {name: value for name, value in records[5].items() if name != "history"}
        answers.append(server.score({"History": ["|".join(records[5]["history"]), None]}, context=context))
        assert answers[-1]["probability"][0] == pytest.approx(expected[1][5], abs=1e-6)
        answers.append(server.score([records[0] | {"impression_id": 17}]))
        assert answers[-1]["impression_id"] == ["17"]
        workers = server.workers()
    assert not any(worker.is_running() for worker in workers)
    check_the_log(project, log, answers)


def check_the_token(server):
    password = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for path, body in [("/score", {"rows": []}), ("/metrics", None), ("/docs", None), ("/v2/models/ctrflow", None)]:
        assert server.call(path, body, {"Authorization": None})[0] == 401
        assert server.call(path, body, {"Authorization": "Bearer wrong"})[0] == 401
        assert server.call(path, body, {"Authorization": password})[0] == (401 if body else 200)
    # Each worker hears of the repair in its own time, and either may answer.
    wait_for(lambda: server.call("/health", headers={"Authorization": None}) == (200, {"status": "ok"}))
    assert server.call("/docs", headers={"Host": "scores.example"})[0] == 200
    assert "<img" not in server.call("/docs")[1]


def try_the_page(server, records):
    requested = []
    address = f"http://127.0.0.1:{server.port}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{address}/docs")
        assert MARKUP in page.inner_text("#columns") and MARKUP in page.input_value("#body")
        page.fill("#body", json.dumps({"rows": records}))
        page.fill("#token", TOKEN)
        page.click("#send")
        page.locator("#answer", has_text="probability").wait_for()
        status, answer = page.inner_text("#answer").split("\n")
    assert status == "200" and requested == [f"{address}/docs", f"{address}/score"]
    return json.loads(answer)


def check_the_log(project, log, answers):
    """Every answered row is there once, and the pipeline's reader makes of it what the server did."""
    assert not list(log.glob(".*"))
    answered = [pair for answer in answers for pair in zip(answer["impression_id"], answer["probability"], strict=True)]
    lines = [json.loads(line) for path in files_in(log) for line in path.read_text().splitlines()]
    assert sorted((str(line["impression_id"]), line["model_probability"]) for line in lines) == sorted(answered)
    assert len(dict(answered)) == len(answered)
    for path in files_in(log):
        logged = [json.loads(line) for line in path.read_text().splitlines()]
        (version,) = {line["model_version"] for line in logged}
        scorer = ctrflow.load(bundle(project, version))
        blocks = [parse() for parse in scorer.reader.blocks(path, path.name, ["impression_id", "scored_at"])]
        scores = scorer.score_typed(pl.concat(block.rows for block in blocks))
        np.testing.assert_allclose(scores, [line["model_probability"] for line in logged], atol=1e-6)


def test_a_bundles_folder_is_followed_as_it_is_replaced_damaged_or_removed(project, tmp_path):
    live = tmp_path / "live"
    runtime = tmp_path / "runtime"
    first, second = (Bundle.open(bundle(project, version)) for version in (1, 2))
    first.copy_to(live)
    unused = dict.fromkeys(["host", "port", "workers", "token", "open_to_all", "queue", "log", "log_seconds", "name"])
    follower = Follower(ServerOptions(model=live, **unused), runtime)

    def served():
        follower.poll()
        publication = Publication.read(runtime)
        assert publication.load(runtime).bundle.id == publication.version
        return publication.version, publication.problem

    assert served() == (first.id, None)
    shutil.rmtree(live)
    assert served()[0] == first.id and "manifest.json is missing" in served()[1]
    second.copy_to(live)
    os.truncate(live / MODEL, 10)
    assert served()[0] == first.id and "checksum" in served()[1]
    for replacement in (second, first, second):
        replacement.copy_to(live)
        assert served() == (replacement.id, None)
    assert len(list(runtime.glob("model-*"))) == 2


def test_a_log_file_appears_only_when_whole(tmp_path):
    living = ScoreLog(tmp_path, seconds=0)
    assert living.write([{"ad": 1}]) and not files_in(tmp_path)
    (tmp_path / ".2024-01-31T080000-dead.jsonl.part").write_text('{"ad": 2}\n{"ad": ')
    ScoreLog(tmp_path, seconds=0)
    assert [path.read_text() for path in files_in(tmp_path)] == ['{"ad": 2}\n']
    living.finish_if_due()
    assert len(files_in(tmp_path)) == 2

    shutil.rmtree(tmp_path)
    assert not living.write([{"ad": 3}]) and "can't be written" in living.problem
    tmp_path.mkdir()
    assert living.write([{"ad": 4}]) and living.problem is None
    living.finish()
