"""Write a bundle's model files, in int8 where that scores the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrflow.bundle.manifest import MODEL
from ctrflow.embeddings.embedded import Embedded
from ctrflow.embeddings.onnx_gather import write_tables
from ctrflow.embeddings.torch_store import TorchStore
from ctrflow.errors import CtrflowError
from ctrflow.evaluation.by_label import MORE_LABELS, Figures, measure_all
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.export.graph import table_files, write_graph
from ctrflow.export.int8 import quantize
from ctrflow.export.linear_layers import fold_batch_norm
from ctrflow.export.outputs import LOGIT_LIMIT
from ctrflow.export.split import write_split
from ctrflow.export.tracing import NetworkGraph, export_network
from ctrflow.layout import Array, Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.more_labels import MoreLabels, chained
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.trained import Trained

# How far any row's logit may differ between ONNX and torch. Past a logit of 1, it is a share of the logit.
PARITY = 1e-4
# How far int8 may move the validation AUC, the next two as shares of themselves, and any one row's logit.
INT8_LIMITS = {"auc": 0.0002, "logloss": 0.0005, "predicted_over_observed": 0.005, "worst_logit": 0.25}
INT8_JUDGED_ROWS = 200_000
INT8_CALIBRATION_CELLS = 8_000_000
BLOCK_ROWS = 4096


def write_float_model(model: Trained, folder: Path) -> NetworkGraph:
    network = fold_batch_norm(export_network(model.network, model.architecture.name))
    curves = model.network.curves().detach().numpy()
    write_tables(model.network.spec, model.table, curves, table_files(folder))
    read = write_graph(model, network, folder / MODEL)
    for path in table_files(folder):
        if path.name not in read:
            path.unlink()
    write_split(model, network, folder)
    return network


def check_parity(model: Trained, examples: Examples, logits: Array) -> float:
    """`logits` (rows, labels) came from the bundle, for the rows encoded as `examples`. Returns the worst gap."""
    expected = model.all_logits(examples, TorchStore(model.network.spec)).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    gaps = np.abs(logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT) - expected) / np.maximum(np.abs(expected), 1)
    gap = float(gaps.max(initial=0))
    if not gap <= PARITY:
        raise CtrflowError(
            f"A logit of the ONNX model differs from the torch model's by {gap:.2g}, more than {PARITY}. "
            "Nothing was exported."
        )
    return gap


def _onnx_logits(path: Path, examples: Examples) -> Array:
    model = OnnxModel(path)
    blocks = (examples[start : start + BLOCK_ROWS] for start in range(0, len(examples), BLOCK_ROWS))
    logits = ordered_map(lambda block: model.logits(block.ids, block.values), blocks, cpu_count())
    return np.concatenate(list(logits)).astype(np.float64)


@torch.no_grad()
def _calibration_blocks(model: Trained, sample: Examples, block_rows: int) -> Iterator[Embedded]:
    """Every block is full, since some graphs take no other size."""
    store = TorchStore(model.network.spec)
    table = torch.from_numpy(model.table)
    curves = model.network.curves()
    for start in range(0, len(sample), block_rows):
        block = sample[np.arange(start, start + block_rows) % len(sample)]
        yield store.look_up(table, curves, torch.from_numpy(block.ids), torch.from_numpy(block.values))


def _write_int8(model: Trained, network: NetworkGraph, path: Path, sample: Examples) -> Trained:
    """Rounding moves the mean logit a little. A second pass takes that back, and its model is returned."""
    write_graph(model, network, path)
    exact = _onnx_logits(path.with_name(MODEL), sample)
    scores = sigmoid(exact)
    gaps = np.average(exact - _onnx_logits(path, sample), axis=0, weights=scores * (1 - scores) + 1e-12)
    shifted = model.shifted(gaps)
    write_graph(shifted, network, path)
    return shifted


def _each_labels_figures(judged: Examples, logits: Array, more_labels: MoreLabels) -> list[Figures]:
    figures = measure_all(judged, chained(sigmoid(logits), more_labels), more_labels)
    return [figures, *figures.get(MORE_LABELS, {}).values()]


def _moves(judged: Examples, exact: Array, rounded: Array, more_labels: MoreLabels) -> dict[str, float]:
    """The largest of any label."""
    pairs = list(zip(*(_each_labels_figures(judged, each, more_labels) for each in (exact, rounded)), strict=True))
    moves = {"auc": max(abs(after["auc"] - before["auc"]) for before, after in pairs)}
    for name in ("logloss", "predicted_over_observed"):
        moves[name] = max(abs(after[name] - before[name]) / before[name] for before, after in pairs)
    moves["worst_logit"] = float(np.abs(rounded - exact).max())
    return moves


def try_int8(model: Trained, network: NetworkGraph, folder: Path, train: Examples, valid: Examples) -> dict[str, Any]:
    """Replace the float32 graph with an int8 one, if that moves the validation rows little enough."""
    spec = model.network.spec
    sample = train.spread(
        INT8_CALIBRATION_CELLS // (model.layout.slots * max(spec.dim, 1) + model.layout.value_columns)
    )
    quantized = quantize(network, _calibration_blocks(model, sample, network.fixed_rows or 1024))
    if quantized is None:
        return {"precision": "float32"}
    draft = folder / "int8.onnx"
    shifted = _write_int8(model, quantized, draft, sample)
    judged = valid.spread(INT8_JUDGED_ROWS)
    moves = _moves(judged, _onnx_logits(folder / MODEL, judged), _onnx_logits(draft, judged), model.more_labels)
    if all(moves[name] <= limit for name, limit in INT8_LIMITS.items()):
        draft.replace(folder / MODEL)
        write_split(shifted, quantized, folder)
        return {"precision": "int8", "int8_moves": moves}
    draft.unlink()
    return {"precision": "float32", "int8_moves": moves}
