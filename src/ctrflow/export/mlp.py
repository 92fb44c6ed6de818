"""The MLP as ONNX nodes, in float32 or static int8."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ctrflow.export.builder import Graph
from ctrflow.export.folding import Layer

# Seven bits: without VNNI, x86 adds pairs of products in 16 bits, which full-range weights overflow.
_WEIGHT_STEPS = 63
# Between two factors, all of a row's numbers reach their ends together, so clipping there would hurt.
_FACTOR_HEADROOM = 1.5


@dataclass(frozen=True)
class Int8:
    layers: list[Layer]
    sample: Tensor
    """Inputs of the first layer. They fix the scales, so a row's score does not depend on its neighbours."""


def _activate(graph: Graph, sums: str, layer: Layer) -> str:
    return graph.op(layer.activation.capitalize(), sums) if layer.activation else sums


def add_float_mlp(graph: Graph, inputs: str, layers: list[Layer]) -> str:
    for layer in layers[:-1]:
        inputs = _activate(graph, graph.op("Gemm", inputs, layer.weight.numpy(), layer.bias.numpy()), layer)
    return graph.op("Reshape", graph.op("MatMul", inputs, layers[-1].weight.numpy()), [-1])


def _byte_range(sample: Tensor, headroom: float = 1) -> tuple[np.float32, np.uint8]:
    """The scale and zero point that map a sample onto bytes."""
    bottom, top = headroom * min(float(sample.min()), 0), headroom * max(float(sample.max()), 1e-9)
    scale = (top - bottom) / 255
    return np.float32(scale), np.uint8(round(-bottom / scale))


def _quantized(layer: Layer, sample: Tensor, scale: np.float32) -> list[np.ndarray]:
    """QGemm's weight, its steps and zero points, and its bias."""
    exact, bias, means = (values.double().numpy() for values in (layer.weight, layer.bias, sample.mean(0)))
    # The floor keeps the bias of a unit with tiny weights within 32 bits.
    steps = np.maximum(np.abs(exact).max(0) / _WEIGHT_STEPS, np.abs(bias) / scale / 2**29 + 1e-20)
    weight = np.round(exact / steps)
    # Rounding the weights shifts each unit's mean; the bias takes that back.
    bias = np.round((bias + means @ (exact - weight * steps)) / (scale * steps))
    return [weight.astype(np.int8), steps.astype(np.float32), np.zeros(len(steps), np.int8), bias.astype(np.int32)]


def add_int8_mlp(graph: Graph, inputs: str, mlp: Int8) -> str:
    *hidden, last = mlp.layers
    sample, in_bytes = mlp.sample, False
    scale, zero = _byte_range(sample)
    for layer in hidden:
        if not in_bytes:
            inputs = graph.op("QuantizeLinear", inputs, scale, zero)
        operands, sample = [inputs, scale, zero, *_quantized(layer, sample, scale)], layer(sample)
        scale, zero = _byte_range(sample, 1 if layer.activation else _FACTOR_HEADROOM)
        # Saturating at a zero point of 0 is a ReLU, so the bytes can go straight on.
        in_bytes = layer.activation in ("relu", None) and layer is not hidden[-1]
        if in_bytes:
            inputs = graph.op("com.microsoft.QGemm", *operands, scale, zero)
        else:
            inputs = _activate(graph, graph.op("com.microsoft.QGemm", *operands), layer)
    return add_float_mlp(graph, inputs, [last])
