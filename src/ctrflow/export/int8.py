"""Static int8 for any model's linear layers. Scales are fixed, so a row's score never depends on its neighbours."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ctrflow.embeddings.embedded import Embedded
from ctrflow.export.builder import Graph
from ctrflow.export.linear_layers import GraphIndex, LinearLayer, with_nodes
from ctrflow.export.tracing import NetworkGraph
from ctrflow.layout import Array

# Seven bits: without VNNI, x86 adds pairs of products in 16 bits, which full-range weights overflow.
WEIGHT_STEPS = 63
# A narrower layer stays in float32. One that runs on every item of a list or on every field must be wider to pay.
LEAST_UNITS = 8
LEAST_UNITS_PER_ITEM = 32


@dataclass
class InputRange:
    """What a layer's input was, over the calibration rows."""

    low: float = 0.0
    high: float = 1e-9
    sums: Array | float = 0.0
    rows: int = 0

    def add(self, values: Array) -> None:
        matrix = values.reshape(-1, values.shape[-1])
        self.low = min(self.low, float(matrix.min()))
        self.high = max(self.high, float(matrix.max()))
        self.sums = self.sums + matrix.sum(0, dtype=np.float64)
        self.rows += len(matrix)

    @property
    def scale(self) -> np.float32:
        return np.float32((self.high - self.low) / 255)

    @property
    def zero_point(self) -> np.uint8:
        return np.uint8(round(-self.low / self.scale))


def _rounded(layer: LinearLayer, seen: InputRange) -> tuple[Array, Array, Array]:
    """The weights in int8, each unit's step, and the bias that goes with them."""
    exact = layer.weight.astype(np.float64)
    # The floor keeps the bias of a unit with tiny weights within 32 bits.
    steps = np.maximum(np.abs(exact).max(0) / WEIGHT_STEPS, np.abs(layer.bias) / seen.scale / 2**29 + 1e-20)
    weight = np.round(exact / steps)
    # Rounding the weights shifts each unit's mean; the bias takes that back.
    bias = layer.bias + np.divide(seen.sums, seen.rows) @ (exact - weight * steps)
    return weight.astype(np.int8), steps.astype(np.float32), bias


def _pays(layer: LinearLayer) -> bool:
    return bool(layer.weight.shape[1] >= (LEAST_UNITS if layer.on_matrix else LEAST_UNITS_PER_ITEM))


class _Int8Graph(Graph):
    def __init__(self, index: GraphIndex, layers: dict[str, LinearLayer], ranges: dict[str, InputRange]) -> None:
        super().__init__("int8/")
        self.index = index
        self.layers = layers
        self.ranges = ranges
        self.as_bytes: dict[str, str] = {}

    def _relu_into_int8(self, layer: LinearLayer) -> str | None:
        """The output of a ReLU that stands between this layer and another in int8, and feeds nothing else."""
        relu = self.index.only_reader(layer.output)
        if relu is None or relu.op_type != "Relu":
            return None
        reader = self.index.only_reader(relu.output[0])
        return relu.output[0] if reader and reader.output[0] in self.layers else None

    def add_layer(self, layer: LinearLayer) -> None:
        seen = self.ranges[layer.input]
        if layer.input not in self.as_bytes:
            self.as_bytes[layer.input] = self.op("QuantizeLinear", layer.input, seen.scale, seen.zero_point)
        inputs = self.as_bytes[layer.input]
        weight, steps, bias = _rounded(layer, seen)
        zeros = np.zeros(len(steps), np.int8)
        if not layer.on_matrix:
            operands = [inputs, weight, seen.scale, steps, seen.zero_point, zeros, bias.astype(np.float32)]
            self.op("com.microsoft.MatMulIntegerToFloat", *operands, name=layer.output)
            return
        int_bias = np.round(bias / (np.float64(seen.scale) * steps)).astype(np.int32)
        operands = [inputs, seen.scale, seen.zero_point, weight, steps, zeros, int_bias]
        if activations := self._relu_into_int8(layer):
            # Saturating at a zero point of 0 is a ReLU, so the bytes go straight on to the next layer.
            after = self.ranges[activations]
            self.as_bytes[activations] = self.op("com.microsoft.QGemm", *operands, after.scale, after.zero_point)
        else:
            self.op("com.microsoft.QGemm", *operands, name=layer.output)


def quantize(network: NetworkGraph, calibration: Iterable[Embedded]) -> NetworkGraph | None:
    """None if no layer is wide enough to pay."""
    index = GraphIndex(network.model)
    found = (index.linear_layer(node) for node in network.model.graph.node)
    layers = {layer.output: layer for layer in found if layer and _pays(layer)}
    if not layers:
        return None
    ranges = {layer.input: InputRange() for layer in layers.values()}
    run = network.runner(list(ranges))
    for x in calibration:
        for seen, values in zip(ranges.values(), run(x), strict=True):
            seen.add(values)

    graph = _Int8Graph(index, layers, ranges)
    for node in network.model.graph.node:
        if node.output[0] in layers:
            graph.add_layer(layers[node.output[0]])
        elif node.output[0] not in graph.as_bytes:
            graph.nodes.append(node)
    return with_nodes(network, graph)
