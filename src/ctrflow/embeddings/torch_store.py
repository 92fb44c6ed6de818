"""The store in torch operators. It runs on any device, and is the reference for the Numba and ONNX forms."""

import torch
from torch import Tensor

from ctrflow.embeddings.embedded import Embedded, Sequence, pair_sum
from ctrflow.embeddings.store import BETA, EPSILON_EXAMPLES, LEAST_EPSILON, TableSpec


class TorchStore:
    """Every shape is fixed and nothing is read back, so a CUDA graph can hold the whole step."""

    def __init__(self, spec: TableSpec, device: str = "cpu") -> None:
        self.spec = spec
        self._slot_field = torch.tensor(spec.layout.slot_field, device=device)
        self._list_slots = torch.tensor((spec.layout.slot_value >= 0).nonzero()[0], device=device)
        self._totals: Tensor | None = None

    def look_up(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> Embedded:
        spec, layout = self.spec, self.spec.layout
        numeric = len(layout.of_kind("numeric"))
        self._ids = ids.long()
        rows = table[:, : spec.width][self._ids]
        rows[:, :numeric] += curves.detach()[self._ids[:, :numeric]]
        self._rows = rows.requires_grad_(torch.is_grad_enabled())

        sequences = {}
        for name, (id_columns, value_columns) in spec.sequence_columns.items():
            weights = values[:, value_columns]
            sequences[name] = Sequence(rows[:, id_columns, spec.labels :] * (weights != 0)[..., None], weights)
        pooled = self._pool(rows, values[:, : layout.valued_slots])
        fields = pooled[..., spec.labels :].contiguous()
        first_order = pooled[..., : spec.labels].sum(1)
        return Embedded(fields, first_order, pair_sum(fields), values[:, layout.valued_slots :], sequences)

    def _pool(self, rows: Tensor, list_weights: Tensor) -> Tensor:
        """(rows, slots, width) -> (rows, fields, width)"""
        if len(self._list_slots) == 0:
            return rows
        weights = rows.new_ones(rows.shape[:2]).index_copy(1, self._list_slots, list_weights)
        pooled = rows.new_zeros(len(rows), len(self.spec.layout.fields), self.spec.width)
        return pooled.index_add(1, self._slot_field, rows * weights[..., None])

    def gradients(self) -> tuple[Tensor, Tensor]:
        gradients = torch.zeros_like(self._rows) if self._rows.grad is None else self._rows.grad
        return self._ids.flatten(), gradients.flatten(0, 1)

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        spec = self.spec
        if self._totals is None:
            self._totals = table.new_zeros(len(table), spec.width)
        # A row that occurs many times gets the same total, and so the same new value, each time.
        total = self._totals.index_add_(0, rows, gradients)[rows]
        curve_gradient = self._totals[: spec.layout.numeric_rows].clone()
        self._totals.index_fill_(0, rows, 0)

        epsilons = EPSILON_EXAMPLES * self._mean_by_part(total * gradients).sum(0) / terms + LEAST_EPSILON
        old = table[rows]
        mean_squares = old[:, spec.width :].lerp(self._mean_by_part(total.square()), 1 - BETA)
        steps = rates * (mean_squares + epsilons).rsqrt()
        column_steps = torch.cat([steps[:, :1].expand(-1, spec.labels), steps[:, 1:].expand(-1, spec.dim)], 1)
        new = torch.cat([old[:, : spec.width] - total * column_steps, mean_squares], 1)
        is_padding = (total == 0).all(1, keepdim=True)
        table[rows] = torch.where(is_padding, old, new)
        return curve_gradient

    def _mean_by_part(self, squares: Tensor) -> Tensor:
        """(n, width) -> (n, 2): the mean over the weights, and over the vector"""
        weights, vector = squares.split([self.spec.labels, self.spec.dim], 1)
        return torch.stack([weights.mean(1), vector.sum(1) / max(self.spec.dim, 1)], 1)
