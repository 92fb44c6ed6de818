"""Top 10 of all films for each user of MovieLens-1M's clicks, with plain `init`, beside ALS and popularity."""

import json
from pathlib import Path

import polars as pl

from benchmarks.harness import HERE, hardware, own_split, parser, project, report, run, show

USER = ["user_id", "gender", "age", "occupation"]
ITEM = ["item_id", "release_year", "genres"]


def ranked(folder, train, valid):
    known = pl.concat(pl.read_parquet(path) for path in (train, valid))
    for name, columns in (("users", USER), ("items", ITEM)):
        known.select(columns).unique(columns[0], maintain_order=True).write_parquet(folder / f"{name}.parquet")
    lists = ["--users", "users.parquet", "--items", "items.parquet", "--exclude", train, "--exclude", valid]
    run("ctrflow", "rank", *lists, "--top", 10, "--keep", USER[0], "--keep", ITEM[0], "-o", "top.parquet", cwd=folder)
    return folder / "top.parquet"


def main():
    options = parser(__doc__)
    options.add_argument("shuffles", nargs="+", type=Path, help="ml1m_topk folders, from event_sets.py")
    args = options.parse_args()
    print(hardware())
    show("shuffle", "NDCG@10", "ALS", "popularity", "NDCG@10 as reported", "training, s", "dvc repro, s", "peak MB")
    for number, shuffle in enumerate(args.shuffles):
        train, valid, test = (shuffle.resolve() / f"{split}.parquet" for split in ("train", "valid", "test"))
        folder = project(args.work / f"clicks-alone-{number}", *own_split(train, valid, test))
        pipeline = run("dvc", "repro", cwd=folder)
        judged = run(args.peers, HERE / "top_k_peer.py", shuffle, ranked(folder, train, valid))
        ndcg = json.loads(judged.output.splitlines()[-1])
        show(
            shuffle,
            *(f"{ndcg[name]:.4f}" for name in ("ranked", "als", "popularity")),
            f"{report(folder, 'export')['metrics']['ndcg']:.4f}",
            f"{report(folder, 'train')['seconds']:.0f}",
            f"{pipeline.seconds:.0f}",
            f"{pipeline.peak_mb:.0f}",
        )


if __name__ == "__main__":
    main()
