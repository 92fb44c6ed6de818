"""Commands that make and run a project."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ctrflow.config.project import Project


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project goes.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="A file, folder or glob. Default: simulated data.")
    ] = None,
    valid: Annotated[str | None, typer.Option(metavar="PATH", help="Your own validation rows.")] = None,
    test: Annotated[str | None, typer.Option(metavar="PATH", help="Your own test rows.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The label column.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="The time column, to split by.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="criteo|avazu|movielens", help="A well-known layout.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; may repeat.")
    ] = None,
) -> None:
    """Write a working project, with a kind proposed for each column.

    \b
    Examples:
      ctrflow init demo
      ctrflow init ads --data 'logs/*.csv' --label click --time ts
      ctrflow init ads --data log.csv --set 'features."ad.id".kind=categorical'
    """
    from ctrflow.config.loading import parse_assignment
    from ctrflow.orchestration.onboarding import first_settings
    from ctrflow.orchestration.scaffold import check_target, write_project

    root = Path(os.path.abspath(folder))
    check_target(root)
    options = {"path": data, "valid": valid, "test": test, "label": label, "time": time}
    changes = {("data", key): value for key, value in options.items() if value} | dict(
        map(parse_assignment, assignments or ())
    )
    settings, draft = first_settings(root, preset, changes)
    write_project(root, settings, draft.reasons)
    kinds = [feature.kind for feature in settings.features.values()]
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    print(
        *draft.notes,
        f"Columns: {counts}. Check them in {folder / 'params.yaml'}, then run `dvc repro` in {folder}.",
        sep="\n",
    )


def run() -> None:
    """Run the pipeline as a Prefect flow. No server is needed.

    \b
    Example:
      ctrflow run
    """
    from ctrflow.orchestration.launch import run_flow

    raise typer.Exit(run_flow(Project.find()))


def schedule(
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help="When to run, in UTC.")] = None,
    interval: Annotated[float | None, typer.Option(metavar="SECONDS", min=1, help="How often to run.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The UI's port. Default: 4200, or any free one.")
    ] = None,
) -> None:
    """Retrain and score the inbox on a schedule, until stopped.

    \b
    Examples:
      ctrflow schedule --cron '0 4 * * *'
      ctrflow schedule --interval 3600
    """
    from ctrflow.orchestration.launch import run_schedule

    run_schedule(Project.find(), cron, interval, port)


def stage(name: str) -> None:
    """Run one stage, as dvc.yaml does."""
    from ctrflow.stages.runner import run_stage

    run_stage(Project.find(), name)
