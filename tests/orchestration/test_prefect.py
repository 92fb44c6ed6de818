"""The flows, against real Prefect servers."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.errors import DataError
from ctrflow.orchestration.inbox import Inbox
from ctrflow.registry.store import Registry
from tests.helpers import QUICK_OPTIONS, change, clicks, environment, make_project, run_stages, shell, write


def new_project(root):
    log = write(clicks(), root / "data/log/a.parquet").parent
    lenient = [f"--set=promote.{key}_margin=0.5" for key in ("auc", "logloss", "calibration")]
    shell(root, "ctrflow", "init", ".", "--data", log, *QUICK_OPTIONS, *lenient, "--set=schedule.quiet_seconds=1")
    return Project(root)


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)
    return found


def processes_in(root):
    return [
        p for p in psutil.process_iter(["cwd", "status"]) if p.info["cwd"] == str(root) and p.info["status"] != "zombie"
    ]


@contextmanager
def scheduled(project, ending):
    log = project.root / f"schedule-{ending.name}.log"
    with log.open("w") as output:
        # Shorter than the runner's poll, so runs are missed on a machine of any speed.
        command = ["ctrflow", "schedule", "--interval", "4"]
        process = subprocess.Popen(command, cwd=project.root, env=environment(), stdout=output, stderr=output)
        try:
            yield wait_for(lambda: re.search(r"Prefect is at (\S+)", log.read_text()))[1]
        finally:
            process.send_signal(ending)
            process.wait(60)
    wait_for(lambda: not processes_in(project.root), 40)


def ask(address, path, **filters):
    opener = build_opener(ProxyHandler({}))
    token = json.load(opener.open(f"{address}/api/csrf-token?client=test"))["token"]
    headers = {"Content-Type": "application/json", "Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "test"}
    return json.load(opener.open(Request(f"{address}/api/{path}/filter", json.dumps(filters).encode(), headers)))


def test_a_schedule_promotes_survives_a_kill_takes_new_files_and_scores_the_inbox(tmp_path):
    project = new_project(tmp_path)
    with scheduled(project, signal.SIGKILL) as address:
        wait_for(lambda: {artifact["key"] for artifact in ask(address, "artifacts")} == {"verdict", "metrics"})
    assert Registry(project.registry).champion == 1
    write(clicks(day=1), tmp_path / "data/log/b.csv")
    write(clicks(30), tmp_path / "inbox/new.csv")
    with scheduled(project, signal.SIGTERM) as address:
        wait_for(lambda: Registry(project.registry).champion == 2 and (tmp_path / "scores/new.csv").exists())
        wait_for(lambda: ask(address, "flow_runs", flow_runs={"state": {"name": {"any_": ["Skipped"]}}}), 60)
    assert len((tmp_path / "scores/new.csv").read_text().splitlines()) == 31


def test_a_run_outlives_kills_gives_what_the_stages_give_and_exits_with_the_real_code(tmp_path):
    project = new_project(tmp_path / "flow")
    for marker in (project.validated, project.weights):
        dvc = subprocess.Popen(
            ["dvc", "repro"], cwd=project.root, env=environment(), stdout=subprocess.DEVNULL, start_new_session=True
        )
        wait_for(marker.exists)
        os.killpg(dvc.pid, signal.SIGKILL)
        dvc.wait()
    (project.root / ".dvc/tmp/rwlock").write_text('{"write": {')
    assert "Cached" in shell(project.root, "ctrflow", "run")
    run_stages(make_project(tmp_path / "plain", clicks()))
    np.testing.assert_array_equal(*(ctrflow.load(tmp_path / name).score(clicks(99)) for name in ("flow", "plain")))
    change(project, {"validate.min_rows": 10**6})
    output = shell(project.root, "ctrflow", "run", code=3)
    assert output.count("Running stage 'validate'") == 1


def test_the_inbox_scores_a_file_once_when_ready_and_again_if_it_changes(tmp_path):
    inbox = Inbox(run_stages(make_project(tmp_path, clicks(), {"schedule.quiet_seconds": 999})))
    path = write(clicks(10), tmp_path / "inbox/a.csv")
    assert inbox.due() == []
    for rows in (clicks(10), clicks(20)):
        write(rows, path).with_name("a.csv.done").touch()
        assert inbox.due() == [path]
        inbox.score(path)
        assert inbox.due() == [] and len((tmp_path / "scores/a.csv").read_text().splitlines()) == len(rows) + 1
    write(clicks(5).drop("site"), path).with_name("a.csv.done").touch()
    with pytest.raises(DataError):
        inbox.score(path)
    assert inbox.due() == []
