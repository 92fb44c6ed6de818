"""`ctrflow rank` on all users by all films of MovieLens-1M, as a whole command, beside the ceiling on the same cores.

The ceiling has no start-up, reading, encoding, FM term or writing. It adds a user's and a film's half of the first
layer, runs the rest in int8, and takes the top 10.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import ctrflow
from benchmarks.harness import OPEN_GATE, hardware, own_split, parser, project, run, show
from ctrflow.export.builder import Graph, tensor
from ctrflow.machine import cpu_count
from ctrflow.scoring.onnx_model import open_session

TOP = 10
CEILING_ROWS = 512
USER_COLUMNS = ["user_id", "gender", "age", "occupation"]
ITEM_COLUMNS = ["item_id", "release_year", "genres"]
CHECKED_USERS = 50


def ceiling_graph(hidden):
    rng = np.random.default_rng(0)
    graph = Graph("")
    scale, zero = np.float32(0.02), np.uint8(0)
    # Saturating at a zero point of 0 is a ReLU.
    layer = graph.op("QuantizeLinear", graph.op("Add", "items", "user"), scale, zero)
    for number, (inputs, units) in enumerate(pairwise(hidden), 2):
        weights = rng.integers(-63, 64, (inputs, units), np.int8)
        operands = [layer, scale, zero, weights, np.full(units, 1e-3, np.float32), np.zeros(units, np.int8)]
        to_bytes = [scale, zero] if number < len(hidden) else []
        layer = graph.op("com.microsoft.QGemm", *operands, np.zeros(units, np.int32), *to_bytes)
    graph.op("MatMul", graph.op("Relu", layer), rng.random((hidden[-1], 1), np.float32), name="logit")
    inputs = [tensor(name, np.float32, hidden[0]) for name in ("items", "user")]
    inputs[1].type.tensor_type.shape.dim[0].dim_value = 1
    return graph.model(inputs, [tensor("logit", np.float32, 1)])


def ceiling_seconds(work, hidden, user_count, item_count):
    (work / "ceiling.onnx").write_bytes(ceiling_graph(hidden).SerializeToString())
    session = open_session(work / "ceiling.onnx")
    rng = np.random.default_rng(0)
    items = rng.random((item_count, hidden[0]), np.float32)
    blocks = [items[start : start + CEILING_ROWS] for start in range(0, item_count, CEILING_ROWS)]

    def rank(users):
        for user in users:
            logits = np.concatenate([session.run(None, {"items": block, "user": user})[0] for block in blocks])
            np.argpartition(logits.ravel(), -TOP)[-TOP:]

    users = rng.random((user_count, 1, hidden[0]), np.float32)
    started = time.perf_counter()
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(rank, np.array_split(users, cpu_count())))
    return time.perf_counter() - started


def gap_to_plain_scoring(scorer, users, items, ranked):
    """-> the largest difference in probability, and the share of the top places that hold the same film."""
    users = users.gather_every(len(users) // CHECKED_USERS)
    pairs = users.join(items, how="cross", maintain_order="left_right")
    pairs = pairs.with_columns(plain=scorer.score(pairs, allow_drift=True))
    best = pairs.with_columns(rank=pl.col("plain").rank("ordinal", descending=True).over("user_id").cast(pl.Int64))
    both = ranked.join(best, ["user_id", "rank"])
    assert len(both) == TOP * len(users)
    return (both["probability"] - both["plain"]).abs().max(), (both["item_id"] == both["item_id_right"]).mean()


def main():
    options = parser(__doc__)
    options.add_argument("set", type=Path, help="a folder of train, valid and test.parquet")
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--model", type=Path, help="a bundle, in place of training one for an epoch")
    args = options.parse_args()
    work = args.work / "rank"
    work.mkdir(parents=True, exist_ok=True)
    files = [args.set.resolve() / f"{split}.parquet" for split in ("train", "valid", "test")]
    log = pl.read_parquet(files)
    users, items = (log[columns].unique(columns[0], maintain_order=True) for columns in (USER_COLUMNS, ITEM_COLUMNS))
    users.write_parquet(work / "users.parquet")
    items.write_parquet(work / "items.parquet")
    model = args.model
    if not model:
        settings = OPEN_GATE | {"train.max_epochs": 1, "train.search_trials": 1}
        model = project(work / "project", *own_split(*files), settings=settings)
        run("dvc", "repro", cwd=model)
    scorer = ctrflow.load(model)
    hidden = scorer.manifest["model"]["hidden"]

    command = ["ctrflow", "rank", "--users", work / "users.parquet", "--items", work / "items.parquet", "--top", TOP]
    command += ["-o", work / "top.parquet", "--keep", "user_id", "--keep", "item_id", "--model", model]
    rounds = [(run(*command), ceiling_seconds(work, hidden, len(users), len(items))) for _ in range(args.rounds)]
    seconds = median(result.seconds for result, _ in rounds)
    ceiling = median(taken for _, taken in rounds)
    pairs = len(users) * len(items)
    print(f"{hardware()}; {len(users):,} users by {len(items):,} films; {hidden} in {scorer.manifest['precision']}")
    show("", "Seconds", "Pairs/s", "Of the ceiling", "Peak MB")
    peak_mb = max(result.peak_mb for result, _ in rounds)
    show(
        "ctrflow rank", f"{seconds:.2f}", f"{pairs / seconds / 1e6:.1f}M", f"{ceiling / seconds:.0%}", f"{peak_mb:.0f}"
    )
    show("The ceiling", f"{ceiling:.2f}", f"{pairs / ceiling / 1e6:.1f}M", "", "")
    gap, same = gap_to_plain_scoring(scorer, users, items, pl.read_parquet(work / "top.parquet"))
    print(f"Against plain scoring: probabilities within {gap:.1g}, and the same film in {same:.1%} of the places.")


if __name__ == "__main__":
    main()
