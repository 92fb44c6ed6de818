"""Default settings on a simulated report of counts, and on the same rows written out. Both are tested on one file."""

import numpy as np
import polars as pl

from benchmarks.harness import hardware, own_split, parser, project, report, run, show
from ctrflow.evaluation.metrics import measure, sigmoid

# (ads, sites, days, the median row's impressions)
REPORTS = {"many small rows": (400, 20, 5, 4), "few large rows": (30, 5, 3, 600)}


def simulate(ads, sites, days, median, seed):
    """Each ad and site has an effect, and so has each pair. A few rows hold most of the impressions."""
    effects, rng = np.random.default_rng(0), np.random.default_rng(seed)
    tastes = effects.normal(0, 0.6, (ads, 3)) @ effects.normal(0, 0.6, (3, sites))
    logits = effects.normal(-3, 0.7, (ads, 1)) + effects.normal(0, 0.4, sites) + tastes
    _, ad, site = np.indices((days, ads, sites)).reshape(3, -1)
    shown = np.ceil(rng.lognormal(np.log(median), 1.5, len(ad))).astype(int)
    rates = sigmoid(logits[ad, site])
    return pl.DataFrame(
        {"ad_id": ad, "site_id": site, "impressions": shown, "clicks": rng.binomial(shown, rates)}
    ), rates


def written_out(rows):
    numbered = rows.with_columns(n=pl.int_ranges("impressions")).explode("n")
    single = numbered.select("ad_id", "site_id", click=(pl.col("n") < pl.col("clicks")).cast(pl.Int8))
    return single.sample(fraction=1, shuffle=True, seed=0)


def main():
    args = parser(__doc__).parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print(hardware())
    show("report", "form", "training rows", "AUC", "logloss", "predicted/observed", "training, s")
    for name, (ads, sites, days, median) in REPORTS.items():
        splits = [simulate(ads, sites, length, median, seed) for seed, length in enumerate((days, 1, days), 1)]
        for form, convert in (("counts", lambda rows: rows), ("written out", written_out)):
            files = [args.work / f"counts-{split}.parquet" for split in ("train", "valid", "test")]
            for (rows, _), path in zip(splits, files, strict=True):
                convert(rows).write_parquet(path)
            folder = project(args.work / "counts", *own_split(*files))
            run("dvc", "repro", "evaluate", cwd=folder)
            figures = [f"{report(folder, 'metrics')[key]:.4f}" for key in ("auc", "logloss", "predicted_over_observed")]
            show(name, form, f"{len(convert(splits[0][0])):,}", *figures, f"{report(folder, 'train')['seconds']:.0f}")
        test, rates = splits[-1]
        best = measure((test["clicks"] / test["impressions"]).to_numpy(), rates, test["impressions"].to_numpy())
        show(name, "the true rates", "", f"{best['auc']:.4f}", f"{best['logloss']:.4f}", "", "")


if __name__ == "__main__":
    main()
