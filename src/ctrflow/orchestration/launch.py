"""Start a project's flows, and a Prefect server for them unless the user has one."""

import json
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
from ctrflow.orchestration.tether import tethered

LOOPBACK, USUAL_PORT, START_SECONDS = "127.0.0.1", 4200, 180
_SERVING = [sys.executable, "-m", "ctrflow.orchestration.flow_runner"]


def _configure(project: Project) -> str | None:
    """Keep Prefect's state in the project. Returns the address of the user's own server, if they have one."""
    home, profiles = project.state / "prefect", Path("~/.prefect/profiles.toml").expanduser()
    if "PREFECT_HOME" not in os.environ:
        home.mkdir(parents=True, exist_ok=True)
        os.environ["PREFECT_HOME"] = str(home)
        if profiles.exists():
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    from prefect.settings import get_current_settings  # Only now, since it reads the environment.

    return get_current_settings().api.url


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


@contextmanager
def _own_server(project: Project, port: int) -> Iterator["subprocess.Popen[str]"]:
    log = project.state / "prefect-server.log"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", LOOPBACK, "--port", str(port)]
    os.environ["PREFECT_API_URL"] = f"http://{LOOPBACK}:{port}/api"
    environment = {
        "PREFECT_SERVER_UI_API_URL": "/api",
        # By default any web page that the user opens could call this server, and so run code.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{LOOPBACK}:{port}",
        "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": os.environ.get(
            "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED", "true"
        ),
    }
    with log.open("w") as output, tethered(command, env=environment, stdout=output, stderr=output) as server:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise CtrflowError(f"The Prefect server did not start. See {log}.")
            time.sleep(0.3)
        yield server


def run_flow(project: Project) -> int:
    """Run the retraining flow once, and return its exit code."""
    _ = project.settings
    _configure(project)
    # With no server configured, Prefect starts one for the run, which can take longer than it allows.
    environment = {
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": str(START_SECONDS),
    }
    with locked(project.state / "launch.lock"), tethered(_SERVING, cwd=project.root, env=environment) as flow:
        return flow.wait()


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
        if not address:
            processes.append(stack.enter_context(_own_server(project, port := _free_port(port))))
        print(f"Prefect is at {address or f'http://{LOOPBACK}:{port}'}", flush=True)
        processes.append(stack.enter_context(tethered([*_SERVING, json.dumps(schedule)], cwd=project.root)))
        while all(process.poll() is None for process in processes):
            time.sleep(0.5)
        raise CtrflowError("The schedule stopped, because Prefect's server or runner ended.")
