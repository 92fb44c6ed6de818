"""Fused CPU kernels: gather and FM, row gradients, row update.

Each thread owns whole rows or whole tables, so the results do not depend on the thread count.
Numba renews its cache only when this file changes, so touch it after an edit to `simd`.
"""

from typing import Any

import numba
import numpy as np
from numba import prange

from ctrflow.layout import Array
from ctrflow.training.recipe import MEMORY
from ctrflow.training.simd import Size, full, prefetch, read, total, write

# OpenMP first, to share torch's threads: two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

AHEAD = 16
# No fastmath: with it, a kernel just compiled and the same one from the cache round differently.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}
kernel = numba.njit(parallel=True, **_OPTIONS)
serial = numba.njit(**_OPTIONS)


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


@kernel
def gather(
    table: Array, curves: Array, ids: Array, values: Array, slot_field: Array, slot_value: Array,
    dim: Size, k: Size, vectors: Array, sums: Array, low_order: Array,
) -> None:  # fmt: skip
    """Fill `vectors` and `low_order` as `Pooling` does, and `sums` with the FM's sum of vectors."""
    count, slots = ids.shape
    base, stride = np.intp(table.ctypes.data), table.strides[0]
    for i in prange(count):
        following = min(np.intp(i) + 2, count - 1)
        linear, pooled = np.float32(0), full(dim, 0)
        for slot in range(slots):
            address = base + stride * ids[following, slot]
            prefetch(address)
            prefetch(address + 4 * len(dim))
            row = np.uintp(ids[i, slot])
            weight, vector = table[row, 0], read(table, (row, 1), dim)
            if slot_value[slot] >= 0:
                x = values[i, slot_value[slot]]
                weight, vector = x * weight, full(dim, x) * vector
                if slot > 0 and slot_field[slot - 1] == slot_field[slot]:
                    vector = pooled + vector
            elif row < len(curves):
                weight, vector = weight + curves[row, 0], vector + read(curves, (row, 1), dim)
            linear, pooled = linear + weight, vector
            write(vectors, (i, slot_field[slot], 0), pooled)
        summed = squares = full(k, 0)
        for field in range(vectors.shape[1]):
            paired = read(vectors, (i, field, 0), k)
            summed, squares = summed + paired, squares + paired * paired
        write(sums, (i, 0), summed)
        low_order[i] = linear + np.float32(0.5) * total(summed * summed - squares)


@kernel
def row_gradients(
    ids: Array, values: Array, slot_field: Array, slot_value: Array, group_slots: Array, group_starts: Array,
    dim: Size, k: Size, vectors: Array, sums: Array, vector_gradients: Array, low_gradients: Array,
    rows: Array, gradients: Array, counts: Array,
) -> None:  # fmt: skip
    """Sum the gradient of each touched row. A group is the slots that read one part of the table.

    Group g leaves `counts[g]` results in `rows` and `gradients`, from `len(ids) * group_starts[g]` on.
    """
    count = len(ids)
    for group in prange(len(counts)):
        slots = group_slots[group_starts[group] : group_starts[group + 1]]
        first = used = count * group_starts[group]
        bits = int(np.log2(count * len(slots))) + 2
        places = np.full(1 << bits, -1, np.int32)
        stride, field_bytes = vectors.strides[:2]
        for slot in slots:
            field, column = slot_field[slot], slot_value[slot]
            for i in range(count):
                # A field's cells lie a whole row apart, too far for the processor to foresee.
                ahead = stride * min(i + AHEAD, count - 1) + field_bytes * field
                for base in (np.intp(vectors.ctypes.data), np.intp(vector_gradients.ctypes.data)):
                    prefetch(base + ahead)
                    prefetch(base + ahead + field_bytes - 1)
                x = np.float32(1) if column < 0 else values[i, column]
                if x == 0:
                    continue
                row = ids[i, slot]
                probe = (row * 2654435761 & 0xFFFFFFFF) >> (32 - bits)
                while places[probe] >= 0 and rows[places[probe]] != row:
                    probe = (probe + 1) & (len(places) - 1)
                if places[probe] < 0:
                    places[probe], rows[used], gradients[used, 0] = used, row, 0
                    write(gradients, (used, 1), full(dim, 0))
                    used += 1
                place, low = np.uintp(places[probe]), x * low_gradients[i]
                gradients[place, 0] += low
                deep = full(dim, x) * read(vector_gradients, (i, field, 0), dim)
                write(gradients, (place, 1), read(gradients, (place, 1), dim) + deep)
                pairs = full(k, low) * (read(sums, (i, 0), k) - read(vectors, (i, field, 0), k))
                write(gradients, (place, 1), read(gradients, (place, 1), k) + pairs)
        counts[group] = used - first


@serial
def compact(rows: Array, gradients: Array, starts: Array, counts: Array, dim: Size) -> int:
    """Close the gaps between the groups' results, and count them."""
    used = 0
    for group in range(len(counts)):
        for source in range(starts[group], starts[group] + counts[group]):
            rows[used], gradients[used, 0] = rows[source], gradients[source, 0]
            write(gradients, (used, 1), read(gradients, (source, 1), dim))
            used += 1
    return used


@serial
def survey(rows: Array, gradients: Array, dim: Size, curve_gradient: Array) -> tuple[float, float]:
    """Copy out the numeric fields' gradients, and sum the squares of w's and of the vectors' gradients."""
    weight_squares = vector_squares = 0.0
    for i in range(len(rows)):
        gradient = read(gradients, (i, 1), dim)
        weight_squares += gradients[i, 0] ** 2
        vector_squares += total(gradient * gradient)
        if rows[i] < len(curve_gradient):
            curve_gradient[rows[i], 0] = gradients[i, 0]
            write(curve_gradient, (rows[i], 1), gradient)
    return weight_squares, vector_squares / max(len(dim), 1)


@kernel
def update(table: Array, rows: Array, gradients: Array, dim: Size, rates: Array, floors: Array) -> None:
    """The step that `TorchTable.update` defines, on distinct `rows`."""
    base, stride = np.intp(table.ctypes.data), table.strides[0]
    keep, learn = np.float32(MEMORY), np.float32(1 - MEMORY)
    for i in prange(len(rows)):
        address = base + stride * rows[np.minimum(np.intp(i) + AHEAD, len(rows) - 1)]
        prefetch(address)
        prefetch(address + stride - 1)
        row, gradient = np.uintp(rows[i]), read(gradients, (i, 1), dim)
        table[row, -2] = keep * table[row, -2] + learn * gradients[i, 0] ** 2
        table[row, -1] = keep * table[row, -1] + learn * total(gradient * gradient) / np.float32(max(len(dim), 1))
        table[row, 0] -= rates[0] * gradients[i, 0] / np.sqrt(table[row, -2] + floors[0])
        step = full(dim, rates[1] / np.sqrt(table[row, -1] + floors[1]))
        write(table, (row, 1), read(table, (row, 1), dim) - step * gradient)


@kernel
def take_columns(matrix: Array, places: Array, taken: Array) -> None:
    for i in prange(len(matrix)):
        for j in range(len(places)):
            taken[i, j] = matrix[i, np.uintp(places[j])]
