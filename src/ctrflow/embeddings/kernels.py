"""The fused CPU kernels behind `NumbaStore`: gather, row gradients, row update.

Each thread owns whole rows or whole groups, so the results do not depend on the thread count.
Numba bakes globals into its cache, so a kernel reads only this file and `simd`, and takes all else as arguments.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import prange

from ctrflow.embeddings import simd
from ctrflow.embeddings.simd import Size, full, prefetch, read, total, write
from ctrflow.files import file_hash
from ctrflow.layout import Array

# OpenMP first, to share torch's threads: two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

# How many rows ahead memory is asked for.
AHEAD = 16
# Knuth's multiplicative hash.
HASH_FACTOR = 2654435761


def kernel(parallel: bool) -> Callable[[Any], Any]:
    def compile_lazily(function: Any) -> Any:
        # Numba renews a cached kernel when its own file changes. The name, under which it is cached, covers `simd`.
        function.__qualname__ += "_" + file_hash(Path(simd.__file__))[:12]
        # No fastmath: with it, a kernel just compiled and the same one from the cache round differently.
        return numba.njit(function, parallel=parallel, cache=True, nogil=True, error_model="numpy")

    return compile_lazily


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


@kernel(parallel=True)
def gather(
    table: Array,
    curves: Array,
    ids: Array,
    values: Array,
    slot_field: Array,
    slot_value: Array,
    slot_item: Array,
    labels: Size,
    dim: Size,
    fields: Array,
    items: Array,
    first_order: Array,
    pairs: Array,
    field_sums: Array,
) -> None:
    """Fill the last five arrays. `slot_item` is a slot's place in `items`, or -1 if it is only pooled."""
    count, slots = ids.shape
    table_address = np.intp(table.ctypes.data)
    row_bytes = table.strides[0]
    for i in prange(count):
        upcoming = min(np.intp(i) + 2, count - 1)
        weight_sum = full(labels, 0)
        pooled = full(dim, 0)
        for slot in range(slots):
            address = table_address + row_bytes * ids[upcoming, slot]
            prefetch(address)
            prefetch(address + 4 * len(dim))

            row = np.uintp(ids[i, slot])
            weight = read(table, (row, 0), labels)
            vector = read(table, (row, len(labels)), dim)
            if slot_value[slot] >= 0:
                x = values[i, slot_value[slot]]
                if slot_item[slot] >= 0:
                    write(items, (i, slot_item[slot], 0), vector if x != 0 else full(dim, 0))
                weight = full(labels, x) * weight
                vector = full(dim, x) * vector
                if slot > 0 and slot_field[slot - 1] == slot_field[slot]:
                    vector = pooled + vector
            elif row < len(curves):
                weight = weight + read(curves, (row, 0), labels)
                vector = vector + read(curves, (row, len(labels)), dim)
            weight_sum = weight_sum + weight
            pooled = vector
            write(fields, (i, slot_field[slot], 0), pooled)
        write(first_order, (i, 0), weight_sum)

        summed = full(dim, 0)
        squares = full(dim, 0)
        for field in range(fields.shape[1]):
            field_vector = read(fields, (i, field, 0), dim)
            summed = summed + field_vector
            squares = squares + field_vector * field_vector
        write(field_sums, (i, 0), summed)
        pairs[i, 0] = np.float32(0.5) * total(summed * summed - squares)


@kernel(parallel=True)
def row_gradients(
    ids: Array,
    values: Array,
    slot_field: Array,
    slot_value: Array,
    slot_item: Array,
    group_slots: Array,
    group_starts: Array,
    labels: Size,
    dim: Size,
    fields: Array,
    field_sums: Array,
    field_gradients: Array,
    item_gradients: Array,
    first_order_gradients: Array,
    pair_gradients: Array,
    rows: Array,
    gradients: Array,
    counts: Array,
) -> None:
    """The backward pass of `gather`, summed for each touched row.

    Group g leaves `counts[g]` results in `rows` and `gradients`, from `len(ids) * group_starts[g]` on.
    """
    count = len(ids)
    for group in prange(len(counts)):
        slots = group_slots[group_starts[group] : group_starts[group + 1]]
        first = count * group_starts[group]
        used = first
        # An open-addressed hash table, at most half full, from a row to its place among the results.
        bits = int(np.log2(count * len(slots))) + 2
        places = np.full(1 << bits, -1, np.int32)
        example_bytes, field_bytes = fields.strides[:2]
        for slot in slots:
            field = slot_field[slot]
            column = slot_value[slot]
            item = slot_item[slot]
            for i in range(count):
                # A field's cells lie a whole example apart, too far for the processor to foresee.
                ahead = example_bytes * min(i + AHEAD, count - 1) + field_bytes * field
                for address in (np.intp(fields.ctypes.data), np.intp(field_gradients.ctypes.data)):
                    prefetch(address + ahead)
                    prefetch(address + ahead + field_bytes - 1)
                x = np.float32(1) if column < 0 else values[i, column]
                if x == 0:
                    continue

                row = ids[i, slot]
                probe = (row * HASH_FACTOR & 0xFFFFFFFF) >> (32 - bits)
                while places[probe] >= 0 and rows[places[probe]] != row:
                    probe = (probe + 1) & (len(places) - 1)
                if places[probe] < 0:
                    places[probe] = used
                    rows[used] = row
                    write(gradients, (used, 0), full(labels, 0))
                    write(gradients, (used, len(labels)), full(dim, 0))
                    used += 1
                place = np.uintp(places[probe])

                to_weight = full(labels, x) * read(first_order_gradients, (i, 0), labels)
                other_fields = read(field_sums, (i, 0), dim) - read(fields, (i, field, 0), dim)
                to_field = read(field_gradients, (i, field, 0), dim) + full(dim, pair_gradients[i, 0]) * other_fields
                to_vector = full(dim, x) * to_field
                if item >= 0:
                    to_vector = to_vector + read(item_gradients, (i, item, 0), dim)
                write(gradients, (place, 0), read(gradients, (place, 0), labels) + to_weight)
                write(gradients, (place, len(labels)), read(gradients, (place, len(labels)), dim) + to_vector)
        counts[group] = used - first


@kernel(parallel=False)
def compact(rows: Array, gradients: Array, starts: Array, counts: Array, labels: Size, dim: Size) -> int:
    """Close the gaps between the groups' results, and count them."""
    used = 0
    for group in range(len(counts)):
        for source in range(starts[group], starts[group] + counts[group]):
            rows[used] = rows[source]
            write(gradients, (used, 0), read(gradients, (source, 0), labels))
            write(gradients, (used, len(labels)), read(gradients, (source, len(labels)), dim))
            used += 1
    return used


@kernel(parallel=False)
def squares_and_curve_gradient(
    rows: Array, gradients: Array, labels: Size, dim: Size, curve_gradient: Array
) -> tuple[float, float]:
    """In one pass: sum the weights' and the vectors' mean squared gradients, and copy out the numeric fields' rows."""
    weight_squares = 0.0
    vector_squares = 0.0
    for i in range(len(rows)):
        to_weight = read(gradients, (i, 0), labels)
        to_vector = read(gradients, (i, len(labels)), dim)
        weight_squares += total(to_weight * to_weight)
        vector_squares += total(to_vector * to_vector)
        if rows[i] < len(curve_gradient):
            write(curve_gradient, (rows[i], 0), to_weight)
            write(curve_gradient, (rows[i], len(labels)), to_vector)
    return weight_squares / len(labels), vector_squares / max(len(dim), 1)


@kernel(parallel=True)
def update(
    table: Array, rows: Array, gradients: Array, labels: Size, dim: Size, rates: Array, epsilons: Array, beta: float
) -> None:
    """The step of `Store.update`, on distinct `rows`."""
    table_address = np.intp(table.ctypes.data)
    row_bytes = table.strides[0]
    keep = np.float32(beta)
    learn = np.float32(1 - beta)
    for i in prange(len(rows)):
        address = table_address + row_bytes * rows[np.minimum(np.intp(i) + AHEAD, len(rows) - 1)]
        prefetch(address)
        prefetch(address + row_bytes - 1)

        row = np.uintp(rows[i])
        to_weight = read(gradients, (i, 0), labels)
        to_vector = read(gradients, (i, len(labels)), dim)
        table[row, -2] = keep * table[row, -2] + learn * total(to_weight * to_weight) / np.float32(len(labels))
        table[row, -1] = keep * table[row, -1] + learn * total(to_vector * to_vector) / np.float32(max(len(dim), 1))
        weight_step = full(labels, rates[0] / np.sqrt(table[row, -2] + epsilons[0]))
        vector_step = full(dim, rates[1] / np.sqrt(table[row, -1] + epsilons[1]))
        write(table, (row, 0), read(table, (row, 0), labels) - weight_step * to_weight)
        write(table, (row, len(labels)), read(table, (row, len(labels)), dim) - vector_step * to_vector)
