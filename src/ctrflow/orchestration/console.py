"""What `ctrflow run` prints: the flow's own lines. Prefect's account of its runs and states stays in its UI."""

import logging
import sys
from pathlib import Path

import prefect

_PREFECT_CODE = str(Path(prefect.__file__).parent)
_RUN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs")


def _is_worth_printing(record: logging.LogRecord) -> bool:
    if not record.pathname.startswith(_PREFECT_CODE):
        return True
    # Prefect tells of one failure for the task and again for the flow. The command ends with it, once.
    return record.levelno >= logging.WARNING and record.name not in _RUN_LOGGERS


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        task = getattr(record, "task_run_name", None)
        return "\n".join(f"{task}: {line}" for line in text.splitlines()) if task else text


def print_plainly() -> None:
    """Replace the console handler that Prefect gives the root logger."""
    console = logging.StreamHandler(sys.stdout)
    console.addFilter(_is_worth_printing)
    console.setFormatter(_PlainFormatter())
    logging.getLogger().handlers = [console]
