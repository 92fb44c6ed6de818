"""A linear layer that takes the fastest float32 matrix product of the processor."""

from typing import Any

import torch
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
# torch's default, MKL, leaves AVX-512 unused on AMD processors. oneDNN uses it.
PREFERS_ONEDNN = (
    bool(_CPU.get("avx512_f")) and "AMD" in str(_CPU.get("cpu_name")) and torch.backends.mkldnn.is_available()
)
HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16") or _CPU.get("amx_bf16"))


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, bias, "none", [], "")
    return result


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return _product(gradient, weight.T), _product(gradient.T, inputs.T), gradient.sum(0)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if PREFERS_ONEDNN and input.is_cpu and not torch.is_autocast_enabled("cpu"):
            return OneDnnLinear.apply(input, self.weight, self.bias)  # type: ignore[no-any-return,no-untyped-call]
        return super().forward(input)
