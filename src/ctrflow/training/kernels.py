"""Fused CPU kernels for the table: gather and FM, row gradients, row update.

Each thread owns whole rows or whole tables, so the results do not depend on the thread count.
A tuple's length is a constant to Numba, so sizes arrive as tuples and their loops are unrolled.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange
from numba.core import cgutils
from numba.extending import intrinsic

from ctrflow.layout import Array
from ctrflow.training.recipe import MEMORY

# OpenMP first, to share torch's threads: two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

Size = tuple[int, ...]
AHEAD = 16
# No fastmath: with it, a kernel just compiled and the same one from the cache round differently.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}
kernel = numba.njit(parallel=True, **_OPTIONS)
serial = numba.njit(**_OPTIONS)


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32, pointer = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), int32(0), int32(3), int32(1)])

    return numba.void(numba.intp), generate


prefetch: Any = _prefetch


@kernel
def gather(
    table: Array, curves: Array, ids: Array, values: Array, slot_field: Array, slot_value: Array,
    width: Size, pair_width: Size, vectors: Array, sums: Array, low_order: Array,
) -> None:  # fmt: skip
    """Fill `vectors` and `low_order` as `Pooling` does, and `sums` with the FM's sum of vectors."""
    dim, k = len(width) - 1, len(pair_width) - 1
    count, slots = ids.shape
    base, stride = np.intp(table.ctypes.data), table.strides[0]
    for i in prange(count):
        following = min(np.intp(i) + 2, count - 1)
        linear = np.float32(0)
        for slot in range(slots):
            address = base + stride * ids[following, slot]
            prefetch(address)
            prefetch(address + 4 * dim)
            row, field = np.uintp(ids[i, slot]), np.uintp(slot_field[slot])
            if slot_value[slot] >= 0:
                x = values[i, slot_value[slot]]
                first = slot == 0 or slot_field[slot - 1] != slot_field[slot]
                linear += x * table[row, 0]
                for j in range(dim):
                    vectors[i, field, j] = x * table[row, 1 + j] + (np.float32(0) if first else vectors[i, field, j])
            elif row < len(curves):
                linear += table[row, 0] + curves[row, 0]
                for j in range(dim):
                    vectors[i, field, j] = table[row, 1 + j] + curves[row, 1 + j]
            else:
                linear += table[row, 0]
                for j in range(dim):
                    vectors[i, field, j] = table[row, 1 + j]
        pairs = np.float32(0)
        for j in range(k):
            total = squares = np.float32(0)
            for f in range(vectors.shape[1]):
                total += vectors[i, f, j]
                squares += vectors[i, f, j] * vectors[i, f, j]
            sums[i, j] = total
            pairs += total * total - squares
        low_order[i] = linear + np.float32(0.5) * pairs


@kernel
def row_gradients(
    ids: Array, values: Array, slot_field: Array, slot_value: Array, group_slots: Array, group_starts: Array,
    width: Size, pair_width: Size, vectors: Array, sums: Array, vector_gradients: Array, low_gradients: Array,
    rows: Array, gradients: Array, counts: Array,
) -> None:  # fmt: skip
    """Sum the gradient of each touched row. A group is the slots that read one part of the table.

    Group g leaves `counts[g]` results in `rows` and `gradients`, from `len(ids) * group_starts[g]` on.
    """
    dim, k = len(width) - 1, len(pair_width) - 1
    count = len(ids)
    for group in prange(len(counts)):
        slots = group_slots[group_starts[group] : group_starts[group + 1]]
        first = used = count * group_starts[group]
        bits = int(np.log2(count * len(slots))) + 2
        places = np.full(1 << bits, -1, np.int32)
        stride = vectors.strides[0]
        for slot in slots:
            field, column = np.uintp(slot_field[slot]), slot_value[slot]
            for i in range(count):
                # A field's cells lie a whole row apart, too far for the processor to foresee.
                ahead = stride * min(i + AHEAD, count - 1) + 4 * dim * slot_field[slot]
                for base in (np.intp(vectors.ctypes.data), np.intp(vector_gradients.ctypes.data)):
                    prefetch(base + ahead)
                    prefetch(base + ahead + 4 * dim - 4)
                x = np.float32(1) if column < 0 else values[i, column]
                if x == 0:
                    continue
                row = ids[i, slot]
                probe = (row * 2654435761 & 0xFFFFFFFF) >> (32 - bits)
                while places[probe] >= 0 and rows[places[probe]] != row:
                    probe = (probe + 1) & (len(places) - 1)
                if places[probe] < 0:
                    places[probe], rows[used] = used, row
                    for j in range(1 + dim):
                        gradients[used, j] = 0
                    used += 1
                place, low = np.uintp(places[probe]), x * low_gradients[i]
                gradients[place, 0] += low
                for j in range(k):
                    others = sums[i, j] - vectors[i, field, j]
                    gradients[place, 1 + j] += low * others + x * vector_gradients[i, field, j]
                for j in range(k, dim):
                    gradients[place, 1 + j] += x * vector_gradients[i, field, j]
        counts[group] = used - first


@serial
def compact(rows: Array, gradients: Array, starts: Array, counts: Array, width: Size) -> int:
    """Close the gaps between the groups' results, and count them."""
    used = 0
    for group in range(len(counts)):
        for source in range(starts[group], starts[group] + counts[group]):
            rows[used] = rows[source]
            for j in range(len(width)):
                gradients[np.uintp(used), j] = gradients[np.uintp(source), j]
            used += 1
    return used


@serial
def survey(rows: Array, gradients: Array, width: Size, curve_gradient: Array) -> tuple[float, float]:
    """Copy out the numeric fields' gradients, and sum the squares of w's and of the vectors' gradients."""
    weight_squares = vector_squares = 0.0
    for i in range(len(rows)):
        squares = np.float32(0)
        for j in range(1, len(width)):
            squares += gradients[i, j] ** 2
        weight_squares += gradients[i, 0] ** 2
        vector_squares += float(squares)
        if rows[i] < len(curve_gradient):
            for j in range(len(width)):
                curve_gradient[rows[i], j] = gradients[i, j]
    return weight_squares, vector_squares / max(len(width) - 1, 1)


@kernel
def update(table: Array, rows: Array, gradients: Array, width: Size, rates: Array, floors: Array) -> None:
    """The step that `TorchTable.update` defines, on distinct `rows`."""
    dim = len(width) - 1
    base, stride = np.intp(table.ctypes.data), table.strides[0]
    keep, learn = np.float32(MEMORY), np.float32(1 - MEMORY)
    for i in prange(len(rows)):
        address = base + stride * rows[np.minimum(np.intp(i) + AHEAD, len(rows) - 1)]
        prefetch(address)
        prefetch(address + stride - 1)
        row, squares = np.uintp(rows[i]), np.float32(0)
        for j in range(dim):
            squares += gradients[i, 1 + j] ** 2
        table[row, dim + 1] = keep * table[row, dim + 1] + learn * gradients[i, 0] ** 2
        table[row, dim + 2] = keep * table[row, dim + 2] + learn * squares / np.float32(max(dim, 1))
        table[row, 0] -= rates[0] * gradients[i, 0] / np.sqrt(table[row, dim + 1] + floors[0])
        step = rates[1] / np.sqrt(table[row, dim + 2] + floors[1])
        for j in range(dim):
            table[row, 1 + j] -= step * gradients[i, 1 + j]
