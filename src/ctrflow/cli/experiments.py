"""Commands that train many models and ship none."""

import logging
import sys
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from ctrflow.cli.options import current_project
from ctrflow.cli.tables import print_table
from ctrflow.errors import UsageError
from ctrflow.files import json_text

_say = partial(print, file=sys.stderr)


def _interval(difference: dict[str, Any]) -> str:
    if difference["high"] == difference["low"]:
        return ""
    return "{value:+.4f} ({low:+.4f} to {high:+.4f})".format(**difference)


@click.command()
@click.option("--models", help="Names with commas between; lr and deepfm always run. Default: all.")
@click.option("--seeds", type=click.IntRange(1), default=3, help="Runs of each model.")
def compare(models: str | None, seeds: int) -> None:
    """Train models on this project's data, and set each beside DeepFM.

    \b
    Example:
      ctrflow compare --models fm,dcn_v2 --seeds 5
    """
    from ctrflow.config.sections.model import built_in_models
    from ctrflow.experiments import compare as comparing

    project = current_project()
    names = (
        [name.strip() for name in models.split(",")] if models else [project.settings.model.name, *built_in_models()]
    )
    table = comparing.compare(project, names, seeds, _say)
    print_table(
        ["model", "AUC", "minus DeepFM's (95%)", "logloss", "minus DeepFM's (95%)", "time over LR's"],
        (
            [
                name,
                f"{row['auc']:.4f}",
                _interval(row["auc_difference"]),
                f"{row['logloss']:.4f}",
                _interval(row["logloss_difference"]),
                f"{row['time_over_lr']:.1f}",
            ]
            for name, row in table.items()
        ),
    )
    if project.settings.data.path is None:
        print("The data is simulated.")
    print("Wrote reports/compare.json and reports/compare.png.")


@click.command()
@click.option("--budget", type=click.FloatRange(0), metavar="SECONDS", help="Time for the search. Default: 600.")
@click.option("--trials", type=click.IntRange(1), help="Stop after this many trials, too.")
@click.option("--sweep", help="activation, dropout, width, depth, shape, or a dotted key.")
@click.option("--values", help="The sweep's values, with commas between.")
@click.option("--write", is_flag=True, help="Put the winner in params.yaml, unless the present settings beat it.")
def tune(budget: float | None, trials: int | None, sweep: str | None, values: str | None, write: bool) -> None:
    """Search the settings on validation rows, or sweep one.

    \b
    Examples:
      ctrflow tune --budget 600 --write
      ctrflow tune --sweep model.embedding_dim --values 4,10,32
    """
    from ctrflow.config.loading import parse_yaml, update_file
    from ctrflow.experiments import tune as tuning

    if (values and not sweep) or (sweep and (trials or budget is not None)):
        raise UsageError("--values goes with --sweep; --budget and --trials go without it.")
    project = current_project()
    if sweep:
        best = tuning.sweep(project, sweep, parse_yaml(f"[{values}]", "--values") if values else None, _say)
    else:
        best = tuning.tune(project, 600 if budget is None else budget, trials, _say)
    print_table(["setting", "best"], ([".".join(key), value] for key, value in best.items()))
    if not write:
        print("--write puts these in params.yaml.")
    elif tuning.is_no_worse(project, best, _say):
        update_file(project.params, best)
        print("Wrote params.yaml; run `dvc repro`.")
    else:
        print("After the search and distillation the present settings do better, so params.yaml was left as it is.")


def _figures(metrics: dict[str, float] | None) -> list[str]:
    if not metrics:
        return ["-"] * 4
    return [f"{metrics['rows']:,}", *(f"{metrics[name]:.4f}" for name in ("auc", "logloss", "predicted_over_observed"))]


@click.command()
@click.option("--days", type=click.IntRange(1), required=True, help="How many of the log's last days, in UTC.")
@click.option("--json", "as_json", is_flag=True, help="Print reports/backtest.json in place of the table.")
def backtest(days: int, as_json: bool) -> None:
    """Replay the last days as a daily schedule would have run them.

    Each day is scored by the champion of a run at its start. The project's own models stay as they are.

    \b
    Example:
      ctrflow backtest --days 7
    """
    from ctrflow.experiments import backtest as backtesting

    logging.getLogger("ctrflow").setLevel(logging.ERROR)  # One line says how each run ended.
    result = backtesting.backtest(current_project(), days, _say)
    if as_json:
        print(json_text(asdict(result)))
        return
    rows = [[day.day, day.run, day.version or "-", *_figures(day.metrics)] for day in result.days]
    print_table(
        ["day", "the run at its start", "champion", "rows", "AUC", "logloss", "predicted/observed"],
        [*rows, ["all", "", "", *_figures(result.metrics)]],
    )
    if result.simulated:
        print("The data is simulated.")
    print("Wrote reports/backtest.json.")
