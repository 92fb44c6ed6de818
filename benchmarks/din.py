"""Training with a history of 20 pooled by attention, beside torch-rechub's DIN on the same encoded rows."""

from statistics import median

from benchmarks.harness import HERE, hardware, parser, project, report, run, show

SETTINGS = {
    "features.history": {"kind": "history", "by": ["user"], "of": "ad", "pooling": "attention"},
    "train.max_epochs": 1,
    "train.batch_size": 4096,
    "train.refit": False,
    "model.dropout": 0.0,
}


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=1_000_000)
    options.add_argument("--rounds", type=int, default=3)
    args = options.parse_args()
    folder = project(args.work / "din", settings=SETTINGS | {"simulator.rows": args.rows})
    run("dvc", "repro", "encode", cwd=folder)
    ours, theirs = [], []
    for _ in range(args.rounds):
        run("ctrflow", "stage", "train", cwd=folder)
        ours.append(report(folder, "train")["rows_per_second"])
        theirs.append(float(run(args.peers, HERE / "din_peer.py", folder).output.split()[-1]))
    print(f"{hardware()}; medians of {args.rounds} rounds")
    show("ctrflow, rows/s", "torch-rechub, rows/s", "ratio")
    show(f"{median(ours):,.0f}", f"{median(theirs):,.0f}", f"{median(ours) / median(theirs):.2f}x")


if __name__ == "__main__":
    main()
