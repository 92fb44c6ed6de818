"""Training on CUDA beside a plain PyTorch DeepFM. It needs only torch and NumPy:

PYTHONPATH=src python benchmarks/gpu.py
"""

import argparse
import time
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn

from ctrflow.embeddings.embedded import pair_sum
from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.evaluation.metrics import auc
from ctrflow.layout import Examples, Field, Layout
from ctrflow.training import learner
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe

SIZES = [100] * 13 + [20, 300, 5000, 20_000] * 5 + [80_000] * 6
NETWORK = Architecture(hidden=(400, 400, 400))


def planted(rows):
    """39 fields of long-tailed ids in a table of 608k rows, with first- and second-order effects."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *SIZES])
    layout = Layout(tuple(Field(str(i), "categorical", int(starts[i]), size) for i, size in enumerate(SIZES)))
    ids = np.stack(
        [
            (start + (size - 2) ** rng.random(rows) + 1).astype(np.int32)
            for start, size in zip(starts, SIZES, strict=False)
        ],
        1,
    )
    effects = rng.normal(size=starts[-1]).astype(np.float32)
    logits = -1.3 + sum(
        0.18 * effects[ids[:, i]] + 0.5 * (i < 6) * effects[ids[:, i]] * effects[ids[:, i - 7]]
        for i in range(len(SIZES))
    )
    labels = (rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.int8)
    return layout, Examples(ids, np.empty((rows, 0), np.float32), labels, np.ones(rows, np.float32))


def plain_rate(layout, train, batch_size, device, steps=100):
    """A table for each field and dense Adam, with its rows already on the device."""
    vectors, weights = (nn.ModuleList(nn.Embedding(size, dim) for size in SIZES) for dim in (10, 1))
    mlp = nn.Sequential(
        *(part for inputs in (390, 400, 400) for part in (nn.Linear(inputs, 400), nn.ReLU())), nn.Linear(400, 1)
    )
    optimizer = torch.optim.Adam(nn.ModuleList([vectors, weights, mlp]).to(device).parameters())
    train = train[: batch_size * steps]
    ids = torch.tensor(train.ids - [field.start for field in layout.fields], device=device)
    labels = torch.tensor(train.labels, dtype=torch.float32, device=device)
    for _ in range(2):  # The first pass warms up.
        started = time.perf_counter()
        for batch, truth in zip(ids.split(batch_size), labels.split(batch_size), strict=True):
            stacked, linear = (
                torch.stack([table(batch[:, i]) for i, table in enumerate(tables)], 1) for tables in (vectors, weights)
            )
            loss = nn.functional.binary_cross_entropy_with_logits(
                linear.sum((1, 2)) + pair_sum(stacked)[:, 0] + mlp(stacked.flatten(1))[:, 0], truth
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()
    return len(train) / (time.perf_counter() - started)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=20_000_000)
    options.add_argument("--batch-size", type=int, default=32_768)
    options.add_argument("--device", default="cuda")
    args = options.parse_args()
    if not find_spec("numba"):
        # The CPU's run then uses the torch form of the table, which the tests hold equal to the kernels.
        learner.fastest_store = lambda spec, device, dtype=None: TorchStore(spec, device)
    layout, examples = planted(args.rows + 400_000)
    job, test = Job(layout, examples[400_000:], examples[:200_000]), examples[200_000:400_000]
    on_cpu = Recipe(batch_size=args.batch_size)
    recipe = replace(on_cpu, device=args.device, precision="bfloat16" if args.device == "cuda" else "float32")
    small = replace(job, train=job.train[:4_000_000])
    for name, each in {args.device: recipe, "the CPU": on_cpu}.items():
        model = fit(small, NETWORK, each)[0]
        print(
            f"AUC on {name}, {len(small.train):,} rows: "
            f"{auc(test.labels, model.reference_logits(test), test.weights):.4f}"
        )
    state = fit(job, NETWORK, replace(recipe, max_epochs=2, patience=9))[1]
    ours, plain = state.rows_seen / state.seconds, plain_rate(layout, job.train, args.batch_size, args.device)
    card = torch.cuda.get_device_name() if args.device == "cuda" else args.device
    print(
        f"{card}, batches of {args.batch_size:,}: {ours:,.0f} rows/s; plain PyTorch {plain:,.0f}; {ours / plain:.1f}x"
    )


if __name__ == "__main__":
    main()
