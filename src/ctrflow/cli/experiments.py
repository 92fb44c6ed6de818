"""Commands that train many models and ship none."""

import sys
from functools import partial
from typing import Annotated, Any

import typer

from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError

_say = partial(print, file=sys.stderr)


def _interval(difference: dict[str, Any]) -> str:
    return (
        "{value:+.4f} ({low:+.4f} to {high:+.4f})".format(**difference)
        if difference["high"] != difference["low"]
        else ""
    )


def compare(
    models: Annotated[
        str | None, typer.Option(help="Names with commas between; lr and deepfm always run. Default: all.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each model.")] = 3,
) -> None:
    """Make the DeepFM paper's tables on this project's data.

    \b
    Example:
      ctrflow compare --models fm,ipnn --seeds 5
    """
    from ctrflow.models.architecture import WIRINGS
    from ctrflow.orchestration import compare as comparing

    project = Project.find()
    table = comparing.compare(
        project, [name.strip() for name in models.split(",")] if models else list(WIRINGS), seeds, _say
    )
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
    print(
        "The data is simulated. " * (project.settings.data.path is None)
        + "Wrote reports/compare.json and reports/compare.png."
    )


def tune(
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Time for the search. Default: 600.")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Stop after this many trials, too.")] = None,
    sweep: Annotated[
        str | None, typer.Option(help="activation, dropout, width, depth, shape, or a dotted key.")
    ] = None,
    values: Annotated[str | None, typer.Option(help="The sweep's values, with commas between.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Put the winner in params.yaml.")] = False,
) -> None:
    """Search the settings on validation rows, or sweep one and plot it.

    \b
    Examples:
      ctrflow tune --budget 600 --write
      ctrflow tune --sweep model.embedding_dim --values 4,10,32
    """
    from ctrflow.config.loading import parse_yaml, update_file
    from ctrflow.orchestration import tune as tuning

    if (values and not sweep) or (sweep and (trials or budget is not None)):
        raise UsageError("--values goes with --sweep; --budget and --trials go without it.")
    project = Project.find()
    if sweep:
        best = tuning.sweep(project, sweep, parse_yaml(f"[{values}]", "--values") if values else None, _say)
    else:
        best = tuning.tune(project, 600 if budget is None else budget, trials, _say)
    print_table(["setting", "best"], ([".".join(key), value] for key, value in best.items()))
    if write:
        update_file(project.params, best)
    print("Wrote params.yaml; run `dvc repro`." if write else "--write puts these in params.yaml.")
