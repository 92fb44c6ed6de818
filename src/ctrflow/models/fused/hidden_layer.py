"""Linear, batch norm, ReLU and dropout, with torch's matrix products and kernels for the rest.

With default settings, torch's own modules make a step 9% longer on 2 million rows, and 22% longer on 200,000.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.embeddings.numba_store import cells
from ctrflow.layout import Array
from ctrflow.models.fused import kernels


def hidden_layer(inputs: Tensor, linear: nn.Linear, norm: nn.BatchNorm1d, dropout: float) -> Tensor:
    """(rows, inputs) -> (rows, units), as those modules give in training mode"""
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    apply: Callable[..., Tensor] = _HiddenLayer.apply
    return apply(inputs.to(dtype), linear.weight, norm.weight, norm.bias, linear, norm, dropout)


def _chunk_sums(products: Tensor) -> Array:
    """Zeros for two sums over each chunk of rows: (2, chunks, units)"""
    rows, units = products.shape
    return np.zeros((2, math.ceil(rows / kernels.CHUNK_ROWS), units), np.float32)


def _track(norm: nn.BatchNorm1d, mean: Array, variance: Array) -> None:
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    for running, latest in ((norm.running_mean.numpy(), mean), (norm.running_var.numpy(), variance)):
        running += norm.momentum * (latest - running)


class _HiddenLayer(torch.autograd.Function):
    """Batch norm takes the linear layer's bias away again, so that is neither added nor trained."""

    @staticmethod
    @np.errstate(all="ignore")  # The training loop reports a run that has diverged.
    def forward(
        context: Any,
        inputs: Tensor,
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        linear: nn.Linear,
        norm: nn.BatchNorm1d,
        dropout: float,
    ) -> Tensor:
        rows = len(inputs)
        weight = weight.to(inputs.dtype)
        products = inputs @ weight.T

        origin = products[0].float().numpy()
        partial_sums = _chunk_sums(products)
        kernels.moments(cells(products), origin, *partial_sums)
        mean_distance, mean_square = partial_sums.sum(1) / rows
        mean = origin + mean_distance
        variance = np.maximum(mean_square - mean_distance**2, 0)
        _track(norm, mean + linear.bias.detach().numpy(), variance * (rows / (rows - 1)))

        inverse_std = 1 / np.sqrt(variance + norm.eps)
        kept = 1 - dropout
        scale = gamma.detach().numpy() * inverse_std / kept
        shift = beta.detach().numpy() / kept - mean * scale
        seed = int(torch.randint(2**32, ())) if dropout else 0
        outputs = torch.empty_like(products)
        kernels.activate(cells(products), scale, shift, float(dropout), seed, cells(outputs))

        context.save_for_backward(inputs, weight, products, outputs)
        context.statistics = mean, inverse_std, scale, kept
        return outputs

    @staticmethod
    @np.errstate(all="ignore")
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, products, outputs = context.saved_tensors
        mean, inverse_std, scale, kept = context.statistics
        rows = len(inputs)
        arrays = cells(gradients[0].contiguous()), cells(products), cells(outputs)

        partial_sums = _chunk_sums(products)
        kernels.gradient_sums(*arrays, mean, *partial_sums)
        gradient_sum, centred_sum = partial_sums.sum(1)
        slope = -scale * inverse_std**2 * centred_sum / rows
        offset = -scale * gradient_sum / rows - slope * mean
        to_products = torch.empty_like(products)
        kernels.input_gradients(*arrays, scale, slope, offset, cells(to_products))

        # oneDNN is a tenth faster this way round than with `to_products.T @ inputs`.
        to_weight = (inputs.T @ to_products).T
        to_inputs = to_products @ weight
        to_gamma = torch.from_numpy(centred_sum * inverse_std / kept)
        to_beta = torch.from_numpy(gradient_sum / kept)
        return to_inputs, to_weight, to_gamma, to_beta, None, None, None
