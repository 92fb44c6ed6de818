"""Find the linear layers that read the fields' vectors as they are, in any model's ONNX graph."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import torch

from ctrflow.export.linear_layers import GraphIndex
from ctrflow.export.tracing import NetworkGraph
from ctrflow.layout import Array
from ctrflow.models import Shape
from ctrflow.training.network import made_up_input

# These move numbers about, and change none.
_ARRANGING = {
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_PROBE_ROWS = 3
_PROBE_SCALE = 2**24


@dataclass(frozen=True)
class FirstLayer:
    node: onnx.NodeProto
    is_int8: bool
    """If so, the node is a QGemm."""
    field_weights: Array
    """(fields, dim, units), zero for a number that it does not read."""
    dense_weights: Array
    """(dense inputs, units), likewise."""
    bias: Array


def _arranged_tensors(graph: onnx.GraphProto) -> set[str]:
    """Those that hold nothing but numbers of `fields` and `dense`."""
    arranged = {"fields", "dense"}
    for node in graph.node:
        sources = node.input if node.op_type == "Concat" else node.input[:1]
        keeps_type = node.op_type == "Cast" and node.attribute[-1].i == onnx.TensorProto.FLOAT
        if (node.op_type in _ARRANGING or keeps_type) and arranged.issuperset(sources):
            arranged.update(node.output)
    return arranged


def _numbered_inputs(network: NetworkGraph, shape: Shape, names: list[str]) -> list[Array]:
    """What these tensors hold when the numbers of `fields`, and then of `dense`, count up from 0 in each row."""
    # They are fractions, which as a position is the first place.
    numbers = torch.arange(shape.flat).expand(_PROBE_ROWS, -1) / _PROBE_SCALE
    fields, dense = numbers.split([shape.fields * shape.dim, shape.dense], 1)
    x = replace(
        made_up_input(shape, _PROBE_ROWS), fields=fields.reshape(_PROBE_ROWS, shape.fields, shape.dim), dense=dense
    )
    return [(tensor * _PROBE_SCALE).astype(int) for tensor in network.runner(names)(x)]


def first_layers(network: NetworkGraph, shape: Shape) -> list[FirstLayer]:
    graph = network.model.graph
    index = GraphIndex(network.model)
    arranged = _arranged_tensors(graph)
    before_rounding = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    found = []
    for node in graph.node:
        if node.op_type == "QGemm":
            weight, bias = index.constant(node.input[3]), index.constant(node.input[6])
            found.append((node, before_rounding.get(node.input[0], ""), weight, bias))
        elif layer := index.linear_layer(node):
            found.append((node, layer.input, layer.weight, layer.bias))
    found = [each for each in found if each[1] in arranged]
    names = list(dict.fromkeys(each[1] for each in found))
    numbered = dict(zip(names, _numbered_inputs(network, shape, names), strict=True)) if names else {}

    layers = []
    field_numbers = shape.fields * shape.dim
    for node, name, weight, bias in found:
        if numbered[name].shape != (_PROBE_ROWS, len(weight)):
            continue
        sources = numbered[name][0]
        if sources.min() >= field_numbers or len(set(sources)) < len(sources):
            continue
        by_source = np.zeros((shape.flat, weight.shape[1]), weight.dtype)
        by_source[sources] = weight
        field_weights = by_source[:field_numbers].reshape(shape.fields, shape.dim, len(bias))
        layers.append(FirstLayer(node, node.op_type == "QGemm", field_weights, by_source[field_numbers:], bias))
    return layers
