"""Commands about the registry and what it holds."""

import json

import click

from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import fingerprint
from ctrflow.registry.store import Registry

reason_option = click.option("--reason", default="", help="Why; kept in the registry.")


def _registry() -> Registry:
    project = Project.find()
    if not project.params.exists():
        raise UsageError("This is not a project. Go to one, or make one with `ctrflow init`.")
    return Registry(project.registry)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print everything, as a JSON list.")
def models(as_json: bool) -> None:
    """List the versions, with their figures and lineage.

    \b
    Example:
      ctrflow models --json
    """
    registry = _registry()
    listing = registry.listing()
    if as_json or not listing:
        print(json.dumps(listing, indent=1) if as_json else "There are no models yet. Run `dvc repro`.")
        return
    versions, rows = {record["id"]: record["version"] for record in registry.records}, []
    for entry in listing:
        lineage, event = entry["lineage"], entry["events"][-1]
        data = (
            f"{lineage['rows']['train']:,} rows to {lineage['files'][-1]['path']}"
            + " (simulated)" * lineage["simulated"]
        )
        rows.append([
            f"{entry['version']}{' (champion)' * entry['champion']}", f"{entry['auc']:.4f}", f"{entry['logloss']:.4f}",
            event["outcome"], event["time"][:16], data, fingerprint(lineage["settings"])[:8], lineage["code"][:8],
            versions.get(lineage["parent"], lineage["parent"] or "-"),
        ])  # fmt: skip
    print_table(["version", "AUC", "logloss", "last event", "at (UTC)", "data", "settings", "code", "parent"], rows)


@click.command()
@click.argument("version", required=False)
@reason_option
def promote(version: str | None, reason: str) -> None:
    """Make a version the champion, overriding the comparison.

    With no VERSION, the newest.

    \b
    Example:
      ctrflow promote 7 --reason 'the old one lacks the new campaign'
    """
    registry = _registry()
    if version is not None and not version.removeprefix("v").isdecimal():
        raise UsageError(f"'{version}' is not a version number. `ctrflow models` lists them.")
    number = (
        int(version.removeprefix("v"))
        if version
        else max((record["version"] for record in registry.records), default=1)
    )
    registry.promote(number, reason)
    print(f"Version {number} is the champion.")


@click.command()
@reason_option
def rollback(reason: str) -> None:
    """Go back to the previous champion. No later run undoes this.

    \b
    Example:
      ctrflow rollback --reason 'bids fell'
    """
    print(f"Version {_registry().rollback(reason)} is the champion again.")
