"""Write a bundle's model files, in int8 where that scores the same."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctrflow.bundle.manifest import MODEL, VECTORS
from ctrflow.errors import CtrflowError
from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.export.folding import folded_layers
from ctrflow.export.graph import SCALARS, WEIGHTS, write_graph, write_tables
from ctrflow.export.mlp import Int8
from ctrflow.export.slimming import factored, without_dead_units
from ctrflow.layout import Array, Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.trained import Trained

PARITY = 1e-5
INT8_LIMITS = {"auc": 0.0002, "logloss": 0.0005, "predicted_over_observed": 0.005}
# Those limits are on averages, and factoring could lose what the model knows of a rare kind of row.
FACTORED_WORST_MOVE = 0.25
INT8_JUDGING_ROWS, INT8_SAMPLE_CELLS = 200_000, 8_000_000


def write_float_model(model: Trained, folder: Path) -> None:
    write_tables(model, folder)
    for unread in {VECTORS, WEIGHTS, SCALARS} - write_graph(model, folder):
        (folder / unread).unlink()


def check_parity(model: Trained, examples: Examples, scores: Array) -> float:
    """`scores` came from the bundle, for the rows that were encoded as `examples`."""
    gap = float(np.abs(sigmoid(model.reference_logits(examples)) - scores).max(initial=0))
    if not gap <= PARITY:
        raise CtrflowError(
            f"The ONNX model differs from the torch model by {gap:.2g}, more than {PARITY}. Nothing was exported."
        )
    return gap


def _logits(path: Path, examples: Examples) -> Array:
    model = OnnxModel(path)
    blocks = (examples[start : start + 4096] for start in range(0, len(examples), 4096))
    logits = ordered_map(lambda block: model.predict(block.ids, block.values, "logit"), blocks, cpu_count())
    return np.concatenate(list(logits)).astype(np.float64)


def _write_int8(model: Trained, path: Path, mlp: Int8, sample: Examples, exact: Array) -> None:
    """Rounding and factoring move the mean logit a little. A second pass takes that back."""
    write_graph(model, path.parent, mlp, path.name)
    wanted = sigmoid(exact)
    gap = np.average(exact - _logits(path, sample), weights=wanted * (1 - wanted) + 1e-12)
    write_graph(replace(model, shift=model.shift + float(gap)), path.parent, mlp, path.name)


def try_int8(model: Trained, folder: Path, train: Examples, valid: Examples) -> dict[str, Any]:
    """Replace the float32 graph with the smallest int8 one that moves the validation figures little enough."""
    if model.network.mlp is None:
        return {"precision": "float32"}
    widest = max(model.architecture.deep_inputs(model.layout), model.layout.slots * model.architecture.vector_dim)
    sample, judged = train.spread(INT8_SAMPLE_CELLS // widest), valid.spread(INT8_JUDGING_ROWS)
    inputs, trial = model.deep_input(sample), folder / "int8.onnx"
    whole = without_dead_units(folded_layers(model.network.mlp, model.architecture.activation), inputs)
    thin = factored(whole, inputs)
    exact_sample, exact = _logits(folder / MODEL, sample), _logits(folder / MODEL, judged)
    before = measure(judged.labels, sigmoid(exact), judged.weights)
    for layers in [thin] * (len(thin) > len(whole)) + [whole]:
        _write_int8(model, trial, Int8(layers, inputs), sample, exact_sample)
        logits = _logits(trial, judged)
        after, worst = measure(judged.labels, sigmoid(logits), judged.weights), float(np.abs(logits - exact).max())
        moves = {name: abs(after[name] - before[name]) / (1 if name == "auc" else before[name]) for name in INT8_LIMITS}
        tried = {"int8_moves": moves | {"worst_logit": worst}, "int8_widths": [len(layer.bias) for layer in layers]}
        close = all(moves[name] <= limit for name, limit in INT8_LIMITS.items())
        if close and (layers is whole or worst <= FACTORED_WORST_MOVE):
            trial.replace(folder / MODEL)
            return {"precision": "int8", **tried}
    trial.unlink()
    return {"precision": "float32", **tried}
