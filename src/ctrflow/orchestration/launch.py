"""Start a project's flows, and a Prefect server for them unless the user has one."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.locks import locked
from ctrflow.machine import lasting_objects
from ctrflow.orchestration.login import guards, login_file, project_login
from ctrflow.orchestration.tether import tethered

LOOPBACK = "127.0.0.1"
USUAL_PORT = 4200
START_SECONDS = 180
_SERVING = [sys.executable, "-m", "ctrflow.orchestration.flow_runner"]
# A schedule may be at work on the same database, and its runs are its own server's business.
_ONE_RUN_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
}

logger = logging.getLogger(__name__)


def _configure(project: Project) -> str | None:
    """Keep Prefect's state in the project, and its server closed.

    Returns the address of the user's own server, if they have one.
    """
    home = project.state / "prefect"
    profiles = Path(os.path.expanduser("~/.prefect/profiles.toml"))  # Path's own method fails with no home.
    if "PREFECT_HOME" not in os.environ:
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(0o700)  # Its database holds the logs and says what to run.
        os.environ["PREFECT_HOME"] = str(home)
        if profiles.exists():
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    from prefect.settings import get_current_settings  # Only now, since it reads the environment.

    settings = get_current_settings()
    if not settings.api.url:
        chosen = settings.server.api.auth_string
        os.environ.update(guards(chosen.get_secret_value() if chosen else project_login(project)))
    return settings.api.url


def _free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError), socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    raise UsageError(f"Port {wanted} is taken. Choose another with --port.")


def _answers(port: int) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=5)
    with suppress(OSError), closing(connection):
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    return False


def _bypass_proxy() -> None:
    """Prefect's client would send even a call to this machine through $HTTP_PROXY."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if listed != "*":
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{listed},{LOOPBACK}" if listed else LOOPBACK


def _failed_start(log: Path) -> CtrflowError:
    text = log.read_text(errors="replace")
    if "sqlite3." in text or "alembic." in text:
        database = Path(os.environ["PREFECT_HOME"]) / "prefect.db"
        return UsageError(
            f"The Prefect server can't use its database, {database}; see {log}. If that is damaged, delete it and its "
            "-wal and -shm files. It holds Prefect's past runs, automations and blocks, and no model or data."
        )
    return CtrflowError(f"The Prefect server did not start. See {log}.")


@contextmanager
def _own_server(log: Path, port: int, environment: dict[str, str]) -> Iterator["subprocess.Popen[str]"]:
    """Prefect's temporary server is no use here: it starts again without end when it fails."""
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", LOOPBACK, "--port", str(port)]
    os.environ["PREFECT_API_URL"] = f"http://{LOOPBACK}:{port}/api"
    _bypass_proxy()
    with log.open("w") as output, tethered(command, env=environment, stdout=output, stderr=output) as server:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise _failed_start(log)
            time.sleep(0.1)
        yield server


def _schedule_server_settings() -> dict[str, str]:
    overridable = {
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "true",
        # Prefect writes a copy of the UI, by default into its own installation, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(Path(os.environ["PREFECT_HOME"]) / "ui"),
    }
    return {name: os.environ.get(name, value) for name, value in overridable.items()} | {
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    }


def run_flow(project: Project) -> int:
    """Run the retraining flow once, and return its exit code."""
    _ = project.settings
    with lasting_objects():
        from ctrflow.orchestration.idle import finish_if_idle  # A schedule's own process needs none of its imports.

    if finish_if_idle(project):
        return 0
    address = _configure(project)
    with locked(project.state / "launch.lock"), ExitStack() as stack:
        if not address:
            stack.enter_context(_own_server(project.state / "prefect-run.log", _free_port(0), _ONE_RUN_SETTINGS))
        return stack.enter_context(tethered(_SERVING, cwd=project.root)).wait()


def _check_schedule(cron: str | None, interval: float | None) -> dict[str, Any]:
    from prefect.client.schemas.schedules import CronSchedule

    if (cron is None) == (interval is None):
        raise UsageError("Give either --cron or --interval.")
    if cron is None:
        return {"interval": interval}
    try:
        return {"cron": CronSchedule(cron=cron).cron}
    except ValueError:
        raise UsageError(f"--cron: '{cron}' is not a cron expression. '0 4 * * *' is every day at 04:00 UTC.") from None


def run_schedule(project: Project, cron: str | None, interval: float | None, port: int | None) -> None:
    """Serve the flows until interrupted."""
    _ = project.settings
    address = _configure(project)
    schedule = _check_schedule(cron, interval)
    if address and port:
        raise UsageError(f"--port is for ctrflow's own server, but Prefect is set to use {address}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(locked(project.state / "schedule.lock", "A schedule is already running in this project."))
        processes = []
        if address:
            logger.info("Prefect is at %s", address)
        else:
            port = _free_port(port)
            log = project.state / "prefect-server.log"
            processes.append(stack.enter_context(_own_server(log, port, _schedule_server_settings())))
            logger.info("Prefect is at http://%s:%d", LOOPBACK, port)
            logger.info("Its login is in %s, unless you have set your own.", login_file(project))
        processes.append(stack.enter_context(tethered([*_SERVING, json.dumps(schedule)], cwd=project.root)))
        while all(process.poll() is None for process in processes):
            time.sleep(0.5)
        raise CtrflowError("The schedule stopped, because Prefect's server or runner ended.")
