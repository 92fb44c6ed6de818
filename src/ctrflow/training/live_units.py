"""Train an MLP of plain ReLU layers on a CPU without the units that fire for no row of a batch.

With no batch norm, a wide layer soon has many. They add nothing to the result or to any gradient.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.models.layers import as_computed, linear_gradients, product
from ctrflow.training.kernels import take_columns

# Live units are kept in whole tiles, which fill the vector registers and leave few distinct shapes.
TILE = 16


def _bits(tensor: Tensor) -> Tensor:
    """Read as integers, numbers from zero up keep their order, and are compared several times faster."""
    return tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32)


def _columns(matrix: Tensor, places: Tensor) -> Tensor:
    taken = matrix.new_empty(len(matrix), len(places))
    take_columns(_bits(matrix).numpy(), places.numpy(), _bits(taken).numpy())
    return taken


class _LiveLayer(torch.autograd.Function):
    """A linear layer and its ReLU -> the outputs of the units that fired for some row, and their places."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        outputs, context.units = product(inputs, weight, bias, relu=True), len(weight)
        dead, live = _bits(outputs).amax(0).numpy() <= 0, torch.arange(len(weight))
        count = int((~dead).sum())
        count = max(TILE, count + -count % TILE)
        if count < 0.9 * len(weight):
            live = torch.from_numpy(np.sort(dead.argsort(kind="stable")[:count]))
            outputs, weight = _columns(outputs, live), weight.index_select(0, live)
        context.save_for_backward(inputs, weight, outputs, live)
        return outputs, live

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        inputs, weight, outputs, live = context.saved_tensors
        # In place: the next layer made this gradient, and only this one reads it.
        torch.ops.aten.threshold_backward(gradient, outputs, 0, grad_input=gradient)
        to_inputs, *own = linear_gradients(gradient, inputs, weight)
        if len(live) < context.units:
            own = [part.new_zeros(context.units, *part.shape[1:]).index_copy_(0, live, part) for part in own]
        return to_inputs, *own


class LiveMlp(nn.Sequential):
    """Runs of Linear, ReLU and Dropout, then the output layer."""

    def forward(self, input: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        weight = layers[0].weight
        for linear, dropout, following in zip(layers[::3], layers[2::3], layers[3::3], strict=False):
            input, live = _LiveLayer.apply(*as_computed(input, weight, linear.bias))  # type: ignore[no-untyped-call]
            input, weight = dropout(input), following.weight
            if len(live) < linear.out_features:
                weight = weight.index_select(1, live)
        return nn.functional.linear(input, weight)
