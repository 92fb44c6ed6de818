"""ctrflow and the peers in turn, for one epoch on its default network: whole commands, and the loops inside them."""

import sys
import time
from collections import defaultdict
from statistics import median

import torch

from benchmarks.harness import (
    criteo_like,
    hardware,
    own_split,
    parser,
    peer,
    project,
    reference_files,
    report,
    run,
    show,
)
from ctrflow.config.loading import update_file
from ctrflow.training.recipe import CPU_HAS_BFLOAT16

# All else is left at its default, which at 2 million rows is the network that the peers are given.
ONE_EPOCH = {"train.max_epochs": 1}
PEER_OPTIONS = ["--hidden", 256, 128, "--batch-norm", "--batch", 4096, "--min-count", 2]
# torch-rechub's default, and the one expert that ctrflow's cross layers have.
DCN_EXPERTS = (4, 1)
FLOP_PER_ROW = 6 * (390 * 256 + 256 * 128 + 128)


def ceiling(precision):
    """Rows a second, if a step were nothing but matrix products at their best rate."""
    dtype = getattr(torch, precision)
    layer, inputs, best = torch.nn.Linear(400, 400).to(dtype), torch.randn(4096, 400, dtype=dtype), 0
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, precision == "bfloat16"):
        for product in (lambda: layer(inputs), lambda: inputs @ layer.weight):
            for _ in range(10):
                started = time.perf_counter()
                for _ in range(10):
                    product()
                best = max(best, 10 * 2 * 4096 * 400 * 400 / (time.perf_counter() - started))
    return best / FLOP_PER_ROW


def our_round(work, files, score_rows, seen):
    large = {suffix: criteo_like(work, score_rows, 3, suffix) for suffix in ("csv", "parquet")}
    for precision in ["float32"] + ["bfloat16"] * CPU_HAS_BFLOAT16:
        folder = project(work / "speed", *own_split(*files), settings=ONE_EPOCH | {"train.precision": precision})
        whole = run("dvc", "repro", cwd=folder)
        seen[f"train {precision}"].append(report(folder, "train")["rows_per_second"])
        seen[f"ceiling {precision}"].append(ceiling(precision))
    seen["whole run"].append(whole.seconds)
    seen["run memory"].append(whole.peak_mb)
    seen["auc"].append(report(folder, "export")["metrics"]["auc"])

    def score(path, *options):
        return run("ctrflow", "score", path, "-o", "scores.csv", *options, cwd=folder)

    for suffix, path in large.items():
        result = score(path)
        seen[f"score {suffix} {report(folder, 'export')['precision']}"].append(score_rows / result.seconds)
        seen["score memory"].append(result.peak_mb)
    for _ in range(7):
        seen["ten rows"].append(score(criteo_like(work, 10, 3)).seconds)
        seen["imports"].append(run(sys.executable, "-c", "import polars, onnxruntime").seconds)
    params = folder / "params.yaml"
    update_file(params, {("export", "precision"): "float32"})
    run("ctrflow", "stage", "export", cwd=folder)
    seen["score csv float32"].append(score_rows / score(large["csv"], "--model", "models/candidate").seconds)
    update_file(params, {("model", "name"): "dcn_v2"})
    run("ctrflow", "stage", "train", cwd=folder)
    seen["dcn_v2"].append(report(folder, "train")["rows_per_second"])


def main():
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--rows", type=int, default=2_000_000)
    options.add_argument("--score-rows", type=int, default=5_000_000)
    options.add_argument("--against", nargs="+", default=["rechub", "fuxictr", "deepctr"])
    args = options.parse_args()
    files, seen, peers = reference_files(args.work, args.rows), defaultdict(list), defaultdict(list)
    for _ in range(args.rounds):
        for name in args.against:
            peers[name].append(peer(args.peers, name, *files, *PEER_OPTIONS))
        for experts in DCN_EXPERTS:
            figures = peer(args.peers, "rechub_dcn_v2", *files, *PEER_OPTIONS, "--experts", experts)
            seen[f"their dcn_v2, {experts}"].append(figures["train_rows_per_s"])
        our_round(args.work, files, args.score_rows, seen)
    ours = {key: median(values) for key, values in seen.items()}
    keys = ("train_rows_per_s", "score_rows_per_s", "auc", "seconds", "peak_mb")
    theirs = {name: {key: median(figures[key] for figures in rounds) for key in keys} for name, rounds in peers.items()}
    print(f"{hardware()}; medians of {args.rounds} rounds")
    show("peer", *keys)
    for name, figures in theirs.items():
        show(name, *(f"{figures[key]:,.{4 if key == 'auc' else 0}f}" for key in keys))

    def best(key, pick=max):
        return pick(figures[key] for figures in theirs.values())

    show("ctrflow", "figure", "against the best peer")
    for key, rate in ours.items():
        if key.startswith("train"):
            share = rate / ours[key.replace("train", "ceiling")]
            show(key, f"{rate:,.0f} rows/s, {share:.0%} of the ceiling", f"{rate / best('train_rows_per_s'):.2f}x")
        elif key.startswith(("score csv", "score parquet")):
            show(key, f"{rate:,.0f} rows/s", f"{rate / best('score_rows_per_s'):.2f}x")
    for experts in DCN_EXPERTS:
        ratio = ours["dcn_v2"] / ours[f"their dcn_v2, {experts}"]
        show("train dcn_v2", f"{ours['dcn_v2']:,.0f} rows/s", f"{ratio:.2f}x torch-rechub's with {experts=}")
    show("test AUC", f"{ours['auc']:.4f}", f"{ours['auc'] - best('auc'):+.4f}")
    show(
        "dvc repro",
        f"{ours['whole run']:.0f} s, {ours['run memory']:.0f} MB",
        f"{ours['whole run'] / best('seconds', min):.2f} of its time",
    )
    show("score memory", f"{max(seen['score memory']):.0f} MB", "")
    show(
        "score 10 rows",
        f"{ours['ten rows']:.2f} s",
        f"{ours['ten rows'] / ours['imports']:.2f}x importing polars and onnxruntime",
    )


if __name__ == "__main__":
    main()
