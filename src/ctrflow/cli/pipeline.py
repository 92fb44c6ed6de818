"""Commands that make and run a project."""

import os
import sys
from collections import Counter
from pathlib import Path

import click

from ctrflow.cli.options import PATH
from ctrflow.cli.proposal import ask_for_outcomes, print_proposal
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.machine import lasting_objects


def _only_one(context: click.Context, option: click.Parameter, labels: tuple[str, ...]) -> str | None:
    if len(labels) > 1:
        raise UsageError(f"--label is given twice. To predict another too: --set data.more_labels.{labels[1]}={{}}.")
    return labels[0] if labels else None


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--data", "path", metavar="PATH", help="A file, folder or glob. Default: simulated data.")
@click.option("--valid", metavar="PATH", help="Your own validation rows.")
@click.option("--test", metavar="PATH", help="Your own test rows.")
@click.option("--label", metavar="COL", multiple=True, callback=_only_one, help="The label column.")
@click.option("--impressions", metavar="COL", help="For rows of counts: the impressions. The label is the clicks.")
@click.option("--time", metavar="COL", help="The time column, to split by.")
@click.option("--clicks", metavar="PATH", help="A log of clicks, if the data has no label column.")
@click.option("--preset", metavar="criteo|avazu|movielens", help="A well-known layout.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any setting; may repeat.")
@click.option("--no-input", is_flag=True, help="Ask nothing, even on a terminal.")
def init(
    folder: Path,
    preset: str | None,
    clicks: str | None,
    assignments: tuple[str, ...],
    no_input: bool,
    **data: str | None,
) -> None:
    """Write a project in DIR, with a kind proposed for each column.

    \b
    Examples:
      ctrflow init demo
      ctrflow init ads --data 'logs/*.csv' --label click --time ts
      ctrflow init ads --data impressions --clicks clicks --set data.clicks.within_hours=2
      ctrflow init ads --data log.csv --set 'features."ad.id".kind=categorical'
    """
    from ctrflow.config.loading import parse_assignment
    from ctrflow.onboarding.first_settings import first_settings
    from ctrflow.onboarding.scaffold import check_target, write_project

    root = Path(os.path.abspath(folder))
    check_target(root)
    changes: dict[tuple[str, ...], object] = {("data", key): value for key, value in data.items() if value}
    if clicks:
        changes["data", "clicks", "path"] = clicks
    changes.update(map(parse_assignment, assignments))
    settings, draft = first_settings(root, preset, changes)
    print_proposal(settings, draft.reasons)
    if settings.data.path and not preset and (unknown := ask_for_outcomes(settings, no_input)):
        # Proposed anew, so that no rate or history rests on one of them.
        changes |= {("features", name, "kind"): "ignore" for name in unknown}
        settings, draft = first_settings(root, preset, changes)
        draft.reasons |= dict.fromkeys(unknown, "not known when scoring")
    write_project(root, settings, draft.reasons)
    for note in draft.notes:
        print(note)
    kinds = Counter(feature.kind for feature in settings.features.values())
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    print(f"Columns: {counts}. Check them in {folder / 'params.yaml'}, then run `dvc repro` in {folder}.")


@click.command()
def run() -> None:
    """Run the pipeline as a Prefect flow. No server is needed.

    \b
    Example:
      ctrflow run
    """
    from ctrflow.orchestration.launch import run_flow

    sys.exit(run_flow(Project.find()))


@click.command()
@click.option("--cron", metavar="EXPR", help="When to run, in UTC.")
@click.option("--interval", type=click.FloatRange(1), metavar="SECONDS", help="How often to run.")
@click.option("--port", type=click.IntRange(1, 65535), help="The UI's port. Default: 4200, or any free one.")
def schedule(cron: str | None, interval: float | None, port: int | None) -> None:
    """Retrain and score the inbox on a schedule, until stopped.

    \b
    Examples:
      ctrflow schedule --cron '0 4 * * *'
      ctrflow schedule --interval 3600
    """
    from ctrflow.orchestration.launch import run_schedule

    run_schedule(Project.find(), cron, interval, port)


@click.command()
def upgrade() -> None:
    """Bring a project that an earlier release wrote up to this one, keeping your edits.

    \b
    Example:
      ctrflow upgrade && git diff
    """
    from ctrflow.onboarding import upgrade as upgrading

    upgrading.upgrade(Project.find())
    print("The project is up to date.")


@click.command(hidden=True)
@click.argument("name")
def stage(name: str) -> None:
    """Run one stage, as dvc.yaml does."""
    from ctrflow.pipeline.runner import run_stage

    run_stage(Project.find(), name, lasting_objects)
