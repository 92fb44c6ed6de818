"""Commands that use a model on rows."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import resolve
from ctrflow.cli.options import PATH, model_option
from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.machine import lasting_objects

EXPLAINED_ROWS, IMPORTANCE_ROWS, SHOWN = 1000, 20_000, 10


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", "-o", type=PATH, required=True, help="A .csv, .tsv or .parquet file; - is standard output.")
@model_option
@click.option("--keep", metavar="COL", multiple=True, help="A column to copy beside the score; may repeat.")
@click.option("--allow-drift", is_flag=True, help="Score even if a known column is now all unknown.")
@click.option("--allow-bad-rows", is_flag=True, help="Give unreadable rows an empty score.")
@click.option("--encoding", help="The input's text encoding, if not that of the training files.")
@click.option("--decimal-comma/--decimal-point", default=None, help="How numbers are written. Default: as in training.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="cuda needs onnxruntime-gpu.")
@click.option(
    "--engine", type=click.Choice(["local", "ray"]), default="local", help="ray scores files side by side on a cluster."
)
@click.option("--address", help="The Ray cluster. Default: the project's ray.address.")
def score(
    inputs: tuple[str, ...],
    out: Path,
    model: Path | None,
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

    An INPUT is a file, a folder or a glob; - is standard input.

    \b
    Examples:
      ctrflow score new.csv -o scores.csv --keep request_id
      ctrflow score 'day=*/' -o scores.parquet --model /srv/bundle
      zcat new.csv.gz | ctrflow score - -o -
    """
    # The bundle's checksums are worked out while the libraries load.
    with lasting_objects(), ThreadPoolExecutor(1) as pool:
        opened = pool.submit(lambda: Bundle.open(resolve(model)))
        from ctrflow.data.sources import STANDARD_STREAM, list_files
        from ctrflow.progress import progress
        from ctrflow.scoring.batch import Engine, Options, on_threads, score_files
        from ctrflow.scoring.scorer import Scorer

    run: Engine = on_threads
    if engine == "ray":
        from ctrflow.scoring.on_ray import on_ray

        project = Project.find()
        run = partial(on_ray, address or (project.settings.ray.address if project.params.exists() else None))
    elif address:
        raise UsageError("--address needs --engine ray.")
    bundle = opened.result()
    files = [path for pattern in inputs for path in ([STANDARD_STREAM] if pattern == "-" else list_files(pattern))]
    format = {
        key: value for key, value in {"encoding": encoding, "decimal_comma": decimal_comma}.items() if value is not None
    }
    options = Options(list(dict.fromkeys(keep)), allow_drift, allow_bad_rows)
    with progress("Scoring") as advance:
        summary = score_files(Scorer(bundle, device, **format), files, out, options, run, advance)
    notes = ["This model was trained on simulated data."] * bundle.manifest["lineage"]["simulated"] + summary.notes
    print(
        *notes,
        f"Wrote {summary.rows:,} scores to {'standard output' if out == STANDARD_STREAM else out}.",
        sep="\n",
        file=sys.stderr,
    )


@click.command()
@click.argument("rows", type=PATH, required=False)
@model_option
def explain(rows: Path | None, model: Path | None) -> None:
    """Show which columns and pairs matter, or explain given rows.

    ROWS is a file of up to 1,000 rows to explain one by one.

    \b
    Examples:
      ctrflow explain              # writes reports/explain.json
      ctrflow explain odd.csv      # writes reports/contributions.json
    """
    import polars as pl

    from ctrflow.features.dataset import held_out_sample
    from ctrflow.files import read_json_or, write_json
    from ctrflow.pipeline.runner import STAGES
    from ctrflow.report.explain import contributions, importance, pair_strengths
    from ctrflow.report.page import write_report
    from ctrflow.scoring.scorer import load

    project, scorer = Project.find(), load(model)
    if not project.encoded.exists():
        raise UsageError("Explanations use the project's test rows. Run `dvc repro` in a project first.")
    typed, test = held_out_sample(project.encoded, IMPORTANCE_ROWS)
    held_out = scorer.reader.conform(typed)
    if rows:
        given = [held_out.clear()]
        for parse in scorer.reader.blocks(rows, str(rows)):
            (block := parse()).refuse_bad_rows()
            given.append(block.rows)
            if sum(map(len, given)) > EXPLAINED_ROWS:
                raise UsageError(f"{rows}: the limit is {EXPLAINED_ROWS:,} rows. Give fewer.")
        explained = contributions(scorer, pl.concat(given), held_out)
        write_json(project.report("contributions"), explained)
        for number, row in enumerate(explained[:SHOWN], 1):
            parts = sorted(row["contributions"].items(), key=lambda part: -abs(part[1]))
            named = ", ".join(f"{name} {value:+.3f}" for name, value in parts[:5])
            print(
                f"Row {number}: logit {row['logit']:.3f} = base {row['base']:.3f}, {named}, "
                f"others {sum(v for _, v in parts[5:]):+.3f}"
            )
        print(f"All rows and columns: {project.report('contributions')}")
        return
    columns, pairs = importance(scorer, held_out, test.labels, test.weights), pair_strengths(scorer, held_out)
    write_json(
        project.report("explain"),
        {"bundle": scorer.bundle.id, "rows": len(test), "importance": columns, "pairs": pairs},
    )
    print_table(
        ["column, when shuffled", "logloss rise", "AUC fall"],
        ([c["column"], f"{c['logloss_rise']:.5f}", f"{c['auc_fall']:.5f}"] for c in columns),
    )
    if pairs:
        print()
        print_table(
            ["pair in the FM term", "strength"],
            ([" x ".join(p["fields"]), f"{p['strength']:.4f}"] for p in pairs[:SHOWN]),
        )
    if not read_json_or(project.outcome, None):
        write_report(project, STAGES, None)
