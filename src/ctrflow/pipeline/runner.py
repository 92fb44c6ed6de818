"""Run one stage as DVC asks for it: alone, and leaving its outcome in a file."""

import errno
import logging
import os
import shutil
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from importlib import import_module

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, UsageError, suggest
from ctrflow.files import write_json
from ctrflow.locks import locked
from ctrflow.pipeline.absent_data import cure_for_absent_data
from ctrflow.report.verdict import Failure

STAGES = ("prepare", "validate", "encode", "train", "evaluate", "gate", "export", "promote")
# Set in a scheduled run, which must not take a file that is still being written.
UNATTENDED = "CTRFLOW_UNATTENDED"
# A failed stage removes its drafts, so a disk that was full has a little room again.
NEARLY_FULL_BYTES = 64 << 20

logger = logging.getLogger(__name__)


def in_experiment() -> bool:
    return "DVC_EXP_BASELINE_REV" in os.environ


def _write_report(project: Project, stages_done: int, failure: Failure | None) -> None:
    # Imported by name, so that no stage's code hash covers the report.
    import_module("ctrflow.report.page").write_report(project, STAGES[:stages_done], failure)


def _explained(project: Project, error: Exception) -> Exception:
    """Polars, torch and NumPy each wrap a full disk's error in one of their own, so the system is asked."""
    if isinstance(error, CtrflowError):
        return error
    chain = "".join(traceback.format_exception(error))
    system_said_so = any(os.strerror(number) in chain for number in (errno.ENOSPC, errno.EDQUOT))
    if system_said_so or shutil.disk_usage(project.root).free < NEARLY_FULL_BYTES:
        return CtrflowError(f"The disk of {project.root} is full ({error}). Free some space, and run again.")
    return error


def _with_cure(project: Project, error: Exception) -> Exception:
    with suppress(UsageError):  # The settings may be what is wrong.
        if isinstance(error, CtrflowError) and (cure := cure_for_absent_data(project)):
            return type(error)(f"{error} {cure}")
    return error


def run_stage(project: Project, name: str, importing: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
    if name not in STAGES:
        raise UsageError(f"There is no stage '{name}'.{suggest(name, STAGES)}")
    # Killing dvc leaves its stage running. The lock keeps the next one from working beside it.
    with locked(project.state / "stage.lock"):
        project.outcome.unlink(missing_ok=True)
        try:
            with importing():
                stage = import_module(f"ctrflow.stages.{name}")
            stage.run(project)
        except Exception as caught:
            error = _explained(project, caught)
            if name == "prepare":
                error = _with_cure(project, error)
            exit_code = error.exit_code if isinstance(error, CtrflowError) else 1
            failure = Failure(name, exit_code, str(error) or repr(error))
            with suppress(OSError, UsageError):  # The disk or the registry's record may be what failed.
                write_json(project.outcome, asdict(failure))
                _write_report(project, STAGES.index(name) + 1, failure)
            raise error  # noqa: B904
        if name == STAGES[-1]:
            _write_report(project, len(STAGES), None)
            logger.info("Report: %s", project.reports / "index.html")
