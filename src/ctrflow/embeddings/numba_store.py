"""The store in fused kernels, for a CPU.

They are written with `simd`. With default settings on 39 fields (AVX2, float32), plain Numba loops make a training
step 11% longer, which is about 7% of a `dvc repro` on 2 million rows.
"""

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings import kernels
from ctrflow.embeddings.embedded import Embedded, Sequence
from ctrflow.embeddings.store import BETA, EPSILON_EXAMPLES, LEAST_EPSILON, TableSpec
from ctrflow.layout import Array
from ctrflow.machine import cpu_count


def cells(tensor: Tensor) -> Array:
    """NumPy has no bfloat16, so the kernels take its bits."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _gradient(leaf: Tensor) -> Array:
    """Zeros, where the model did not read this output."""
    return cells(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.contiguous())


class NumbaStore:
    """`update` takes each row once. Vectors come out in `dtype`, the type that the model computes in."""

    def __init__(self, spec: TableSpec, dtype: torch.dtype = torch.float32) -> None:
        self.spec = spec
        self.dtype = dtype
        layout = spec.layout
        # To Numba a tuple's length is a constant, so that is how the kernels are given their sizes.
        self._sizes = (0,) * spec.labels, (0,) * spec.dim

        slot_item = np.full(layout.slots, -1)
        self._lengths: list[int] = []
        for id_columns, _ in spec.sequence_columns.values():
            length = id_columns.stop - id_columns.start
            slot_item[id_columns] = sum(self._lengths) + np.arange(length)
            self._lengths.append(length)
        self._slots = layout.slot_field, layout.slot_value, slot_item

        # A group is the slots that read one part of the table. One thread sums a group's gradients.
        starts = np.array([field.start for field in layout.fields])[layout.slot_field]
        self._group_slots = np.argsort(starts, kind="stable")
        self._group_starts = np.r_[0, np.cumsum(np.unique(starts, return_counts=True)[1])]
        self._allocate(0)

        threads = min(torch.get_num_threads(), cpu_count())
        kernels.use_threads(threads)
        torch.set_num_threads(threads)  # After Numba, whose start resets the pool that the two share.

    def _allocate(self, rows: int) -> None:
        spec = self.spec
        self._fields = torch.empty(rows, len(spec.layout.fields), spec.dim, dtype=self.dtype)
        self._items = torch.empty(rows, sum(self._lengths), spec.dim, dtype=self.dtype)
        self._first_order = torch.empty(rows, spec.labels)
        self._pairs = torch.empty(rows, 1)
        self._field_sums = np.empty((rows, spec.dim), np.float32)
        self._touched = torch.empty(rows * spec.layout.slots, dtype=torch.int32)
        self._gradients = torch.empty(rows * spec.layout.slots, spec.width)

    def look_up(self, table: Tensor, curves: Tensor, ids: Tensor, values: Tensor) -> Embedded:
        if len(ids) != len(self._fields):
            self._allocate(len(ids))
        self._batch = ids.numpy(), values.numpy()
        outputs = self._fields, self._items, self._first_order, self._pairs
        kernels.gather(
            table.numpy(),
            curves.detach().numpy(),
            *self._batch,
            *self._slots,
            *self._sizes,
            *map(cells, outputs),
            self._field_sums,
        )
        # Autograd stops at these leaves, and `gradients` carries on from them.
        self._leaves = [output.detach().requires_grad_(torch.is_grad_enabled()) for output in outputs]
        fields, items, first_order, pairs = self._leaves

        sequences = {}
        each_list = [items] if len(self._lengths) == 1 else items.split(self._lengths or [0], 1)
        for vectors, (name, (_, value_columns)) in zip(each_list, self.spec.sequence_columns.items(), strict=False):
            sequences[name] = Sequence(vectors.contiguous(), values[:, value_columns])
        # Copies, because a model may add to a logit in place, which autograd forbids on a leaf.
        return Embedded(
            fields, first_order.clone(), pairs.clone(), values[:, self.spec.layout.valued_slots :], sequences
        )

    def gradients(self) -> tuple[Tensor, Tensor]:
        results = self._touched.numpy(), self._gradients.numpy()
        counts = np.empty(len(self._group_starts) - 1, np.int64)
        kernels.row_gradients(
            *self._batch,
            *self._slots,
            self._group_slots,
            self._group_starts,
            *self._sizes,
            cells(self._fields),
            self._field_sums,
            *map(_gradient, self._leaves),
            *results,
            counts,
        )
        used = kernels.compact(*results, len(self._fields) * self._group_starts, counts, *self._sizes)
        return self._touched[:used], self._gradients[:used]

    def update(self, table: Tensor, rows: Tensor, gradients: Tensor, rates: Tensor, terms: int) -> Tensor:
        touched = rows.numpy(), gradients.numpy(), *self._sizes
        curve_gradient = torch.zeros(self.spec.layout.numeric_rows, self.spec.width)
        squares = kernels.squares_and_curve_gradient(*touched, curve_gradient.numpy())
        epsilons = (EPSILON_EXAMPLES * np.array(squares) / terms + LEAST_EPSILON).astype(np.float32)
        kernels.update(table.numpy(), *touched, rates.numpy(), epsilons, BETA)
        return curve_gradient
