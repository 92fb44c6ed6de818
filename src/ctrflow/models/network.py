"""The one definition of the model: sigmoid(bias + low-order part + MLP(vectors))."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ctrflow.layout import RESERVED, Layout
from ctrflow.models.architecture import Architecture
from ctrflow.models.layers import Dropout, Linear

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
KNOTS = (2, 9)
# Every row moves the knots, so they learn at this share of the network's rate.
KNOT_PACE = 0.4


def pair_sum(vectors: Tensor) -> Tensor:
    """(rows, fields, k) -> (rows,): the sum over pairs of <v_i, v_j>, in O(fields * k)."""
    return 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1)


class Pooling(nn.Module):
    """Table rows to field vectors and the low-order logit. `training.kernels` is its fast form."""

    slot_field: Tensor
    valued: Tensor

    def __init__(self, layout: Layout, architecture: Architecture) -> None:
        super().__init__()
        self.fields, self.pair_dim = len(layout.fields), architecture.pair_dim
        self.register_buffer("slot_field", torch.tensor(layout.slot_field))
        self.register_buffer("valued", torch.tensor((layout.slot_value >= 0).nonzero()[0]))

    def forward(self, rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, slots, 1 + dim), (rows, valued slots) -> (rows, fields, dim), (rows,)"""
        if len(self.valued):
            x = rows.new_ones(rows.shape[:2]).index_copy(1, self.valued, values)
            pooled = rows.new_zeros(len(rows), self.fields, rows.shape[2])
            rows = pooled.index_add(1, self.slot_field, rows * x[..., None])
        weights, vectors = rows[..., 0], rows[..., 1:]
        return vectors, weights.sum(1) + pair_sum(vectors[..., : self.pair_dim])


class NumericCurves(nn.Module):
    """Piecewise-linear curves over each numeric field's buckets, added to the buckets' own rows.

    Neighbouring buckets learn from each other through the curves, so buckets can be fine.
    """

    basis: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        fields = layout.of_kind("numeric")
        basis = torch.zeros(len(fields), fields[0].size if fields else 0, sum(KNOTS))
        for rows, field in zip(basis, fields, strict=True):
            rank = torch.linspace(0, 1, field.buckets)[:, None]
            tents = [(1 - (rank * (n - 1) - torch.arange(n)).abs()).clamp(min=0) for n in KNOTS]
            rows[RESERVED : RESERVED + field.buckets] = KNOT_PACE * torch.cat(tents, 1)
        self.register_buffer("basis", basis, persistent=False)
        self.knots = nn.Parameter(torch.zeros(len(fields), sum(KNOTS), width))

    def forward(self) -> Tensor:
        """-> (table rows of the numeric fields, width)"""
        return (self.basis @ self.knots).flatten(0, 1)


class Network(nn.Module):
    """Everything but the table, which has its own optimiser."""

    upper: Tensor

    def __init__(self, layout: Layout, architecture: Architecture) -> None:
        super().__init__()
        self.wiring, self.k = architecture.wiring, architecture.embedding_dim
        self.fields = architecture.deep_fields(layout)
        self.bias = nn.Parameter(torch.zeros(()))
        self.curves = NumericCurves(layout, 1 + architecture.vector_dim)
        self.mlp = _mlp(architecture.deep_inputs(layout), architecture) if self.wiring.deep else None
        first, second = torch.triu_indices(self.fields, self.fields, 1)
        self.register_buffer("upper", first * self.fields + second, persistent=False)

    def forward(self, vectors: Tensor, low_order: Tensor) -> Tensor:
        """(rows, fields, dim), (rows,) -> logits (rows,)"""
        logit = self.bias + low_order * self.wiring.linear
        if self.mlp is not None:
            logit = logit + self.mlp(self.deep_input(vectors))[:, 0]
        return logit

    def deep_input(self, vectors: Tensor) -> Tensor:
        if vectors.shape[1:] != (self.fields, self.k):
            vectors = vectors[:, : self.fields, -self.k :]
        parts = [vectors.flatten(1)]
        if self.wiring.inner_products:
            products = (vectors @ vectors.mT.contiguous()).flatten(1)
            parts.append(products.gather(1, self.upper.expand(len(products), -1)))
        if self.wiring.outer_products:
            # The PNN paper's superposition: one outer product, of the summed vectors.
            total = vectors.sum(1)
            parts.append((total[:, :, None] * total[:, None, :]).flatten(1))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _mlp(inputs: int, architecture: Architecture) -> nn.Sequential:
    layers = nn.Sequential()
    for width in architecture.hidden:
        layers.append(Linear(inputs, width))
        if architecture.batch_norm:
            layers.append(nn.BatchNorm1d(width))
        layers.append(ACTIVATIONS[architecture.activation]())
        layers.append(Dropout(architecture.dropout))
        inputs = width
    return layers.append(nn.Linear(inputs, 1, bias=False))
