"""Shuffled batches from mapped arrays, in memory that does not follow their size.

An epoch shuffles short runs of rows from all over the data, and then the rows within a window of
those runs. So a window is a fair sample even of a sorted file, and a disk is read in pieces that pay.
"""

import math
from collections.abc import Iterator
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctrflow.evaluation.metrics import are_counts
from ctrflow.layout import UNKNOWN, Array, Examples, Layout
from ctrflow.machine import memory_bytes, ordered_map
from ctrflow.training.negatives import Negatives
from ctrflow.training.recipe import Recipe

RUN_ROWS = 16
WINDOW_ROWS = 1 << 18
WINDOW_CELLS = 8_000_000
GPU_READING_THREADS = 6
# This share of ids is replaced with "unknown", so that every field learns its out-of-vocabulary vector.
UNKNOWN_SHARE = 0.002


class Batch(NamedTuple):
    ids: Tensor
    """int32 (rows, slots)"""
    values: Tensor
    """float32 (rows, value columns)"""
    labels: Tensor
    """float32 (rows, labels)"""
    weights: Tensor
    """float32 (rows,)"""


class Batches:
    """Every batch is full: the last is topped up from its window's start. The workers of a group split each."""

    def __init__(
        self,
        examples: Examples,
        layout: Layout,
        recipe: Recipe,
        rank: int = 0,
        workers: int = 1,
        negatives: Negatives | None = None,
    ) -> None:
        """With `negatives`, the sizes count clicks, and a batch has each click's negatives too."""
        self.examples = examples
        self.recipe = recipe
        self.rank = rank
        self.workers = workers
        self.negatives = negatives
        self._group = 1 + negatives.per_click if negatives else 1
        # Batch norm needs two rows.
        self.worker_size = max(2, math.ceil(min(recipe.batch_size, len(examples)) / workers))
        self.size = self.worker_size * workers
        self.steps = math.ceil(len(examples) / self.size)
        self._window_steps = max(1, min(WINDOW_ROWS, WINDOW_CELLS // layout.row_cells) // self._group // self.size)
        fields = [layout.fields[field] for field in layout.slot_field]
        self._id_slots = np.flatnonzero([field.kind in ("categorical", "multi") for field in fields])
        self._unknown = np.array([field.start + UNKNOWN for field in fields])
        # Rows of counts weigh their impressions. The loss is then the mean over impressions, as if written out.
        self._mean_weight = examples.spread(WINDOW_ROWS).weights.mean() if are_counts(examples.labels) else 1
        # torch hands out streams from a pool for each priority. This one is never the stream being captured.
        self._stream = None if recipe.device == "cpu" else torch.cuda.Stream(priority=-1)

    def _window(self, epoch: int, runs: Array, first_step: int) -> Batch:
        """This worker's share of the window's batches, end to end."""
        start = first_step * self.size
        places = np.arange(start, min(start + self._window_steps * self.size, len(self.examples)))
        rows = runs[places // RUN_ROWS] * RUN_ROWS + places % RUN_ROWS
        rng = np.random.default_rng([self.recipe.seed, epoch, first_step])
        steps = math.ceil(len(rows) / self.size)
        rows = np.resize(rng.permutation(rows), (steps, self.workers, self.worker_size))
        window = self.examples[rows[:, self.rank].ravel()]
        if self.negatives:
            window = self.negatives.beside(
                window, np.random.default_rng([self.recipe.seed, epoch, first_step, 1 + self.rank])
            )
        if count := rng.binomial(len(window) * len(self._id_slots), UNKNOWN_SHARE):
            slots = rng.choice(self._id_slots, count)
            window.ids[rng.integers(len(window), size=count), slots] = self._unknown[slots]
        arrays = window.ids, window.values, window.label_columns.astype(np.float32), window.weights / self._mean_weight
        batch = Batch(*map(torch.from_numpy, arrays))
        return batch if self._stream is None else _copy_ahead(batch, self._stream)

    def _windows(self, first_step: int) -> Iterator[partial[Batch]]:
        first_epoch, step = divmod(first_step, self.steps)
        whole_runs = len(self.examples) // RUN_ROWS
        for epoch in range(first_epoch, self.recipe.max_epochs):
            # A last run that is short stays last, so that places map to rows by arithmetic.
            runs = np.append(np.random.default_rng([self.recipe.seed, epoch]).permutation(whole_runs), whole_runs)
            for start in range(step - step % self._window_steps, self.steps, self._window_steps):
                yield partial(self._window, epoch, runs, start)
            step = 0

    def _read(self, windows: Iterator[partial[Batch]]) -> Iterator[Batch]:
        if self.recipe.device != "cpu":
            return ordered_map(call, windows, GPU_READING_THREADS)
        # Reading ahead takes a core from the step, which pays only while waiting for a disk.
        fits_in_memory = self.examples.ids.nbytes + self.examples.values.nbytes < memory_bytes() / 2
        return map(call, windows) if fits_in_memory else ordered_map(call, windows, 1)

    def starting_at(self, step: int) -> Iterator[Batch]:
        skipped_steps = step % self.steps % self._window_steps
        rows = self.worker_size * self._group
        on_cpu = self.recipe.device == "cpu"
        for window in self._read(self._windows(step)):
            if not on_cpu:
                for tensor in window:
                    tensor.record_stream(torch.cuda.current_stream())
            for start in range(skipped_steps * rows, len(window.ids), rows):
                yield Batch(*(tensor[start : start + rows] for tensor in window))
            skipped_steps = 0


def _copy_ahead(batch: Batch, stream: torch.cuda.Stream) -> Batch:
    """Only the loading thread waits for the copy."""
    with torch.cuda.stream(stream):
        copy = Batch(*(tensor.pin_memory().to(stream.device, non_blocking=True) for tensor in batch))
    stream.synchronize()
    return copy
