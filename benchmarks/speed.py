"""ctrflow and the peers in turn, for one epoch on its default network: whole commands, and the loops inside them."""

import subprocess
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
PRECISION = "bfloat16" if CPU_HAS_BFLOAT16 else "float32"
PEERS = ("rechub", "fuxictr", "deepctr")
PEER_OPTIONS = ["--hidden", 256, 128, "--batch-norm", "--batch", 4096, "--min-count", 2]
# torch-rechub's default, and the one expert that ctrflow's cross layers have.
DCN_EXPERTS = (4, 1)
PAPER = {("model", "hidden"): [400, 400, 400], ("model", "batch_norm"): False}
PAPER_PEER_OPTIONS = ["--hidden", 400, 400, 400, "--batch", 4096, "--min-count", 2]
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


def score(folder, path, *options):
    return run("ctrflow", "score", path, "-o", "scores.csv", *options, cwd=folder)


def our_round(work, files, score_rows, seen):
    folder = project(work / "speed", *own_split(*files), settings=ONE_EPOCH)
    whole = run("dvc", "repro", cwd=folder)
    seen[f"train {PRECISION}"].append(report(folder, "train")["rows_per_second"])
    seen[f"ceiling {PRECISION}"].append(ceiling(PRECISION))
    seen["whole run"].append(whole.seconds)
    seen["run memory"].append(whole.peak_mb)
    seen["auc"].append(report(folder, "export")["metrics"]["auc"])
    for suffix in ("csv", "parquet"):
        result = score(folder, criteo_like(work, score_rows, 3, suffix))
        seen[f"score {suffix} {report(folder, 'export')['precision']}"].append(score_rows / result.seconds)
        seen["score memory"].append(result.peak_mb)
    for _ in range(3):
        seen["ten rows"].append(score(folder, criteo_like(work, 10, 3)).seconds)
        seen["imports"].append(run(sys.executable, "-c", "import polars, onnxruntime").seconds)


def training_rate(folder, changes):
    params = folder / "params.yaml"
    before = params.read_text()
    update_file(params, changes)
    run("ctrflow", "stage", "train", cwd=folder)
    params.write_text(before)
    return report(folder, "train")["rows_per_second"]


def other_cases(args, files, rechub_rate):
    """Once each, on the last round's project."""
    folder = args.work / "speed"

    def beside(title, ours, theirs):
        show(title, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x")

    def peer_rate(name, *options):
        # Only training is compared, so the small file serves as the test too.
        return peer(args.peers, name, files[0], files[1], files[1], *options)["train_rows_per_s"]

    show("training, rows/s", "ctrflow", "against", "ratio")
    idle = training_rate(folder, {})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside("beside a busy process, against idle", training_rate(folder, {}), idle)
        finally:
            busy.kill()
    beside("in float32", training_rate(folder, {("train", "precision"): "float32"}), rechub_rate)
    beside("400-400-400", training_rate(folder, PAPER), peer_rate("rechub", *PAPER_PEER_OPTIONS))
    dcn_v2 = training_rate(folder, {("model", "name"): "dcn_v2"})
    for experts in DCN_EXPERTS:
        beside(f"dcn_v2, against {experts=}", dcn_v2, peer_rate("rechub_dcn_v2", *PEER_OPTIONS, "--experts", experts))


def fastest(peers):
    """The names of the fastest in training and in scoring."""
    return {max(peers, key=lambda name: peers[name][0][key]) for key in ("train_rows_per_s", "score_rows_per_s")}


def main():
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--rows", type=int, default=2_000_000)
    options.add_argument("--score-rows", type=int, default=5_000_000)
    args = options.parse_args()
    files, seen, peers = reference_files(args.work, args.rows), defaultdict(list), defaultdict(list)
    for number in range(args.rounds):
        # The first round finds the fastest peers, and only they go on.
        for name in fastest(peers) if number else PEERS:
            peers[name].append(peer(args.peers, name, *files, *PEER_OPTIONS))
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
    other_cases(args, files, theirs["rechub"]["train_rows_per_s"])


if __name__ == "__main__":
    main()
