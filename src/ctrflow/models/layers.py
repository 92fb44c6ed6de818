"""The MLP's layers, in their fastest forms for a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
# torch's default, MKL, leaves AVX-512 unused on AMD processors. oneDNN uses it.
PREFERS_ONEDNN = (
    bool(_CPU.get("avx512_f")) and "AMD" in str(_CPU.get("cpu_name")) and torch.backends.mkldnn.is_available()
)
HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16") or _CPU.get("amx_bf16"))
# Live units are kept in whole tiles, which fill the vector registers and leave few distinct shapes.
TILE = 16


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    if not PREFERS_ONEDNN:
        return nn.functional.linear(left, right, bias)
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, bias, "none", [], "")
    return result


def _gradients(gradient: Tensor, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _product(gradient, weight.T), _product(gradient.T, inputs.T), gradient.sum(0)


def _in_float32_on_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and not torch.is_autocast_enabled("cpu")


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _gradients(gradient, *context.saved_tensors)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if PREFERS_ONEDNN and _in_float32_on_cpu(input):
            return _Affine.apply(input, self.weight, self.bias)  # type: ignore[no-any-return,no-untyped-call]
        return super().forward(input)


class Dropout(nn.Dropout):
    """On a CPU, torch draws a double for each cell, which takes a quarter of a step. Sixteen bits are enough."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        cells, cut = input.numel(), min(round(self.p * 2**16), 2**16 - 1)
        draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-cells // 4)).view(np.uint16)
        kept = torch.from_numpy((draws[:cells] >= cut).view(np.uint8)).view(input.shape)
        return input * kept.to(input.dtype).mul_(2**16 / (2**16 - cut))


class _LiveUnits(torch.autograd.Function):
    """A linear layer and its ReLU -> the outputs of the units that fired for some row, and their places."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        outputs, context.units = _product(inputs, weight, bias), len(weight)
        peaks, live = outputs.amax(0), torch.arange(len(weight))
        count = len(weight) - int((peaks <= 0).sum())
        count = max(TILE, count + -count % TILE)
        if count < 0.9 * len(weight):
            live = peaks.topk(count).indices.sort().values
            outputs, weight = outputs.gather(1, live.expand(len(outputs), -1)), weight[live]
        context.save_for_backward(inputs, weight, outputs.relu_(), live)
        return outputs, live

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        inputs, weight, outputs, live = context.saved_tensors
        # In place: the next layer made this gradient, and only this one reads it.
        torch.ops.aten.threshold_backward(gradient, outputs, 0, grad_input=gradient)
        to_inputs, *own = _gradients(gradient, inputs, weight)
        return to_inputs, *(part.new_zeros(context.units, *part.shape[1:]).index_copy_(0, live, part) for part in own)


class ReluMlp(nn.Sequential):
    """Runs of Linear, ReLU and Dropout, then the output layer.

    With no batch norm, many units of a wide layer soon fire for no row of a batch. They add nothing to
    the result or to any gradient, so training leaves them out of the matrix products.
    """

    def forward(self, input: Tensor) -> Any:
        if not (self.training and _in_float32_on_cpu(input)):
            return super().forward(input)  # type: ignore[no-untyped-call]
        layers: list[Any] = list(self)
        weight = layers[0].weight
        for linear, dropout, following in zip(layers[::3], layers[2::3], layers[3::3], strict=False):
            input, live = _LiveUnits.apply(input, weight, linear.bias)  # type: ignore[no-untyped-call]
            input, weight = dropout(input), following.weight
            if len(live) < linear.out_features:
                weight = weight.index_select(1, live)
        return nn.functional.linear(input, weight)
