"""The flows, against real Prefect servers."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from base64 import b64encode
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.errors import DataError
from ctrflow.orchestration.inbox import Inbox
from ctrflow.orchestration.login import login_file
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.store import Registry
from tests.helpers import CLICKS_OPTIONS, ROOT, change, clicks, environment, make_project, run_stages, shell, write


def new_project(root):
    log = write(clicks(), root / "data/log/a.parquet").parent
    lenient = [f"--set=promote.{key}_margin=0.5" for key in ("auc", "logloss", "calibration")]
    shell(root, "ctrflow", "init", ".", "--data", log, *CLICKS_OPTIONS, *lenient, "--set=schedule.quiet_seconds=1")
    return Project(root)


def stages_named(output):
    return list(dict.fromkeys(line.partition(":")[0] for line in output.splitlines()))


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


def call(url, body=None, login=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"Content-Type": "application/json"}
    if login:
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    try:
        return build_opener(ProxyHandler({})).open(Request(url, body, headers), timeout=120)
    except HTTPError as refusal:
        return refusal


def login_of(project):
    return login_file(project).read_text().strip()


def ask(project, address, path, **filters):
    login = login_of(project)
    token = json.load(call(f"{address}/api/csrf-token?client=test", login=login))["token"]
    body = json.dumps(filters).encode()
    return json.load(
        call(f"{address}/api/{path}/filter", body, login, Prefect_Csrf_Token=token, Prefect_Csrf_Client="test")
    )


def guards_of(address, login):
    """What a call gets with no login, and with no CSRF token, and which origin may read an answer."""
    url = f"{address}/api/flows/filter"
    from_a_page = call(f"{address}/api/health", Origin="http://page.example")
    return {
        "no login": call(f"{address}/api/csrf-token?client=other").status,
        "no token": call(url, b"{}", login).status,
        "origin": from_a_page.headers["Access-Control-Allow-Origin"],
    }


CLOSED = {"no login": 401, "no token": 403, "origin": None}
# Added to the flow of `ctrflow run`, whose server lives only while it runs.
PROBE = """
        import json, os
        from prefect import get_client
        from tests.orchestration.test_prefect import guards_of

        address = str(get_client().api_url).removesuffix("/api/")
        Path("guards.json").write_text(json.dumps(guards_of(address, os.environ["PREFECT_API_AUTH_STRING"])))
        try:
"""


def test_a_schedule_promotes_survives_a_kill_takes_new_files_and_scores_the_inbox(tmp_path):
    project = new_project(tmp_path)
    with scheduled(project, signal.SIGKILL) as address:
        wait_for(lambda: {artifact["key"] for artifact in ask(project, address, "artifacts")} == {"verdict", "metrics"})
        assert guards_of(address, login_of(project)) == CLOSED
    assert Registry(project.registry).champion == 1
    write(clicks(day=1), tmp_path / "data/log/b.csv")
    write(clicks(30), tmp_path / "inbox/new.csv")
    with scheduled(project, signal.SIGTERM) as address:
        wait_for(lambda: Registry(project.registry).champion == 2 and (tmp_path / "scores/new.csv").exists())
        wait_for(lambda: ask(project, address, "flow_runs", flow_runs={"state": {"name": {"any_": ["Skipped"]}}}), 60)
    assert len((tmp_path / "scores/new.csv").read_text().splitlines()) == 31
    secret = login_of(project).partition(":")[2].encode()
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and secret in path.read_bytes()]
    assert holders == [login_file(project)] and holders[0].stat().st_mode & 0o777 == 0o600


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
    flow = project.root / "flows/retrain.py"
    original = flow.read_text()
    flow.write_text(f"import sys\nsys.path.append({str(ROOT)!r})\n" + original.replace("\n        try:\n", PROBE))
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        proxy = {"http_proxy": f"http://127.0.0.1:{dead_proxy.getsockname()[1]}", "no_proxy": "", "NO_PROXY": ""}
        output = shell(project.root, "ctrflow", "run", env=environment(**proxy))
    assert "validate: Cached" in output and stages_named(output) == list(STAGES)
    assert json.loads((project.root / "guards.json").read_text()) == CLOSED
    flow.write_text(original)
    # With nothing to do, no server starts, so not even a damaged database matters.
    database = project.state / "prefect/prefect.db"
    for path in database.parent.glob("prefect.db*"):
        path.unlink()
    database.write_text("damaged" * 1000)
    assert stages_named(shell(project.root, "ctrflow", "run")) == list(STAGES)
    run_stages(make_project(tmp_path / "plain", clicks()))
    np.testing.assert_array_equal(*(ctrflow.load(tmp_path / name).score(clicks(99)) for name in ("flow", "plain")))
    change(project, {"validate.min_rows": 10**6})
    assert f"can't use its database, {database}" in shell(project.root, "ctrflow", "run", code=2)
    database.unlink()
    output = shell(project.root, "ctrflow", "run", code=3)
    assert output.count("validate.min_rows") == 1 and "tried again" not in output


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
