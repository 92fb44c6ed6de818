"""Parsed files to the arrays of each split. Every pass works shard by shard, in any order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.parsed import Part, read_part
from ctrflow.data.splits import SPLITS, TEST, TRAIN, UNUSED, VALID, Splitter, uniform
from ctrflow.features.counting import Counts, count_values
from ctrflow.features.drift import Histogram
from ctrflow.features.encoder import DESCRIPTION, Encoder
from ctrflow.layout import Array, Examples, Layout
from ctrflow.machine import Map

SHARD_CELLS = 10_000_000
ENCODE_CELLS = 400_000
# Beside each held-out row: its file's salt and its place there, to tell whether another model trained on it.
SALT, PLACE = "ctrflow salt", "ctrflow place"


def shards_of(parts: Iterable[Part], columns: int) -> list[list[Part]]:
    """Runs of parts, each enough work to be worth a task."""
    shards: list[list[Part]] = []
    cells = SHARD_CELLS
    for part in parts:
        if cells >= SHARD_CELLS:
            shards.append([])
            cells = 0
        shards[-1].append(part)
        cells += part.rows * max(columns, 10)
    return shards


def rows_by_second(shards: list[list[Part]], time: str, window: tuple[int, int], run: Map) -> pl.DataFrame:
    def count(shard: list[Part]) -> pl.DataFrame:
        seconds = pl.concat([read_part(part, [time])[time] for part in shard])
        return count_values(seconds.filter(seconds.is_between(*window, closed="left")))

    total = count_values(pl.Series([], dtype=pl.Int64))
    for counts in run(count, shards):
        total = pl.concat([total, counts]).group_by("value").sum()
    return total


@dataclass(frozen=True)
class Dataset:
    folder: Path
    splitter: Splitter
    label: str
    time: str | None
    weight: str | None
    negatives_kept: float
    keep_negatives: float
    train_from: int | None
    """In a warm start, older training rows count towards the vocabulary but are not trained on again."""

    def _load(self, shard: list[Part]) -> tuple[pl.DataFrame, Array, Array]:
        """A shard's rows, the split of each, and the same with the rows that training skips as UNUSED."""
        frames, splits = [], []
        for part in shard:
            rows = read_part(part)
            places = pl.Series(PLACE, part.first_row + np.arange(part.rows))
            frames.append(rows.with_columns(places, pl.lit(part.salt, pl.UInt32).alias(SALT)))
            splits.append(self.splitter.assign(part, rows[self.time] if self.time else None))
        rows, split = pl.concat(frames), np.concatenate(splits)
        if self.keep_negatives < 1:
            draw = uniform(rows[PLACE].to_numpy(), rows[SALT].to_numpy(), self.splitter.seed ^ 0x5EED)
            split[(split == TRAIN) & (rows[self.label].to_numpy() == 0) & (draw >= self.keep_negatives)] = UNUSED
        used = split.copy()
        if self.time and self.train_from is not None:
            used[(split == TRAIN) & (rows[self.time].to_numpy() < self.train_from)] = UNUSED
        return rows, split, used

    def count(self, counts: Counts, task: tuple[int, list[Part]]) -> tuple[Array, int, dict[str, int]]:
        """-> (splits, 2) rows by label, the rows that were counted, and the longest lists"""
        rows, split, used = self._load(task[1])
        by_label = np.bincount(2 * used + rows[self.label].to_numpy(), minlength=8).reshape(4, 2)[:UNUSED]
        return by_label, int((split == TRAIN).sum()), counts.add(task[0], rows.filter(split == TRAIN))

    def allocate(self, sizes: Array, layout: Layout) -> None:
        for split, rows in zip(SPLITS, sizes.tolist(), strict=True):
            (self.folder / split).mkdir()
            shapes: dict[str, Any] = {
                "ids": ("i4", layout.slots),
                "values": ("f4", layout.valued_slots),
                "labels": ("i1",),
                "weights": ("f4",),
            }
            for name, (dtype, *columns) in shapes.items():
                np.lib.format.open_memmap(self.folder / split / f"{name}.npy", "w+", dtype, (rows, *columns))

    def write(self, task: tuple[int, list[Part], Array]) -> Array:
        """Encode a shard into its place in each split's arrays. Returns each split's histogram."""
        number, shard, offsets = task
        encoder = _shared_encoder(self.folder, (self.folder / DESCRIPTION).stat().st_mtime_ns)
        rows, _, used = self._load(shard)
        histogram = Histogram(encoder.layout)
        tally = np.stack([histogram.empty()] * len(SPLITS))
        for index, split in enumerate(SPLITS):
            own, at = rows.filter(used == index), int(offsets[index])
            if index in (VALID, TEST) and len(own):
                own.rechunk().write_parquet(
                    self.folder / split / f"rows-{number:06}.parquet", compression="lz4", statistics=False
                )
            for block in own.iter_slices(max(256, ENCODE_CELLS // encoder.layout.slots)):
                examples = Examples(*encoder.encode(block), block[self.label].to_numpy(), self._weights(block, index))
                tally[index] += histogram.count(examples.ids, examples.values)
                for name, array in vars(examples).items():
                    _write_rows(self.folder / split / f"{name}.npy", at, array)
                at += len(block)
        return tally

    def _weights(self, rows: pl.DataFrame, split: int) -> Array:
        weights = rows[self.weight].to_numpy() if self.weight else np.ones(len(rows))
        if split != TRAIN:
            # Held-out rows stand for the real traffic, so a non-click counts for those that were dropped.
            weights = weights / np.where(rows[self.label].to_numpy(), 1, self.negatives_kept)
        return weights.astype(np.float32)

    @property
    def logit_offset(self) -> float:
        """What undoes, in the logit, all the dropping of non-clicks."""
        return math.log(self.negatives_kept * self.keep_negatives)


@lru_cache(maxsize=1)
def _shared_encoder(folder: Path, version: int) -> Encoder:
    """One copy for each process, however many shards it encodes."""
    return Encoder.load(folder)


def _write_rows(path: Path, at: int, rows: Array) -> None:
    # Not through a map: there a full disk is a bus error, and written pages count as our memory.
    with path.open("r+b") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        file.seek(at * rows[:1].nbytes, 1)
        file.write(rows.tobytes())


def held_out_rows(folder: Path, split: str, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    """The typed rows of the valid or test split, in the order of its arrays."""
    for path in sorted((folder / split).glob("rows-*.parquet")):
        with path.open("rb") as file:
            yield from pl.read_parquet(file, columns=columns).iter_slices(16_384)


def held_out_sample(folder: Path, rows: int) -> tuple[pl.DataFrame, Examples]:
    """About this many test rows, evenly spaced: typed, and as arrays."""
    test = Examples.map(folder / "test")
    step, taken, seen = -(-len(test) // rows), [], 0
    for block in held_out_rows(folder, "test"):
        taken.append(block.gather_every(step, -seen % step))
        seen += len(block)
    return pl.concat(taken, rechunk=True), test[::step]
