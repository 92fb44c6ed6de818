"""Commands that train many models and ship none."""

import sys
from functools import partial
from typing import Any

import click

from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError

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

    project = Project.find()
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
    project = Project.find()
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
