"""The `ctrflow` command. Each subcommand imports what it needs when it runs, so `--help` answers at once."""

import logging
import sys

import click

from ctrflow import __version__
from ctrflow.cli import daily, experiments, export, models, pipeline, rank, scoring, serve
from ctrflow.errors import CtrflowError, harmless, print_error
from ctrflow.machine import keep_freed_memory

COMMANDS = [
    pipeline.init,
    pipeline.run,
    pipeline.schedule,
    daily.refresh,
    daily.evaluate,
    scoring.score,
    rank.rank,
    serve.serve,
    models.models,
    models.promote,
    models.rollback,
    experiments.backtest,
    experiments.compare,
    experiments.tune,
    scoring.explain,
    export.export,
    pipeline.upgrade,
    pipeline.stage,
]


@click.group(commands=COMMANDS, context_settings={"show_default": True, "max_content_width": 120})
@click.version_option(__version__, message="ctrflow %(version)s", help="Show the version.")
def app() -> None:
    """Raw click logs to a gated DeepFM model that onnxruntime scores.

    \b
    Example:
      ctrflow init ads --data clicks.csv --label click
      cd ads && dvc repro
      ctrflow score new.csv -o scores.csv

    \b
    Exit codes: 0 done, 1 unexpected failure, 2 wrong usage or settings,
    3 bad data, 4 rejected by the gate, or the champion is stale or has decayed.
    """


class _HarmlessFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))


def _fail(message: str, code: int) -> None:
    print_error(message)
    sys.exit(code)


def _show_logs() -> None:
    """What a command did goes to standard output, and warnings to standard error."""
    news = logging.StreamHandler(sys.stdout)
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings = logging.StreamHandler(sys.stderr)
    warnings.setLevel(logging.WARNING)
    for handler in (news, warnings):
        handler.setFormatter(_HarmlessFormatter())
    logger = logging.getLogger("ctrflow")
    logger.handlers = [news, warnings]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    keep_freed_memory()
    _show_logs()
    try:
        app(prog_name="ctrflow")
    except CtrflowError as error:
        _fail(str(error), error.exit_code)
    except ModuleNotFoundError as error:
        _fail(
            f"This command needs {error.name}, "
            "from the extra `pipeline`: pip install '.[pipeline]' in ctrflow's checkout.",
            2,
        )
    except OSError as error:
        _fail(str(error), 1)
