"""The process that runs or serves a project's flows. `launch` starts it with Prefect's settings in place."""

import asyncio
import json
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.flows import load_flow_from_entrypoint
from prefect.logging import get_logger
from prefect.runner import Runner
from prefect.states import Cancelled, Crashed

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, print_error
from ctrflow.files import fingerprint
from ctrflow.orchestration.console import print_plainly

RETRAIN = "flows/retrain.py:retrain"
SCORE_INBOX = "flows/score_inbox.py:score_inbox"
POLL_SECONDS = 5

# Under the logger that Prefect has set up in this process.
logger = get_logger("ctrflow")


def run_once() -> int:
    retrain: Callable[[], object] = load_flow_from_entrypoint(RETRAIN)
    print_plainly()
    try:
        retrain()
    except CtrflowError as error:
        print_error(str(error))
        return error.exit_code
    return 0


def _runs(client: Any, deployment: UUID, **conditions: Any) -> Any:
    return client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment]}}),
        flow_run_filter=FlowRunFilter.model_validate(conditions),
        sort=FlowRunSort.EXPECTED_START_TIME_ASC,
    )


def _skip_missed(client: Any, deployment: UUID) -> None:
    """One run catches up on everything, so only the first that is overdue stays."""
    overdue = _runs(
        client, deployment, state={"type": {"any_": ["SCHEDULED"]}}, expected_start_time={"before_": datetime.now(UTC)}
    )
    for run in overdue[1:]:
        client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="An earlier run covers this one."))


def _keep_skipping(deployments: list[UUID]) -> None:
    while not threading.Event().wait(POLL_SECONDS):
        try:
            with get_client(sync_client=True) as client:
                for deployment in deployments:
                    _skip_missed(client, deployment)
        except Exception as error:  # The server may be restarting.
            logger.warning("Could not skip missed runs: %s", error)


def serve(project: Project, schedule: dict[str, Any]) -> None:
    name = f"ctrflow-{fingerprint(project.root)[:8]}"
    runner = Runner(name, query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=1, pause_on_shutdown=True)
    flows = {RETRAIN: {"unattended": True}, SCORE_INBOX: {}}
    deployments: list[Any] = [
        runner.add_flow(load_flow_from_entrypoint(entrypoint), name, parameters=parameters, **schedule)
        for entrypoint, parameters in flows.items()
    ]
    with get_client(sync_client=True) as client:
        for deployment in deployments:
            for run in _runs(client, deployment, state={"type": {"any_": ["RUNNING", "PENDING", "CANCELLING"]}}):
                client.set_flow_run_state(
                    run.id, Crashed(message="The schedule was stopped during this run."), force=True
                )
            _skip_missed(client, deployment)
    threading.Thread(target=_keep_skipping, args=(deployments,), daemon=True).start()
    logger.info("The schedule is running. Press Ctrl-C to stop it.")
    asyncio.run(runner.start())


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(Project.find(), json.loads(sys.argv[1]))
    else:
        sys.exit(run_once())
