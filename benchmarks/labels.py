"""Several labels in one model, against a model for each.

kuairand  The set of event_sets.py, on its own three files. Each test row has its past as of the start of its day.
          A label's own model has rates and histories of that label; the joint model has the click's.
funnel    The simulated funnel, against its true probabilities over all impressions.
"""

import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import numpy as np

import ctrflow
from benchmarks.funnel import funnel
from benchmarks.harness import OPEN_GATE, hardware, own_split, parser, project, report, show
from ctrflow.config.loading import parse_assignment, update_file
from ctrflow.config.project import Project

LABELS = ("label", "long_view", "like")
MORE_LABELS = {"data.more_labels": {name: {} for name in LABELS[1:]}}


def alone(label):
    return {"data.label": label} | {f"features.{name}.kind": "ignore" for name in LABELS if name != label}


VARIANTS = {
    "click alone": alone("label"),
    "long_view alone": alone("long_view"),
    "like alone": alone("like"),
    "together": MORE_LABELS,
    "together, mmoe": MORE_LABELS | {"model.name": "mmoe"},
}


def run_stages(folder, *names):
    """In this process, so that no start-up is counted. Returns the seconds."""
    stages = [import_module(f"ctrflow.stages.{name}") for name in names]
    started = time.perf_counter()
    for stage in stages:
        stage.run(Project(folder))
    return time.perf_counter() - started


def kuairand(args, changes):
    files = [args.sets.resolve() / "kuairand" / f"{part}.parquet" for part in ("train", "valid", "test")]
    show("variant", "seed", *(f"{name}: AUC / logloss" for name in LABELS), "rows trained", "train stage, s")
    for variant in args.variants:
        folder = project(args.work / "labels", *own_split(*files), settings=VARIANTS[variant])
        run_stages(folder, "prepare", "validate", "encode")
        runs = defaultdict(list)
        for seed in args.seeds:
            update_file(folder / "params.yaml", changes | {("train", "seed"): seed})
            seconds = run_stages(folder, "train")
            run_stages(folder, "evaluate")
            metrics = report(folder, "metrics")
            by_label = {Project(folder).settings.data.label: metrics} | metrics.get("more_labels", {})
            run = {name: (own["auc"], own["logloss"]) for name, own in by_label.items()}
            run["cost"] = report(folder, "train")["rows_seen"], seconds
            show_run(variant, seed, run)
            for name, figures in run.items():
                runs[name].append(figures)
        show_run(variant, "mean", {name: np.mean(figures, 0) for name, figures in runs.items()})


def show_run(variant, seed, run):
    figures = ["{:.4f} / {:.5f}".format(*run[name]) if name in run else "" for name in LABELS]
    show(variant, seed, *figures, f"{run['cost'][0]:,.0f}", f"{run['cost'][1]:.1f}")


def calibration(args, changes):
    args.work.mkdir(parents=True, exist_ok=True)
    log = args.work / "funnel.parquet"
    funnel(args.rows).drop("true_conversion", "true_like").write_parquet(log)
    settings = {"data.more_labels": {"conversion": {"given": "click"}}, "features.like.kind": "ignore"} | OPEN_GATE
    folder = project(args.work / "labels", "--data", log, settings=settings)
    update_file(folder / "params.yaml", changes)
    run_stages(folder, "prepare", "validate", "encode", "train", "evaluate", "gate", "export")
    rows = funnel(args.rows, seed=1)
    scores = ctrflow.load(Project(folder).candidate).score_all(rows)
    predicted, truth = scores["probability_conversion"], rows["true_conversion"].to_numpy()
    fifths = np.array_split(np.argsort(predicted), 5)
    show("predicted over true conversions", "by fifth of the score, from the lowest", "rows above their click")
    show(
        f"{predicted.sum() / truth.sum():.3f}",
        " ".join(f"{predicted[fifth].sum() / truth[fifth].sum():.3f}" for fifth in fifths),
        (predicted > scores["probability"]).sum(),
    )


def main():
    protocols = {"kuairand": kuairand, "funnel": calibration}
    options = parser(__doc__)
    options.add_argument("sets", type=Path, help="the folder that event_sets.py wrote")
    options.add_argument("--only", nargs="+", default=list(protocols), choices=list(protocols))
    options.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=list(VARIANTS))
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options.add_argument("--rows", type=int, default=200_000, help="of the funnel")
    options.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="under train, for every variant"
    )
    args = options.parse_args()
    print(hardware())
    for name in args.only:
        protocols[name](args, dict(map(parse_assignment, args.set)))


if __name__ == "__main__":
    main()
