"""Real logs judged forward in time, on the sets of event_sets.py, and what each part is worth.

kuairand   `init` on the training and validation days and one `dvc repro`. Then each test day (UTC) is scored
           without its labels, added to the log, and followed by `ctrflow refresh`.
ml1m_time  Its own three files. Each test row has its past as of the start of its day.
"""

import shutil
from pathlib import Path

import polars as pl
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.harness import hardware, own_split, parser, project, report, run, show
from ctrflow.config.loading import update_file
from ctrflow.config.project import Project

OUTCOMES = ["long_view", "like"]
VARIANTS = ("defaults", "no refit", "attention", "no history", "no rates or history")


def vary(folder, variant):
    features = Project(folder).settings.features
    histories = [name for name, feature in features.items() if feature.kind == "history"]
    past = [name for name, feature in features.items() if feature.needs_time]
    changes = {
        "defaults": {},
        "no refit": {("train", "refit"): False},
        "attention": {("features", name, "pooling"): "attention" for name in histories},
        "no history": {("features", name, "kind"): "ignore" for name in histories},
        "no rates or history": {("features", name, "kind"): "ignore" for name in past},
    }
    update_file(folder / "params.yaml", changes[variant])


def scores_of(folder, rows, *options):
    rows.drop("label").write_parquet(folder / "today.parquet")
    run("ctrflow", "score", "today.parquet", "-o", "scores.parquet", *options, cwd=folder)
    return pl.read_parquet(folder / "scores.parquet")["probability"]


def show_figures(name, variant, seed, labels, scores):
    show(name, variant, seed, f"{roc_auc_score(labels, scores):.4f}", f"{log_loss(labels, scores):.4f}")


def day_by_day(source, work, variant, seed):
    train, valid, test = (
        pl.read_parquet(source / f"{part}.parquet").drop(OUTCOMES) for part in ("train", "valid", "test")
    )
    log = work / "kuairand-log"
    shutil.rmtree(log, ignore_errors=True)
    log.mkdir(parents=True)
    train.write_parquet(log / "train.parquet")
    valid.write_parquet(log / "valid.parquet")
    folder = project(work / "kuairand", "--data", log, settings={"train.seed": seed})
    vary(folder, variant)
    run("dvc", "repro", cwd=folder)
    test = test.sort(pl.col("time").dt.date(), maintain_order=True)
    if variant == "defaults":
        show_figures("kuairand", "no refresh", seed, test["label"], scores_of(folder, test))
    scores = []
    for (day,), rows in test.group_by(pl.col("time").dt.date(), maintain_order=True):
        scores.append(scores_of(folder, rows))
        rows.write_parquet(log / f"{day}.parquet")
        if variant != "no rates or history":
            run("ctrflow", "refresh", cwd=folder)
    show_figures("kuairand", variant, seed, test["label"], pl.concat(scores))


def own_files(source, work, variant, seed):
    files = [source.resolve() / f"{part}.parquet" for part in ("train", "valid", "test")]
    folder = project(work / "ml1m_time", *own_split(*files), settings={"train.seed": seed})
    vary(folder, variant)
    run("dvc", "repro", cwd=folder)
    figures = report(folder, "export")["metrics"]
    show("ml1m_time", variant, seed, f"{figures['auc']:.4f}", f"{figures['logloss']:.4f}")


def main():
    protocols = {"kuairand": day_by_day, "ml1m_time": own_files}
    options = parser(__doc__)
    options.add_argument("sets", type=Path, help="the folder that event_sets.py wrote")
    options.add_argument("--only", nargs="+", default=list(protocols))
    options.add_argument("--variants", nargs="+", default=VARIANTS, choices=VARIANTS)
    options.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = options.parse_args()
    print(hardware())
    show("set", "variant", "seed", "AUC", "logloss")
    for name in args.only:
        for variant in args.variants:
            if name == "ml1m_time" and variant == "no refit":
                continue  # Own files are never refitted.
            for seed in args.seeds:
                protocols[name](args.sets / name, args.work, variant, seed)


if __name__ == "__main__":
    main()
