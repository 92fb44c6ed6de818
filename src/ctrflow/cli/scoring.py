"""Commands that use a model on rows."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import click

from ctrflow.bundle.loading import read_whole
from ctrflow.cli.options import LOCATION, address_option, device_option, model_option, ray_address
from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.machine import lasting_objects
from ctrflow.storage.location import Location

if TYPE_CHECKING:
    import polars as pl

    from ctrflow.layout import Examples
    from ctrflow.more_labels import MoreLabel
    from ctrflow.scoring.scorer import Scorer

EXPLAINED_ROWS = 1000
IMPORTANCE_ROWS = 20_000
LINES_SHOWN = 10
COLUMNS_SHOWN = 5


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", "-o", type=LOCATION, required=True, help="A .csv, .tsv or .parquet file; - is standard output.")
@model_option
@click.option("--keep", metavar="COL", multiple=True, help="A column to copy beside the score; may repeat.")
@click.option("--allow-drift", is_flag=True, help="Score even a feed that looks broken.")
@click.option("--allow-bad-rows", is_flag=True, help="Give unreadable rows an empty score.")
@click.option("--encoding", help="The input's text encoding, if not that of the training files.")
@click.option("--decimal-comma/--decimal-point", default=None, help="How numbers are written. Default: as in training.")
@device_option
@click.option(
    "--engine", type=click.Choice(["local", "ray"]), default="local", help="ray scores files side by side on a cluster."
)
@address_option
def score(
    inputs: tuple[str, ...],
    out: Location,
    model: Location | None,
    keep: tuple[str, ...],
    allow_drift: bool,
    allow_bad_rows: bool,
    encoding: str | None,
    decimal_comma: bool | None,
    device: str,
    engine: str,
    address: str | None,
) -> None:
    """Write one click probability for each input row, in order.

    An INPUT is a file, a folder, a glob or a lake table, here or at a URL; - is standard input.

    \b
    Examples:
      ctrflow score new.csv -o scores.csv --keep request_id
      ctrflow score 'day=*/' -o scores.parquet --model /srv/bundle
      zcat new.csv.gz | ctrflow score - -o -
    """
    # The bundle's checksums are worked out while the libraries load.
    with lasting_objects(), ThreadPoolExecutor(1) as pool:
        opened = pool.submit(read_whole, model, lambda bundle: bundle)
        from ctrflow.data.sources import STANDARD_STREAM, DataFile, list_files
        from ctrflow.progress import progress
        from ctrflow.scoring.batch import Engine, Options, on_threads, score_files
        from ctrflow.scoring.scorer import Scorer

    cluster = ray_address(engine, address)
    run: Engine = on_threads
    if engine == "ray":
        from ctrflow.scoring.on_ray import on_ray

        run = partial(on_ray, cluster)
    given = {"encoding": encoding, "decimal_comma": decimal_comma}
    format = {option: value for option, value in given.items() if value is not None}
    scorer = read_whole(model, lambda bundle: Scorer(bundle, device, **format), opened.result())
    files: list[DataFile] = []
    for pattern in inputs:
        files += [STANDARD_STREAM] if pattern == "-" else list_files(pattern)
    options = Options(list(dict.fromkeys(keep)), allow_drift, allow_bad_rows)
    with progress("Scoring") as advance:
        summary = score_files(scorer, files, out, options, run, advance)

    for caveat in scorer.bundle.manifest.lineage.caveats:
        print(caveat, file=sys.stderr)
    place = "standard output" if out == STANDARD_STREAM else out
    print(*summary.notes, f"Wrote {summary.rows:,} scores to {place}.", sep="\n", file=sys.stderr)


@click.command()
@click.argument("rows", required=False)
@model_option
@click.option("--label", "label_name", metavar="COL", help="One of data.more_labels. Default: the click.")
def explain(rows: str | None, model: Location | None, label_name: str | None) -> None:
    """Show which columns and pairs matter, or explain given rows.

    ROWS is a file of up to 1,000 rows to explain one by one.

    \b
    Examples:
      ctrflow explain              # writes reports/explain.json
      ctrflow explain odd.csv      # writes reports/contributions.json
    """
    from ctrflow.features.dataset import held_out_sample
    from ctrflow.layout import Examples
    from ctrflow.more_labels import judged_rows, with_more_labels
    from ctrflow.scoring.scorer import load

    project = Project.find()
    scorer = load(model)
    if not project.encoded.exists():
        raise UsageError("Explanations use the project's test rows. Run `dvc repro` in a project first.")
    typed, test = held_out_sample(project.encoded, IMPORTANCE_ROWS)
    held_out = scorer.reader.conform(typed)
    label = _label_named(label_name, scorer)
    if rows:
        _explain_rows(project, scorer, held_out, rows, label)
        return
    labels, weights = test.clicks, test.weights
    if label:
        more_labels = scorer.bundle.manifest.more_labels
        outcomes = Examples.of_outcomes(with_more_labels(test.clicks, typed, more_labels), test.weights)
        known, labels, weights = judged_rows(outcomes, label, more_labels)
        if not labels.any():
            raise UsageError(f"--label {label.name}: the project's test rows have none. Add it to data.more_labels.")
        held_out = held_out.filter(known)
    _explain_model(project, scorer, held_out, Examples.of_outcomes(labels, weights), label)


def _label_named(name: str | None, scorer: "Scorer") -> "MoreLabel | None":
    """None for the click."""
    manifest = scorer.bundle.manifest
    labels = {manifest.schema.label: None} | {label.name: label for label in manifest.more_labels}
    if name and name not in labels:
        raise UsageError(f"--label {name}: this model predicts {', '.join(labels)}.")
    return labels[name] if name else None


def _explain_rows(
    project: Project, scorer: "Scorer", held_out: "pl.DataFrame", path: str, label: "MoreLabel | None"
) -> None:
    import polars as pl

    from ctrflow.data.sources import list_files
    from ctrflow.files import write_json
    from ctrflow.report.explain import contributions

    given = [held_out.clear()]
    for parse in (parse for file in list_files(path) for parse in scorer.reader.blocks(file, str(file))):
        block = parse()
        block.refuse_bad_rows()
        given.append(block.rows)
        if sum(map(len, given)) > EXPLAINED_ROWS:
            raise UsageError(f"{path}: the limit is {EXPLAINED_ROWS:,} rows. Give fewer.")
    explained = contributions(scorer, pl.concat(given), held_out, label.column if label else 0)
    write_json(project.report("contributions"), explained)
    for number, row in enumerate(explained[:LINES_SHOWN], 1):
        parts = sorted(row["contributions"].items(), key=lambda part: -abs(part[1]))
        named = ", ".join(f"{name} {value:+.3f}" for name, value in parts[:COLUMNS_SHOWN])
        others = sum(value for _, value in parts[COLUMNS_SHOWN:])
        print(f"Row {number}: logit {row['logit']:.3f} = base {row['base']:.3f}, {named}, others {others:+.3f}")
    print(f"All rows and columns: {project.report('contributions')}")


def _explain_model(
    project: Project, scorer: "Scorer", held_out: "pl.DataFrame", test: "Examples", label: "MoreLabel | None"
) -> None:
    from ctrflow.files import read_json_or, write_json
    from ctrflow.pipeline.runner import STAGES
    from ctrflow.report.explain import importance, pair_strengths
    from ctrflow.report.page import write_report

    columns = importance(scorer, held_out, test.labels, test.weights, label.column if label else 0)
    pairs = pair_strengths(scorer, held_out)
    explained = {"bundle": scorer.bundle.id, "rows": len(test), "importance": columns, "pairs": pairs}
    write_json(project.report("explain"), explained | {"label": label.name if label else None})
    print_table(
        ["column, when shuffled", "logloss rise", "AUC fall"],
        ([column["column"], f"{column['logloss_rise']:.5f}", f"{column['auc_fall']:.5f}"] for column in columns),
    )
    if pairs:
        print()
        print_table(
            ["pair in the FM term", "strength"],
            ([" x ".join(pair["fields"]), f"{pair['strength']:.4f}"] for pair in pairs[:LINES_SHOWN]),
        )
    if not read_json_or(project.outcome, None):
        write_report(project, STAGES, None)
