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
_FUSES_BFLOAT16 = HAS_BFLOAT16 and torch.backends.mkldnn.is_available()


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """left @ right.T + bias. oneDNN applies the bias and the ReLU while the result is still in registers."""
    if PREFERS_ONEDNN if left.dtype == torch.float32 else _FUSES_BFLOAT16 and bias is not None:
        activation = "relu" if relu else "none"
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, bias, activation, [], "")
        return result
    result = nn.functional.linear(left, right, bias)
    return result.relu_() if relu else result


def linear_gradients(gradient: Tensor, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return product(gradient, weight.T), product(gradient.T, inputs.T), gradient.sum(0)


def as_computed(*tensors: Tensor) -> list[Tensor]:
    """Autocast does not reach into a function with a backward pass of its own."""
    return [tensor.bfloat16() if torch.is_autocast_enabled("cpu") else tensor for tensor in tensors]


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return linear_gradients(gradient, *context.saved_tensors)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if PREFERS_ONEDNN and input.is_cpu:
            return _Affine.apply(*as_computed(input, self.weight, self.bias))  # type: ignore[no-any-return,no-untyped-call]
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
