"""Attention against the mean of a history, on a simulated log in which each user has a few interests."""

import numpy as np
import polars as pl

from benchmarks.harness import parser, project, report, run, show
from ctrflow.data.times import DAY

ADS = 240
TOPICS = 24
INTERESTS = 3


def log(days, users, rows_a_day, seed):
    """An ad is clicked far more often by those who care for its topic. The topic is in no column."""
    rng = np.random.default_rng(seed)
    rows = days * rows_a_day
    interests = rng.integers(TOPICS, size=(users, INTERESTS))
    user = rng.integers(users, size=rows)
    ad = rng.integers(ADS, size=rows)
    cares = (interests[user] == (ad % TOPICS)[:, None]).any(1)
    return pl.DataFrame(
        {
            "time": 20_000 * DAY + np.sort(rng.integers(days * DAY, size=rows)),
            "user": "u" + pl.Series(user).cast(pl.String),
            "ad": "ad" + pl.Series(ad).cast(pl.String),
            "click": (rng.random(rows) < np.where(cares, 0.7, 0.05)).astype(np.int8),
        }
    )


def main():
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    show("seed", "pooling", "test AUC", "95% interval", "logloss")
    for seed in range(args.seeds):
        log(days=10, users=3000, rows_a_day=30_000, seed=seed).write_parquet(args.work / "interests.parquet")
        for pooling in ("mean", "attention"):
            # The user's own vector would learn the interests too, and hide what the pooling does.
            settings = {
                "features.user.kind": "ignore",
                "features.history": {"kind": "history", "by": ["user"], "of": "ad", "pooling": pooling},
                "train.seed": seed,
                "train.search_trials": 1,
            }
            folder = project(args.work / "interests", "--data", args.work / "interests.parquet", settings=settings)
            run("dvc", "repro", "evaluate", cwd=folder)
            auc = report(folder, "evaluation")["auc"]
            interval = f"{auc['low']:.4f} to {auc['high']:.4f}"
            show(seed, pooling, f"{auc['value']:.4f}", interval, f"{report(folder, 'metrics')['logloss']:.4f}")


if __name__ == "__main__":
    main()
