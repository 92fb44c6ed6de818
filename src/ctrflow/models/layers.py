"""Layers that several models share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.embeddings.embedded import Sequence
from ctrflow.models.base import ModelSettings

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
# Linear, batch norm, activation and dropout.
MODULES_PER_LAYER = 4


class Dropout(nn.Dropout):
    """On a CPU, torch draws a double for each cell, which takes a quarter of a step. Sixteen bits are enough."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        cells = input.numel()
        threshold = min(round(self.p * 2**16), 2**16 - 1)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(cells // 4 + 1).view(np.uint16)[:cells]
        kept = torch.from_numpy((draws >= threshold).view(np.uint8)).view(input.shape)
        return input * kept.to(input.dtype).mul_(2**16 / (2**16 - threshold))


class MLP(nn.Sequential):
    """(rows, inputs) -> (rows, outputs), through `settings.hidden`"""

    def __init__(self, inputs: int, outputs: int, settings: ModelSettings) -> None:
        super().__init__()
        for width in settings.hidden:
            self.append(nn.Linear(inputs, width))
            if settings.batch_norm:
                self.append(nn.BatchNorm1d(width))
            self.append(ACTIVATIONS[settings.activation]())
            self.append(Dropout(settings.dropout))
            inputs = width
        self.append(nn.Linear(inputs, outputs, bias=False))
        self._can_fuse = settings.batch_norm and settings.activation == "relu"

    def forward(self, input: Tensor) -> Tensor:
        in_cpu_step = input.is_cpu and torch.is_grad_enabled()
        # The kernels use the batch's own statistics, so they don't serve a batch norm that is frozen.
        fuses = self._can_fuse and in_cpu_step and all(module.training for module in self)
        forward: Callable[[Tensor], Tensor] = self._fused if fuses else super().forward
        return forward(input)

    def _fused(self, input: Tensor) -> Tensor:
        from ctrflow.models.fused.hidden_layer import hidden_layer  # A GPU host need not have Numba.

        *hidden, last = self
        for start in range(0, len(hidden), MODULES_PER_LAYER):
            linear, norm, _, dropout = hidden[start : start + MODULES_PER_LAYER]
            assert isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d) and isinstance(dropout, Dropout)
            input = hidden_layer(input, linear, norm, dropout.p)
        outputs: Tensor = last(input)
        return outputs


class TargetAttention(nn.Module):
    """DIN's pooling (Zhou et al., KDD 2018): sum_i a(v_i, query) v_i, where a is a small MLP and has no softmax."""

    UNITS = 16
    # Trained vectors have entries near 0.1, and the MLP learns fastest from inputs near 1.
    GAIN = 10.0

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_query = nn.Linear(dim, self.UNITS)
        self.from_item = nn.Linear(2 * dim, self.UNITS, bias=False)
        self.score = nn.Linear(self.UNITS, 1)
        # Every item starts with a weight of 1, which is plain pooling.
        nn.init.zeros_(self.score.weight)
        nn.init.ones_(self.score.bias)

    def forward(self, query: Tensor, items: Sequence) -> Tensor:
        """(rows, 1, dim) and a list of (rows, length, dim) -> (rows, 1, dim)"""
        query = self.GAIN * query
        keys = self.GAIN * items.vectors
        # One layer over [query, key, query * key], split so that the query's part is computed once a row.
        hidden = self.from_item(torch.cat([keys, query * keys], 2)) + self.from_query(query)
        attention: Tensor = self.score(hidden.relu_()) * items.weights[..., None]
        return (attention * items.vectors).sum(1, keepdim=True).to(query.dtype)
