"""Run one stage as DVC asks for it: alone, and leaving its outcome in a file."""

import os
import re
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError, UsageError, suggest
from ctrflow.files import write_json
from ctrflow.locks import locked

STAGES = ("prepare", "validate", "encode", "train", "evaluate", "gate", "export", "promote")
# Set in a scheduled run, which must not take a file that is still being written.
UNATTENDED = "CTRFLOW_UNATTENDED"
_NO_ROOM = r"No space left|quota exceeded|requested and \d+ written|thrift: transport error"


def in_experiment() -> bool:
    return "DVC_EXP_BASELINE_REV" in os.environ


def _write_report(project: Project, stages_done: int, failure: dict[str, object] | None) -> None:
    # Imported late: most stages write no report, and a stage's code hash should not cover it.
    import_module("ctrflow.report.page").write_report(project, STAGES[:stages_done], failure)


def _disk_full(project: Project, error: Exception) -> CtrflowError | None:
    """Polars, torch and NumPy each wrap the system's error in one of their own."""
    said = "".join(traceback.format_exception(error))
    if not isinstance(error, CtrflowError) and re.search(_NO_ROOM, said):
        return CtrflowError(f"The disk of {project.root} is full. Free some space, and run again.")
    return None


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
            error = _disk_full(project, caught) or caught
            exit_code = error.exit_code if isinstance(error, CtrflowError) else 1
            failure = {"stage": name, "exit_code": exit_code, "message": str(error) or repr(error)}
            with suppress(OSError):  # The disk may be what failed.
                write_json(project.outcome, failure)
                _write_report(project, STAGES.index(name) + 1, failure)
            raise error  # noqa: B904
        if name == STAGES[-1]:
            _write_report(project, len(STAGES), None)
            print(f"Report: {project.reports / 'index.html'}")
