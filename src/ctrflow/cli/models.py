"""Commands about the registry and what it holds."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ctrflow.cli.options import current_project
from ctrflow.cli.tables import print_table
from ctrflow.errors import UsageError
from ctrflow.files import fingerprint

if TYPE_CHECKING:
    from ctrflow.bundle.contents import Lineage
    from ctrflow.bundle.record import Version
    from ctrflow.registry.store import Registry

HEADS = ["version", "AUC", "logloss", "last event", "at (UTC)", "data", "settings", "code", "parent"]
reason_option = click.option("--reason", default="", help="Why; kept in the registry.")


def _registry() -> "Registry":
    from ctrflow.registry.store import Registry

    return Registry(current_project().registry)


def _lineage(registry: "Registry", version: "Version") -> "Lineage | None":
    """None for a version that is not pulled."""
    if not registry.is_on_disk(version.version):
        return None
    return registry.bundle(version.version, verify=False).manifest.lineage


def _entry(registry: "Registry", version: "Version") -> dict[str, Any]:
    lineage = _lineage(registry, version)
    return {
        "version": version.version,
        "champion": version.version == registry.champion,
        **version.metrics,
        "id": version.id,
        "metrics": version.metrics,
        "events": [asdict(event) for event in version.events],
        "refreshed_from": version.refreshed_from,
        "lineage": asdict(lineage) if lineage else None,
    }


def _row(registry: "Registry", version: "Version") -> list[object]:
    name = f"{version.version} (champion)" if version.version == registry.champion else version.version
    figures = [f"{version.metrics[metric]:.4f}" for metric in ("auc", "logloss")]
    row = [name, *figures, version.last.outcome, version.last.time[:16]]
    if not (lineage := _lineage(registry, version)):
        return [*row, "not pulled", "-", "-", "-"]
    data = f"{lineage.rows['train']:,} rows to {lineage.files[-1].path}"
    if lineage.simulated:
        data += " (simulated)"
    if trained := registry.find(version.refreshed_from):
        data = f"version {trained.version}, refreshed"
    parent = registry.find(lineage.parent)
    parent_name = parent.version if parent else lineage.parent or "-"
    return [*row, data, fingerprint(lineage.settings)[:8], lineage.code[:8], parent_name]


def _restate_report(registry: "Registry") -> None:
    from ctrflow.report.page import restate_champion

    restate_champion(registry.project)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print everything, as a JSON list.")
def models(as_json: bool) -> None:
    """List the versions, with their figures and lineage.

    \b
    Example:
      ctrflow models --json
    """
    registry = _registry()
    stored = [version for version in registry.versions if version.stored]
    if as_json:
        print(json.dumps([_entry(registry, version) for version in stored], indent=1))
    elif stored:
        print_table(HEADS, [_row(registry, version) for version in stored])
    else:
        print("There are no models yet. Run `dvc repro`.")


@click.command()
@click.argument("version", required=False)
@reason_option
def promote(version: str | None, reason: str) -> None:
    """Make a version the champion, overriding the comparison.

    With no VERSION, the newest that was trained.

    \b
    Example:
      ctrflow promote 7 --reason 'the old one lacks the new campaign'
    """
    registry = _registry()
    if version is None:
        number = max((stored.version for stored in registry.versions if not stored.refreshed_from), default=1)
    elif version.removeprefix("v").isdecimal():
        number = int(version.removeprefix("v"))
    else:
        raise UsageError(f"'{version}' is not a version number. `ctrflow models` lists them.")
    registry.promote(number, reason)
    print(f"Version {number} is the champion.")
    _restate_report(registry)


@click.command()
@click.option("--weights", is_flag=True, help="Go back past the champion's refreshes, to the model before it.")
@reason_option
def rollback(weights: bool, reason: str) -> None:
    """Go back to the previous champion. No later run undoes this.

    \b
    Example:
      ctrflow rollback --reason 'bids fell'
    """
    registry = _registry()
    restored = registry.rollback(reason, past_refreshes=weights)
    print(f"Version {restored} is the champion again.")
    if registry.version(restored).last.tables_only:
        print("That undid a refresh, so the weights are the same. `ctrflow rollback --weights` goes back to others.")
    _restate_report(registry)
