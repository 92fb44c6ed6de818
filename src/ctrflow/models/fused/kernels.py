"""Batch norm, ReLU and dropout in two passes over a layer's (rows, units), and their gradient in two more.

Sums are kept for each chunk of rows, so the results do not depend on the thread count.
"""

import numpy as np
from numba import prange

from ctrflow.embeddings.kernels import kernel
from ctrflow.embeddings.simd import load, store
from ctrflow.layout import Array

CHUNK_ROWS = 64
# From Chris Wellons's `lowbias32`, an integer hash.
MIX_FIRST = 0x7FEB352D
MIX_SECOND = 0x846CA68B


@kernel(parallel=True)
def moments(inputs: Array, origin: Array, sums: Array, squares: Array) -> None:
    """Add up `inputs - origin` and its square. An origin near the mean keeps the variance from cancelling."""
    rows, units = inputs.shape
    for chunk in prange(len(sums)):
        for i in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, rows)):
            for j in range(units):
                distance = load(inputs, (i, j)) - origin[j]
                sums[chunk, j] += distance
                squares[chunk, j] += distance * distance


@kernel(parallel=True)
def activate(inputs: Array, scale: Array, shift: Array, dropout: float, seed: int, outputs: Array) -> None:
    """outputs = relu(inputs * scale + shift), with a share of the cells set to zero"""
    rows, units = inputs.shape
    threshold = np.uint32(dropout * 2**32)
    for i in prange(rows):
        first_cell = np.uint32(seed + np.intp(i) * units)
        for j in range(units):
            # A hash of the cell's number is its random draw, which needs no state and so runs in SIMD lanes.
            draw = np.uint32(first_cell + np.uint32(j))
            draw = np.uint32(np.uint32(draw ^ (draw >> np.uint32(16))) * np.uint32(MIX_FIRST))
            draw = np.uint32(np.uint32(draw ^ (draw >> np.uint32(15))) * np.uint32(MIX_SECOND))
            value = load(inputs, (i, j)) * scale[j] + shift[j]
            is_off = (value < 0) | (draw < threshold)
            store(outputs, (i, j), np.float32(0) if is_off else value)


@kernel(parallel=True)
def gradient_sums(gradients: Array, inputs: Array, outputs: Array, mean: Array, sums: Array, products: Array) -> None:
    """Over the cells that were on: add up the gradient, and its product with the centred input."""
    rows, units = inputs.shape
    for chunk in prange(len(sums)):
        for i in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, rows)):
            for j in range(units):
                gradient = load(gradients, (i, j)) * np.float32(load(outputs, (i, j)) > 0)
                sums[chunk, j] += gradient
                products[chunk, j] += gradient * (load(inputs, (i, j)) - mean[j])


@kernel(parallel=True)
def input_gradients(
    gradients: Array, inputs: Array, outputs: Array, scale: Array, slope: Array, offset: Array, result: Array
) -> None:
    """result = scale * gradient + slope * input + offset. The last two terms come through the batch's moments."""
    rows, units = inputs.shape
    for i in prange(rows):
        for j in range(units):
            gradient = load(gradients, (i, j)) * np.float32(load(outputs, (i, j)) > 0)
            store(result, (i, j), scale[j] * gradient + slope[j] * load(inputs, (i, j)) + offset[j])
