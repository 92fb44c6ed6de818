"""The Prefect tasks that the flows in flows/ are made of."""

import logging
import re
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Completed

from ctrflow.config.project import Project
from ctrflow.data.sources import DataFile
from ctrflow.errors import CtrflowError, RejectedError
from ctrflow.files import read_json_or
from ctrflow.orchestration.inbox import Inbox
from ctrflow.orchestration.pipeline import refresh_if_held, reproduce
from ctrflow.registry.store import Registry


def _without_traceback(record: logging.LogRecord) -> bool:
    """A user's mistake is a message, and needs no traceback in the log."""
    if record.exc_info and isinstance(record.exc_info[1], CtrflowError):
        record.exc_info = record.exc_text = None
    return True


for _name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_name).addFilter(_without_traceback)


def _may_pass_on_retry(task: Any, run: Any, state: Any) -> bool:
    """Bad data, wrong settings and a rejection would only happen again."""
    return bool(getattr(state.result(raise_on_failure=False), "exit_code", 1) == 1)


# Only DVC decides what is fresh, so Prefect caches nothing.
_OPTIONS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "retries": 2,
    "retry_delay_seconds": [2, 10],
    "retry_condition_fn": _may_pass_on_retry,
}


@task(task_run_name="refresh", cache_policy=NO_CACHE)
def refresh(project: Project) -> None:
    if outcome := refresh_if_held(project):
        get_run_logger().info(outcome)


def _after(project: Project, stage: str) -> None:
    if stage == "promote" and Registry(project.registry).held_challenger():
        refresh(project)


@task(task_run_name="{stage}", **_OPTIONS)
def run_stage(project: Project, stage: str, unattended: bool = False) -> Any:
    """After promote, the champion's tables are refreshed if the challenger was held."""
    logger = get_run_logger()
    if task_run.run_count > 1:
        logger.warning("That failed unexpectedly, so it is tried again.")
    try:
        ran = reproduce(project, stage, logger.info, unattended)
    except RejectedError:
        _after(project, stage)  # A stale champion still serves.
        raise
    _after(project, stage)
    return None if ran else Completed(name="Cached")


@task(task_run_name="score {path.name}", **_OPTIONS)
def score_file(inbox: Inbox, path: DataFile) -> None:
    for line in inbox.score(path):
        get_run_logger().info(line)


def _as_text(line: str) -> str:
    """Messages quote the user's values, which must not become Markdown or HTML."""
    return re.sub(r"[^\w\s]", lambda mark: f"&#{ord(mark[0])};", line)


def publish(project: Project) -> None:
    """Show the run's verdict and figures in Prefect's UI."""
    if not (summary := read_json_or(project.report("summary"), None)):
        return
    lines = [f"## {_as_text(summary['verdict'])}", *(f"- {_as_text(reason)}" for reason in summary["reasons"])]
    create_markdown_artifact("\n".join(lines), key="verdict")
    if summary["metrics"]:
        figures = dict(summary["metrics"])
        for label, own in figures.pop("more_labels", {}).items():
            figures |= {f"{label}: {name}": value for name, value in own.items()}
        create_table_artifact([{"metric": name, "value": value} for name, value in figures.items()], key="metrics")
