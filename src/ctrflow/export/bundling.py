"""Write a bundle's model files, in int8 where that scores the same."""

from pathlib import Path
from typing import Any

import numpy as np

from ctrflow.bundle.manifest import MODEL, VECTORS
from ctrflow.errors import CtrflowError
from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.export.graph import SCALARS, WEIGHTS, write_graph, write_tables
from ctrflow.export.mlp import observe
from ctrflow.layout import Array, Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.scoring.scorer import Model
from ctrflow.training.trained import Trained

PARITY = 1e-5
INT8_LIMITS = {"auc": 0.0002, "logloss": 0.0005, "predicted_over_observed": 0.005}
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


def _measure(path: Path, examples: Examples) -> dict[str, float]:
    model = Model(path)
    blocks = (examples[start : start + 8192] for start in range(0, len(examples), 8192))
    scores = ordered_map(lambda block: model.predict(block.ids, block.values), blocks, cpu_count())
    return measure(examples.labels, np.concatenate(list(scores)), examples.weights)


def try_int8(model: Trained, folder: Path, train: Examples, valid: Examples) -> dict[str, Any]:
    """Replace the float32 graph with an int8 one, if that moves the validation figures little enough."""
    if model.network.mlp is None:
        return {"precision": "float32"}
    widest = max(model.architecture.deep_inputs(model.layout), model.layout.slots * model.architecture.vector_dim)
    sample, trial = train.spread(INT8_SAMPLE_CELLS // widest), folder / "int8.onnx"
    write_graph(model, folder, observe(model.network.mlp, model.deep_input(sample)), trial.name)
    judged = valid.spread(INT8_JUDGING_ROWS)
    before, after = _measure(folder / MODEL, judged), _measure(trial, judged)
    moves = {name: abs(after[name] - before[name]) / (1 if name == "auc" else before[name]) for name in INT8_LIMITS}
    close = all(moves[name] <= limit for name, limit in INT8_LIMITS.items())
    if close:
        trial.replace(folder / MODEL)
    trial.unlink(missing_ok=True)
    return {"precision": "int8" if close else "float32", "int8_moves": moves}
