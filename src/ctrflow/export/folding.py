"""A trained MLP as plain matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Layer:
    weight: Tensor
    """(inputs, units)"""
    bias: Tensor
    activation: str | None = None

    def sums(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weight)

    def activate(self, sums: Tensor) -> Tensor:
        return getattr(torch, self.activation)(sums) if self.activation else sums

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.activate(self.sums(inputs))


def through(layers: Sequence[Layer], inputs: Tensor) -> Tensor:
    for layer in layers:
        inputs = layer(inputs)
    return inputs


@torch.no_grad()
def folded_layers(mlp: nn.Sequential, activation: str) -> list[Layer]:
    """The layers as they act in evaluation: batch norm folded in, dropout gone."""
    layers: list[Layer] = []
    for module in mlp:
        if isinstance(module, nn.Linear):
            bias = torch.zeros(module.out_features) if module.bias is None else module.bias.detach()
            layers.append(Layer(module.weight.detach().T, bias, activation))
        elif isinstance(module, nn.BatchNorm1d):
            state, last = module.state_dict(), layers.pop()
            scale = state["weight"] / (state["running_var"] + module.eps).sqrt()
            bias = (last.bias - state["running_mean"]) * scale + state["bias"]
            layers.append(Layer(last.weight * scale, bias, activation))
    return [*layers[:-1], replace(layers[-1], activation=None)]
