"""Commands that keep a champion fresh, and say how it does."""

import sys

import click

from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.pointer import version_of
from ctrflow.cli.options import current_project
from ctrflow.cli.tables import print_table
from ctrflow.files import json_text
from ctrflow.locks import locked
from ctrflow.machine import lasting_objects
from ctrflow.storage.location import Location, locate


@click.command()
def refresh() -> None:
    """Bring the champion's rates, histories and side tables up to the data, with no training.

    New files are validated first. The result is a new version, which `ctrflow rollback` undoes.

    \b
    Example:
      cp yesterday.csv data/log/ && ctrflow refresh
    """
    project = current_project()
    with lasting_objects():
        from ctrflow.daily import refresh as refreshing

    with locked(project.state / "run.lock"):
        print(refreshing.refresh(project))


def _model_path(model: str | None) -> Location | None:
    """A number is a version. A folder with such a name is given as ./7."""
    if model is None:
        return None
    if not model.removeprefix("v").isdecimal():
        return locate(model)
    from ctrflow.registry.store import Registry

    return Registry(current_project().registry).bundle(int(model.removeprefix("v")), verify=False).folder


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


@click.command()
@click.argument("inputs", metavar="FILE...", nargs=-1, required=True)
@click.option("--model", metavar="VERSION|BUNDLE", help="A version's number, or a bundle. Default: the champion.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with the names of reports/metrics.json.")
def evaluate(inputs: tuple[str, ...], model: str | None, as_json: bool) -> None:
    """Measure a model on labelled rows, as it is served.

    A FILE may also be a folder or a glob.

    \b
    Examples:
      ctrflow evaluate yesterday.csv
      ctrflow evaluate 'week/*.parquet' --model 7 --json
    """
    with lasting_objects():
        from ctrflow.daily import evaluate as evaluating
        from ctrflow.data.sources import list_files
        from ctrflow.evaluation.by_label import MORE_LABELS
        from ctrflow.scoring.scorer import Scorer

    scorer = read_whole(_model_path(model), Scorer)
    found = evaluating.evaluate(scorer, [path for pattern in inputs for path in list_files(pattern)])
    version = version_of(scorer.bundle)
    manifest = scorer.bundle.manifest
    if as_json:
        about = {"version": version, "bundle": scorer.bundle.id, "refitted": bool(manifest.judged)}
        print(
            json_text(found.figures | about | {"known_rows": found.known_rows, "simulated": manifest.lineage.simulated})
        )
    else:
        others = found.figures.get(MORE_LABELS, {})
        shown = [name for name in found.figures if "_error" not in name and name != MORE_LABELS]
        columns = [found.figures, *others.values()]
        head = f"version {version}" if version else f"bundle {scorer.bundle.id}"
        print_table(["", head, *others], ([name, *(_figure(own[name]) for own in columns)] for name in shown))
    if found.known_rows:
        print(
            f"{found.known_rows:,} of these rows are from the model's own training data, so the figures flatter it. "
            "Measure it on later rows.",
            file=sys.stderr,
        )
