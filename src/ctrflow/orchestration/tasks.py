"""The Prefect tasks that the flows in flows/ are made of."""

import logging
import re
from pathlib import Path
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError
from ctrflow.files import read_json_or
from ctrflow.orchestration.inbox import Inbox
from ctrflow.orchestration.pipeline import reproduce


def _without_traceback(record: logging.LogRecord) -> bool:
    """A user's mistake is a message, and needs no traceback in the log."""
    if record.exc_info and isinstance(record.exc_info[1], CtrflowError):
        record.exc_info = record.exc_text = None
    return True


for _name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_name).addFilter(_without_traceback)


def _may_pass_on_retry(task: Any, task_run: Any, state: Any) -> bool:
    """Bad data, wrong settings and a rejection would only happen again."""
    return bool(getattr(state.result(raise_on_failure=False), "exit_code", 1) == 1)


# Only DVC decides what is fresh, so Prefect caches nothing.
_OPTIONS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "retries": 2,
    "retry_delay_seconds": [2, 10],
    "retry_condition_fn": _may_pass_on_retry,
}


@task(task_run_name="{stage}", **_OPTIONS)
def run_stage(project: Project, stage: str, unattended: bool = False) -> Any:
    ran = reproduce(project, stage, get_run_logger().info, unattended)
    return None if ran else Completed(name="Cached")


@task(task_run_name="score {path.name}", **_OPTIONS)
def score_file(inbox: Inbox, path: Path) -> None:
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
        create_table_artifact(
            [{"metric": name, "value": value} for name, value in summary["metrics"].items()], key="metrics"
        )
