"""Shuffled batches from mapped arrays, in memory that does not follow their size.

An epoch shuffles short runs of rows from all over the data, and then the rows within a window of
those runs. So a window is a fair sample even of a sorted file, and a disk is read in pieces that pay.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ctrflow.layout import UNKNOWN, Array, Examples, Layout
from ctrflow.machine import ordered_map
from ctrflow.training.recipe import UNKNOWN_SHARE, Recipe

Batch = tuple[Tensor, ...]
RUN_ROWS, WINDOW_CELLS, WINDOW_ROWS = 16, 8_000_000, 1 << 18


class Batches:
    """Every batch is full: the last is topped up from its window's start. A team's workers split each."""

    def __init__(self, examples: Examples, layout: Layout, recipe: Recipe, rank: int = 0, workers: int = 1) -> None:
        self.examples, self.recipe, self.rank, self.workers = examples, recipe, rank, workers
        self.own_size = max(2, -(-min(recipe.batch_size, len(examples)) // workers))
        self.size = self.own_size * workers
        self.steps = -(-len(examples) // self.size)
        self._window_steps = max(1, min(WINDOW_ROWS, WINDOW_CELLS // layout.slots) // self.size)
        fields = [layout.fields[field] for field in layout.slot_field]
        self._id_slots = np.flatnonzero([field.kind in ("categorical", "multi") for field in fields])
        self._unknown = np.array([field.start + UNKNOWN for field in fields])
        # torch hands out streams from a pool for each priority. This one is never the stream being captured.
        self._stream = None if recipe.device == "cpu" else torch.cuda.Stream(priority=-1)

    def _window(self, epoch: int, runs: Array, first_step: int) -> Batch:
        start = first_step * self.size
        places = np.arange(start, min(start + self._window_steps * self.size, len(self.examples)))
        rows = runs[places // RUN_ROWS] * RUN_ROWS + places % RUN_ROWS
        rng = np.random.default_rng([self.recipe.seed, epoch, first_step])
        rows = np.resize(rng.permutation(rows), (-(-len(rows) // self.size), self.workers, self.own_size))
        window = self.examples[rows[:, self.rank].ravel()]
        if count := rng.binomial(len(window) * len(self._id_slots), UNKNOWN_SHARE):
            slots = rng.choice(self._id_slots, count)
            window.ids[rng.integers(len(window), size=count), slots] = self._unknown[slots]
        tensors = tuple(
            map(torch.from_numpy, (window.ids, window.values, window.labels.astype(np.float32), window.weights))
        )
        return tensors if self._stream is None else _copy_ahead(tensors, self._stream)

    def _windows(self, first_step: int) -> Iterator[partial[Batch]]:
        first_epoch, step = divmod(first_step, self.steps)
        for epoch in range(first_epoch, self.recipe.max_epochs):
            # A last run that is short stays last, so that places map to rows by arithmetic.
            whole = len(self.examples) // RUN_ROWS
            runs = np.append(np.random.default_rng([self.recipe.seed, epoch]).permutation(whole), whole)
            for start in range(step - step % self._window_steps, self.steps, self._window_steps):
                yield partial(self._window, epoch, runs, start)
            step = 0

    def starting_at(self, step: int) -> Iterator[Batch]:
        """The next windows are read on other threads meanwhile."""
        skip, on_cpu = step % self.steps % self._window_steps, self.recipe.device == "cpu"
        for window in ordered_map(lambda load: load(), self._windows(step), 1 if on_cpu else 6):
            for tensor in () if on_cpu else window:
                tensor.record_stream(torch.cuda.current_stream())
            for start in range(skip * self.own_size, len(window[0]), self.own_size):
                yield tuple(tensor[start : start + self.own_size] for tensor in window)
            skip = 0


def _copy_ahead(tensors: Batch, stream: torch.cuda.Stream) -> Batch:
    """Only the loading thread waits for the copy."""
    with torch.cuda.stream(stream):
        copies = tuple(tensor.pin_memory().to(stream.device, non_blocking=True) for tensor in tensors)
    stream.synchronize()
    return copies
