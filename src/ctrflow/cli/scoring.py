"""Commands that use a model on rows."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ctrflow.cli.tables import print_table
from ctrflow.config.project import Project
from ctrflow.errors import UsageError

ModelOption = Annotated[
    Path | None, typer.Option(metavar="BUNDLE", help="A bundle's folder. Default: the project's champion.")
]
EXPLAINED_ROWS, IMPORTANCE_ROWS, SHOWN = 1000, 20_000, 10


def score(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Files, folders or globs; - is standard input.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="A .csv, .tsv or .parquet file; - is standard output.")],
    model: ModelOption = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column to copy beside the score; may repeat.")
    ] = None,
    allow_drift: Annotated[
        bool, typer.Option("--allow-drift", help="Score even if a known column is now all unknown.")
    ] = False,
    allow_bad_rows: Annotated[
        bool, typer.Option("--allow-bad-rows", help="Give unreadable rows an empty score.")
    ] = False,
    encoding: Annotated[
        str | None, typer.Option(help="The input's text encoding, if not that of the training files.")
    ] = None,
    decimal_comma: Annotated[
        bool | None,
        typer.Option("--decimal-comma/--decimal-point", help="How numbers are written. Default: as in training."),
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="cuda needs onnxruntime-gpu.")] = "cpu",
    engine: Annotated[
        Literal["local", "ray"], typer.Option(help="ray scores files side by side on a cluster.")
    ] = "local",
    address: Annotated[str | None, typer.Option(help="The Ray cluster. Default: the project's ray.address.")] = None,
) -> None:
    """Write one click probability for each input row, in order.

    \b
    Examples:
      ctrflow score new.csv -o scores.csv --keep request_id
      ctrflow score 'day=*/' -o scores.parquet --model /srv/bundle
      zcat new.csv.gz | ctrflow score - -o -
    """
    from ctrflow.bundle.manifest import Bundle
    from ctrflow.bundle.pointer import resolve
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
    bundle = Bundle.open(resolve(model))
    files = [path for pattern in inputs for path in ([STANDARD_STREAM] if pattern == "-" else list_files(pattern))]
    format = {
        key: value for key, value in {"encoding": encoding, "decimal_comma": decimal_comma}.items() if value is not None
    }
    options = Options(list(dict.fromkeys(keep or ())), allow_drift, allow_bad_rows)
    with progress("Scoring") as advance:
        summary = score_files(Scorer(bundle, device, **format), files, out, options, run, advance)
    notes = ["This model was trained on simulated data."] * bundle.manifest["lineage"]["simulated"] + summary.notes
    print(
        *notes,
        f"Wrote {summary.rows:,} scores to {'standard output' if out == STANDARD_STREAM else out}.",
        sep="\n",
        file=sys.stderr,
    )


def explain(
    rows: Annotated[
        Path | None, typer.Argument(metavar="[ROWS]", help="A file of up to 1,000 rows to explain one by one.")
    ] = None,
    model: ModelOption = None,
) -> None:
    """Show which columns and pairs matter, or why given rows score as they do.

    \b
    Examples:
      ctrflow explain              # writes reports/explain.json
      ctrflow explain odd.csv      # writes reports/contributions.json
    """
    import polars as pl

    from ctrflow.features.dataset import held_out_sample
    from ctrflow.files import read_json_or, write_json
    from ctrflow.report.explain import contributions, importance, pair_strengths
    from ctrflow.report.page import write_report
    from ctrflow.scoring.scorer import load
    from ctrflow.stages.runner import STAGES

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
