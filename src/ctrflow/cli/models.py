"""Commands about the registry and what it holds."""

import json
from pathlib import Path

import click

from ctrflow.cli.options import PATH, model_option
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


@click.command()
@click.option("--standalone", type=PATH, metavar="OUT.onnx", help="One ONNX file that takes the raw columns.")
@click.option("--embeddings", type=PATH, metavar="OUT.parquet", help="The vectors, with their raw values.")
@click.option("--bundle", type=PATH, metavar="DIR", help="A copy of the bundle.")
@model_option
def export(standalone: Path | None, embeddings: Path | None, bundle: Path | None, model: Path | None) -> None:
    """Write the model for use elsewhere.

    \b
    Examples:
      ctrflow export --standalone model.onnx
      ctrflow export --embeddings vectors.parquet --bundle models/live
    """
    from ctrflow.bundle.manifest import Bundle
    from ctrflow.bundle.pointer import resolve

    if not (outs := [out for out in (standalone, embeddings, bundle) if out]):
        raise UsageError("Give --standalone, --embeddings or --bundle.")
    source = Bundle.open(resolve(model))
    if inside := [out for out in outs if out.resolve().is_relative_to(source.folder.resolve())]:
        raise UsageError(f"{inside[0]} is inside the bundle, which must not change. Choose another place.")
    if standalone:
        from ctrflow.export.standalone import write_standalone

        write_standalone(source, standalone)
    if embeddings:
        from ctrflow.export.embeddings import write_embeddings

        write_embeddings(source, embeddings)
    if bundle:
        source.copy_to(bundle)
    print(f"Wrote {', '.join(map(str, outs))}.")
