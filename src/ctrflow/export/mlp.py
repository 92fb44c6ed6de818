"""The MLP as ONNX nodes, in float32 or static int8."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ctrflow.export.builder import Graph
from ctrflow.layout import Array

# Seven bits: without VNNI, x86 adds pairs of products in 16 bits, which full-range weights overflow.
_WEIGHT_STEPS = 63


@dataclass
class Layer:
    weight: Array
    bias: Array


@dataclass(frozen=True)
class Calibration:
    """What int8 needs to know of the inputs of each layer, on sample rows."""

    lows: list[Array]
    highs: list[Array]
    means: list[Array]

    def live(self, layer: int) -> Array:
        """Which inputs of a layer were ever other than 0."""
        varied: Array = (self.lows[layer] != 0) | (self.highs[layer] != 0)
        return varied if varied.any() else ~varied


def folded_layers(mlp: nn.Sequential) -> list[Layer]:
    """The linear layers as they act in evaluation: batch norm folded in, dropout gone."""
    layers = []
    for module in mlp:
        if isinstance(module, nn.Linear):
            weight = module.weight.detach().double().numpy().T
            layers.append(
                Layer(
                    weight, np.zeros(weight.shape[1]) if module.bias is None else module.bias.detach().double().numpy()
                )
            )
        elif isinstance(module, nn.BatchNorm1d):
            state = {name: value.double().numpy() for name, value in module.state_dict().items()}
            scale = state["weight"] / np.sqrt(state["running_var"] + module.eps)
            layers[-1] = Layer(
                layers[-1].weight * scale, (layers[-1].bias - state["running_mean"]) * scale + state["bias"]
            )
    return layers


@torch.no_grad()
def observe(mlp: nn.Sequential, inputs: torch.Tensor) -> Calibration:
    seen = []
    for module in mlp:
        if isinstance(module, nn.Linear):
            seen.append(inputs.numpy().copy())
        inputs = module(inputs)
    return Calibration([x.min(0) for x in seen], [x.max(0) for x in seen], [x.mean(0) for x in seen])


def add_float_mlp(graph: Graph, inputs: str, layers: list[Layer], activation: str) -> str:
    for layer in layers[:-1]:
        product = graph.op("Gemm", inputs, layer.weight.astype(np.float32), layer.bias.astype(np.float32))
        inputs = graph.op(activation.capitalize(), product)
    return graph.op("Reshape", graph.op("MatMul", inputs, layers[-1].weight.astype(np.float32)), [-1])


def _byte_range(low: Array, high: Array) -> tuple[np.float32, np.uint8]:
    """The scale and zero point that map a range onto bytes."""
    bottom, top = min(float(low.min()), 0), max(float(high.max()), 1e-9)
    scale = (top - bottom) / 255
    return np.float32(scale), np.uint8(round(-bottom / scale))


def _without_dead_units(layers: list[Layer], seen: Calibration) -> tuple[list[Layer], list[Array]]:
    """A hidden unit whose range on the sample is 0 to 0 is left out. Also returns the means of what is left."""
    kept = [np.ones(len(layers[0].weight), bool), *map(seen.live, range(1, len(layers))), np.ones(1, bool)]
    smaller = [
        Layer(layer.weight[inputs][:, units], layer.bias[units])
        for layer, inputs, units in zip(layers, kept, kept[1:], strict=False)
    ]
    return smaller, [means[inputs] for means, inputs in zip(seen.means, kept, strict=False)]


def add_int8_mlp(graph: Graph, inputs: str, layers: list[Layer], activation: str, seen: Calibration) -> str:
    """The scales are fixed here, so a row's score does not depend on its neighbours."""
    (layers, means), in_bytes = _without_dead_units(layers, seen), False
    for index, layer in enumerate(layers[:-1]):
        scale, zero = _byte_range(seen.lows[index], seen.highs[index])
        if not in_bytes:
            inputs = graph.op("QuantizeLinear", inputs, scale, zero)
        # The floor keeps the bias of a unit with tiny weights within 32 bits.
        steps = np.maximum(np.abs(layer.weight).max(0) / _WEIGHT_STEPS, np.abs(layer.bias) / scale / 2**29 + 1e-20)
        weight = np.round(layer.weight / steps)
        # Rounding the weights shifts each unit's mean; the bias takes that back.
        bias = layer.bias + means[index] @ (layer.weight - weight * steps)
        operands = [
            inputs,
            scale,
            zero,
            weight.astype(np.int8),
            steps.astype(np.float32),
            np.zeros(len(steps), np.int8),
        ]
        operands.append(np.round(bias / (scale * steps)).astype(np.int32))
        # Saturating at a zero point of 0 is a ReLU, so the bytes can go straight on.
        in_bytes = activation == "relu" and index < len(layers) - 2
        if in_bytes:
            inputs = graph.op(
                "com.microsoft.QGemm", *operands, *_byte_range(seen.lows[index + 1], seen.highs[index + 1])
            )
        else:
            inputs = graph.op(activation.capitalize(), graph.op("com.microsoft.QGemm", *operands))
    return add_float_mlp(graph, inputs, layers[-1:], activation)
