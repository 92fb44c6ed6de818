"""Find the linear layers in any model's ONNX graph, and fold batch norm into them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ctrflow.export.builder import Graph
from ctrflow.export.tracing import OUTPUT, NetworkGraph
from ctrflow.layout import Array


@dataclass(frozen=True)
class LinearLayer:
    input: str
    output: str
    weight: Array
    """(inputs, units)"""
    bias: Array
    on_matrix: bool
    """Whether its input is known to have two axes."""


class GraphIndex:
    """What is known of each tensor: its value if it is constant, its number of axes, and the nodes that read it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        self._axes = {value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.input, *graph.value_info)}
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
            # ONNX infers no shapes past onnxruntime's own operators.
            if node.op_type == "QGemm" or (node.op_type == "Relu" and self._axes.get(node.input[0]) == 2):
                self._axes[node.output[0]] = 2
            # The tracer stores equal weights once.
            if node.op_type == "Identity" and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]

    def constant(self, name: str) -> Array:
        return self._constants[name]

    def is_one_number(self, name: str) -> bool:
        """A constant of the shape (1,)."""
        return name in self._constants and self._constants[name].shape == (1,)

    def only_reader(self, name: str) -> onnx.NodeProto | None:
        return self._readers[name][0] if len(self._readers[name]) == 1 and name != OUTPUT else None

    def _parameters(self, node: onnx.NodeProto) -> list[Array]:
        """All inputs but the first, if they are constant."""
        if not all(name in self._constants for name in node.input[1:]):
            return []
        return [self._constants[name] for name in node.input[1:]]

    def linear_layer(self, node: onnx.NodeProto) -> LinearLayer | None:
        parameters = self._parameters(node) if node.op_type in ("Gemm", "MatMul") else []
        if not parameters or parameters[0].ndim != 2 or parameters[0].dtype != np.float32:
            return None
        attributes = _attributes(node)
        weight = parameters[0].T if attributes.get("transB") else parameters[0]
        bias = parameters[1] if len(parameters) > 1 else np.zeros(weight.shape[1], np.float32)
        is_plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get("transA")
        if not is_plain or bias.shape != weight.shape[1:]:
            return None
        on_matrix = node.op_type == "Gemm" or self._axes.get(node.input[0]) == 2
        return LinearLayer(node.input[0], node.output[0], weight, bias, on_matrix)

    def batch_norm(self, node: onnx.NodeProto) -> tuple[Array, Array] | None:
        """The scale and shift that the node applies, if it is a batch norm over the columns of a matrix."""
        if node.op_type != "BatchNormalization" or self._axes.get(node.input[0]) != 2 or not self._parameters(node):
            return None
        gamma, beta, mean, variance = self._parameters(node)
        scale = gamma / np.sqrt(variance + np.float32(_attributes(node).get("epsilon", 1e-5)))
        return scale, beta - mean * scale


def _attributes(node: onnx.NodeProto) -> dict[str, float]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def with_nodes(network: NetworkGraph, rewritten: Graph) -> NetworkGraph:
    """The same inputs and output around other nodes. Weights that are no longer read are left out."""
    old = network.model.graph
    rewritten.constants += old.initializer
    rewritten.drop_unread_constants()
    return replace(network, model=rewritten.model(old.input, old.output))


def fold_batch_norm(network: NetworkGraph) -> NetworkGraph:
    index = GraphIndex(network.model)
    graph = Graph("folded/")
    folded = set()
    for node in network.model.graph.node:
        layer = index.linear_layer(node)
        reader = index.only_reader(layer.output) if layer else None
        if layer and reader and (norm := index.batch_norm(reader)):
            scale, shift = norm
            graph.op("Gemm", layer.input, layer.weight * scale, layer.bias * scale + shift, name=reader.output[0])
            folded.add(reader.output[0])
        elif node.output[0] in folded:
            continue
        elif norm := index.batch_norm(node):
            # onnxruntime's operator is made for images, and is slow on a matrix.
            scale, shift = norm
            graph.op("Add", graph.op("Mul", node.input[0], scale), shift, name=node.output[0])
        else:
            graph.nodes.append(node)
    return with_nodes(network, graph)
