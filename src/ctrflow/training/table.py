"""The table and its optimiser, in torch operators (any device) and in fused kernels (CPU).

A row is w, the vectors, and two running means of squared gradients: w's and the vectors'.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ctrflow.layout import Array, Layout
from ctrflow.machine import cpu_count
from ctrflow.models.architecture import Architecture
from ctrflow.models.network import Pooling
from ctrflow.training.recipe import FLOOR, MEMORY

STATE_COLUMNS = 2
_TINY = 1e-30


class TableOperations(Protocol):
    def pool(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """-> the fields' vectors, and the low-order logit"""

    def gradients(self) -> tuple[Tensor, Tensor]:
        """After a backward pass through the last `pool`: rows of the table, and a gradient for each."""

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        """Step the rows. `terms` is how many (example, field) pairs there were. Returns the curves' gradient."""


class TorchTable:
    """Every shape is fixed and nothing is read back, so a CUDA graph can hold the whole step."""

    def __init__(self, layout: Layout, architecture: Architecture, device: str = "cpu") -> None:
        self.pooling, self.width = Pooling(layout, architecture).to(device), 1 + architecture.vector_dim
        self.numeric, self.curve_rows = len(layout.of_kind("numeric")), layout.numeric_rows
        self._totals: Tensor | None = None

    def pool(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        self._ids = ids.long()
        rows = table[:, : self.width][self._ids]
        rows[:, : self.numeric] += curves.detach()[self._ids[:, : self.numeric]]
        self._rows = rows.requires_grad_(torch.is_grad_enabled())
        return self.pooling.forward(rows, values)

    def gradients(self) -> tuple[Tensor, Tensor]:
        assert self._rows.grad is not None
        return self._ids.flatten(), self._rows.grad.flatten(0, 1)

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        """A row moves by rate * g / sqrt(its mean g^2 + floor), where the floor is FLOOR typical examples' g^2.

        So a rare row takes plain gradient steps, which keep the size of its evidence, and a common one
        takes steps of about the rate.
        """
        if self._totals is None:
            self._totals = table.new_zeros(len(table), self.width)
        # A row that occurs many times gets the same total, and so the same new value, each time.
        total = self._totals.index_add_(0, rows, gradients)[rows]
        curve_gradient = self._totals[: self.curve_rows].clone()
        self._totals.index_fill_(0, rows, 0)
        floors = FLOOR * self._by_part(total * gradients).sum(0) / terms + _TINY
        old = table[rows]
        means = old[:, self.width :].lerp(self._by_part(total.square()), 1 - MEMORY)
        steps = rates * (means + floors).rsqrt()
        moved = old[:, : self.width] - total * torch.cat([steps[:, :1], steps[:, 1:].expand(-1, self.width - 1)], 1)
        is_padding = (total == 0).all(1, keepdim=True)
        table[rows] = torch.where(is_padding, old, torch.cat([moved, means], 1))
        return curve_gradient

    def _by_part(self, squares: Tensor) -> Tensor:
        return torch.stack([squares[:, 0], squares[:, 1:].sum(1) / max(self.width - 1, 1)], 1)


def _cells(tensor: Tensor) -> Array:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class KernelTable:
    """`update` takes each row once. The fields' vectors have the type that the MLP works in."""

    def __init__(self, layout: Layout, architecture: Architecture, dtype: torch.dtype = torch.float32) -> None:
        from ctrflow.training import kernels  # A GPU host need not have Numba.

        self.kernels, self.layout, self.architecture, self.dtype = kernels, layout, architecture, dtype
        self._dim, self._k = (0,) * architecture.vector_dim, (0,) * architecture.pair_dim
        starts = np.array([field.start for field in layout.fields])[layout.slot_field]
        self._group_slots = np.argsort(starts, kind="stable")
        self._group_starts = np.r_[0, np.cumsum(np.unique(starts, return_counts=True)[1])]
        self._count = -1
        threads = min(torch.get_num_threads(), cpu_count())
        kernels.use_threads(threads)
        torch.set_num_threads(threads)  # After Numba, whose start resets the pool that the two share.

    def _allocate(self, count: int) -> None:
        self._count, cells = count, count * self.layout.slots
        self._vectors = torch.empty(count, len(self.layout.fields), self.architecture.vector_dim, dtype=self.dtype)
        self._sums, self._low_order = torch.empty(count, self.architecture.pair_dim), torch.empty(count)
        self._rows, self._gradients = torch.empty(cells, dtype=torch.int32), torch.empty(cells, 1 + len(self._dim))

    def pool(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if len(ids) != self._count:
            self._allocate(len(ids))
        self._batch = ids.numpy(), values.numpy(), self.layout.slot_field, self.layout.slot_value
        self._pooled = self._dim, self._k, _cells(self._vectors), self._sums.numpy()
        self.kernels.gather(
            table.numpy(), curves.detach().numpy(), *self._batch, *self._pooled, self._low_order.numpy()
        )
        vectors, low_order = (
            output.detach().requires_grad_(torch.is_grad_enabled()) for output in (self._vectors, self._low_order)
        )
        self._outputs = vectors, low_order
        return self._outputs

    def gradients(self) -> tuple[Tensor, Tensor]:
        incoming = [
            _cells(torch.zeros_like(output) if output.grad is None else output.grad) for output in self._outputs
        ]
        rows, gradients = self._rows.numpy(), self._gradients.numpy()
        counts = np.empty(len(self._group_starts) - 1, np.int64)
        groups = self._group_slots, self._group_starts
        self.kernels.row_gradients(*self._batch, *groups, *self._pooled, *incoming, rows, gradients, counts)
        used = self.kernels.compact(rows, gradients, self._count * self._group_starts, counts, self._dim)
        return self._rows[:used], self._gradients[:used]

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        curve_gradient = torch.zeros(self.layout.numeric_rows, 1 + len(self._dim))
        touched = rows.numpy(), gradients.numpy(), self._dim
        squares = self.kernels.survey(*touched, curve_gradient.numpy())
        floors = (FLOOR * np.array(squares) / terms + _TINY).astype(np.float32)
        self.kernels.update(table.numpy(), *touched, rates.numpy(), floors)
        return curve_gradient


def operations(
    layout: Layout, architecture: Architecture, device: str, dtype: torch.dtype = torch.float32
) -> TableOperations:
    return KernelTable(layout, architecture, dtype) if device == "cpu" else TorchTable(layout, architecture, device)
