"""The accuracy table: ctrflow's defaults, scored through the shipped bundle, beside the peers' best."""

import sys

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.harness import HERE, hardware, own_split, parser, peer, project, run, show

NUMERIC = {
    "criteo": [f"I{i}" for i in range(1, 14)],
    "movielens": [],
    "adult": ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours"],
    "implicit": [],
}
PEER_OPTIONS = {
    "criteo": "--min-count 5",
    "movielens": "--min-count 2 --numeric",
    "adult": "--min-count 2 --numeric fnlwgt capital_gain capital_loss",
    "implicit": "--min-count 2 --numeric",
}
PEER_RUNS = [
    "fuxictr --dropout 0.2 --l2 1e-3",
    "fuxictr --dropout 0.2 --l2 1e-5",
    "fuxictr --dropout 0.2 --l2 5e-2 --batch-norm",
    "rechub --dropout 0.2 --l2 1e-3",
    "deepctr --l2 1e-5 --hidden 256 128",
    "lightgbm",
]


def ours(folder, files, numeric, multi, seed):
    test = pl.read_csv(files[2], infer_schema=False)
    kinds = {name: "numeric" if name in numeric else "categorical" for name in test.columns if name != "label"}
    settings = {f"features.{name}.kind": kind for name, kind in (kinds | dict.fromkeys(multi, "multi")).items()}
    project(folder, *own_split(*files), settings=settings | {"train.seed": seed})
    seconds = run("dvc", "repro", cwd=folder).seconds
    run("ctrflow", "score", files[2], "-o", "scores.csv", cwd=folder)
    labels, scores = test["label"].cast(int).to_numpy(), pl.read_csv(folder / "scores.csv")["probability"].to_numpy()
    error = 1.96 * np.sqrt(np.square(labels - scores).sum()) / labels.sum()
    return roc_auc_score(labels, scores), log_loss(labels, scores), scores.sum() / labels.sum(), error, seconds


def main():
    options = parser(__doc__)
    options.add_argument("data", help="the folder with the Criteo sample and Adult")
    options.add_argument("--sets", nargs="+", default=list(NUMERIC))
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--peer-runs", type=int, default=len(PEER_RUNS), help="only the first so many")
    options.add_argument("--multi", nargs="*", default=[], help="columns to treat as multi-valued, such as genres")
    args = options.parse_args()
    if not (args.work / "implicit").exists():
        run(sys.executable, HERE / "real_sets.py", args.data, args.work)
    print(hardware())
    show("set", "model", "AUC", "logloss", "predicted / observed", "seconds")
    for name in args.sets:
        files = [args.work / name / f"{split}.csv" for split in ("train", "valid", "test")]
        runs = [
            ours(args.work / f"{name}-project", files, NUMERIC[name], args.multi, seed) for seed in range(args.seeds)
        ]
        auc, logloss, ratio, error, seconds = np.mean(runs, 0)
        show(name, "ctrflow", f"{auc:.4f}", f"{logloss:.4f}", f"{ratio:.3f} +/- {error:.3f}", f"{seconds:.0f}")
        for setting in PEER_RUNS[: args.peer_runs]:
            library, *flags = f"{setting} --batch 512 --epochs 20 {PEER_OPTIONS[name]}".split()
            figures = peer(args.peers, library, *files, *flags)
            show(name, setting, f"{figures['auc']:.4f}", f"{figures['logloss']:.4f}", "", f"{figures['seconds']:.0f}")


if __name__ == "__main__":
    main()
