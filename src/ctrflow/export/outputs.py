"""From the network's logits to what the bundle's graph gives."""

import numpy as np
import onnx

from ctrflow.export.builder import Graph, tensor
from ctrflow.more_labels import CLICK
from ctrflow.training.trained import Trained

# Beyond this a probability is 0 or 1 for any purpose, and its exponential would overflow.
LOGIT_LIMIT = 30.0


def _sigmoid(graph: Graph, logit: str, name: str | None = None) -> str:
    # onnxruntime's Sigmoid is an approximation that loses the digits of small probabilities.
    odds_against = graph.op("Exp", graph.op("Neg", graph.op("Clip", logit, -LOGIT_LIMIT, LOGIT_LIMIT)))
    return graph.op("Reciprocal", graph.op("Add", odds_against, 1.0), name=name)


def add_outputs(graph: Graph, logits: str, model: Trained) -> list[onnx.ValueInfoProto]:
    """The click's `probability` and `logit`. With several labels, also `probabilities` and `logits`, (rows, labels).

    `logits` are the heads', as in `Trained.all_logits`.
    """
    outputs = [tensor("probability", np.float32), tensor("logit", np.float32)]
    if not model.more_labels:
        scaled = graph.op("Mul", graph.op("Reshape", logits, [-1]), model.scale)
        _sigmoid(graph, graph.op("Add", scaled, model.shift, name="logit"), name="probability")
        return outputs

    scales, shifts = np.array(model.calibrations, np.float32).T
    calibrated = graph.op("Add", graph.op("Mul", logits, scales), shifts, name="logits")
    heads = _sigmoid(graph, calibrated)
    columns = [graph.columns(heads, CLICK, CLICK + 1)]
    for label in model.more_labels:
        own = graph.columns(heads, label.column, label.column + 1)
        # A product with at most 1, so not even rounding lifts a conversion above its click.
        columns.append(own if label.given is None else graph.op("Mul", own, columns[label.given]))
    graph.op("Concat", *columns, axis=1, name="probabilities")
    graph.op("Reshape", columns[CLICK], [-1], name="probability")
    graph.op("Gather", calibrated, CLICK, axis=1, name="logit")
    return [*outputs, tensor("probabilities", np.float32, len(columns)), tensor("logits", np.float32, len(columns))]
