"""What text is worth for items that the model has never seen, with plain `init` and default settings.

upworthy  Headlines with counts of impressions and clicks. Whole A/B tests go to one split.
ml1m      MovieLens-1M with a tenth of its films held out whole for the test, and a twentieth for validation.
"""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import hardware, own_split, parser, project, report, show
from ctrflow.config.project import Project
from ctrflow.evaluation.metrics import auc
from ctrflow.scoring.scorer import load
from ctrflow.stages import encode, evaluate, export, prepare, train, validate

SPLITS = ("train", "valid", "test")
RESAMPLES = 200


def trained(folder, files, settings):
    """Projects share their texts' vectors, as the runs of one project do."""
    project(folder, *own_split(*files), settings=settings)
    (cache := folder.parent / "texts").mkdir(exist_ok=True)
    (folder / ".ctrflow").mkdir(exist_ok=True)
    (folder / ".ctrflow/texts").symlink_to(cache)
    for stage in (prepare, validate, encode, train, evaluate):
        stage.run(Project(folder))
    return folder


def upworthy(args):
    files = [args.sets / "upworthy" / f"{split}.parquet" for split in SPLITS]
    cases = {
        "no text": {"features.headline.kind": "ignore"},
        "words": {},
        "words and encoder": {"features.headline.encoder": args.encoder},
    }
    show("upworthy", "AUC", "by seed", "logloss")
    for name, settings in cases.items():
        runs = [
            report(trained(args.work / "upworthy", files, settings | {"train.seed": seed}), "metrics")
            for seed in range(args.seeds)
        ]
        aucs = [each["auc"] for each in runs]
        logloss = np.mean([each["logloss"] for each in runs])
        show(name, f"{np.mean(aucs):.4f}", ", ".join(f"{each:.4f}" for each in aucs), f"{logloss:.5f}")


def cold_films(args):
    rows = pl.concat(pl.read_parquet(args.sets / "ml1m" / f"{split}.parquet") for split in SPLITS)
    # The year is a column already, so the title goes without it.
    rows = rows.with_columns(title=pl.col("item_id").str.replace(r"\s*\(\d{4}\)$", ""))
    films = rows["item_id"].unique().sort()
    films = films.gather(np.random.RandomState(0).permutation(len(films)))
    held_out = {"test": films[: len(films) // 10], "valid": films[len(films) // 10 : len(films) * 3 // 20]}
    held_out["train"] = films[len(films) * 3 // 20 :]
    args.work.mkdir(parents=True, exist_ok=True)
    files = [args.work / f"cold-{split}.parquet" for split in SPLITS]
    for split, path in zip(SPLITS, files, strict=True):
        rows.filter(pl.col("item_id").is_in(held_out[split].implode())).write_parquet(path)
    return files


def gain_interval(test, scores, baseline):
    """Of the mean AUC over the seeds. Films are drawn whole, since one film's rows share its luck."""
    labels = test["label"].to_numpy()
    _, film = np.unique(test["item_id"].to_numpy(), return_inverse=True)
    films = film.max() + 1
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(films, size=films), minlength=films)[film].astype(float)
        seed = rng.integers(len(scores))
        gains.append(auc(labels, scores[seed], weights) - auc(labels, baseline[seed], weights))
    return np.quantile(gains, [0.025, 0.975])


def ml1m(args):
    files = cold_films(args)
    test = pl.read_parquet(files[-1])
    cases = {
        "no text": {"kind": "ignore"},
        "words": {"kind": "text"},
        "words and encoder": {"kind": "text", "encoder": args.encoder},
    }
    show("ml1m, new films", "AUC", "by seed", "gain, 95% interval")
    scores = {}
    for name, title in cases.items():
        scores[name] = []
        for seed in range(args.seeds):
            folder = trained(args.work / "ml1m-cold", files, {"features.title": title, "train.seed": seed})
            export.write_bundle(Project(folder), folder / "bundle")
            scores[name].append(load(folder / "bundle").score(test, allow_drift=True))
        aucs = [auc(test["label"].to_numpy(), each, np.ones(len(test))) for each in scores[name]]
        low, high = gain_interval(test, scores[name], scores["no text"])
        show(name, f"{np.mean(aucs):.4f}", ", ".join(f"{each:.4f}" for each in aucs), f"{low:+.4f} to {high:+.4f}")


def main():
    options = parser(__doc__)
    options.add_argument("sets", type=lambda path: Path(path).resolve(), help="the folder that event_sets.py wrote")
    options.add_argument("--only", choices=["upworthy", "ml1m"])
    options.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    print(hardware())
    for benchmark in (upworthy, ml1m):
        if args.only in (None, benchmark.__name__):
            benchmark(args)


if __name__ == "__main__":
    main()
