"""Finish a run in which no stage has work to do, without the many seconds that a Prefect server takes to start."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ctrflow.config.project import Project
from ctrflow.config.templates import RETRAIN_FLOW, template_root
from ctrflow.daily.decay import champion_now, refuse_decay
from ctrflow.orchestration.pipeline import CACHED, DONE, exclusive_run, refresh_if_held, stage_order
from ctrflow.pipeline.dvc_outputs import stale_stages
from ctrflow.pipeline.runner import run_stage

# DVC runs these whatever has changed. Here they run in this process.
ALWAYS_RUN = {name: f"ctrflow stage {name}" for name in ("prepare", "promote")}

logger = logging.getLogger(__name__)


@contextmanager
def _under_name(stage: str) -> Iterator[None]:
    """Start each line of the log with the stage's name, as the flow does."""

    def add_name(record: logging.LogRecord) -> bool:
        if not hasattr(record, "stage"):  # Each handler sees the record.
            record.stage = stage
            record.msg = "\n".join(f"{stage}: {line}" for line in record.getMessage().splitlines())
            record.args = ()
        return True

    handlers = logging.getLogger("ctrflow").handlers
    for handler in handlers:
        handler.addFilter(add_name)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(add_name)


def _is_flow_unedited(project: Project) -> bool:
    """An edited flow may fetch data, or ship the champion, so it always runs."""
    flow = project.root / RETRAIN_FLOW
    return flow.exists() and flow.read_bytes() == (template_root() / RETRAIN_FLOW).read_bytes()


def _finish(project: Project) -> bool:
    champion = champion_now(project)
    stages = stage_order(project)
    if not ALWAYS_RUN.keys() <= set(stages) or stale_stages(project, stages, ALWAYS_RUN):
        return False
    with _under_name("prepare"):
        run_stage(project, "prepare")
    # Only now does DVC know of new data, or of new code.
    if stale_stages(project, stages, ALWAYS_RUN):
        return False
    for stage in stages:
        with _under_name(stage):
            if stage == "promote":
                run_stage(project, stage)
            else:
                logger.info(DONE if stage == "prepare" else CACHED)
    if outcome := refresh_if_held(project):
        logger.info("refresh: %s", outcome)
    refuse_decay(project, champion)
    return True


def finish_if_idle(project: Project) -> bool:
    """Do what the flow would, if that is next to nothing. False leaves the run to the flow."""
    if not _is_flow_unedited(project):
        return False
    with exclusive_run(project):
        try:
            return _finish(project)
        except Exception:
            return False  # The flow meets the failure again, and Prefect retries it, records it and tells of it.
