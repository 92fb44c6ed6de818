"""Parsed files to the arrays of each split. Every pass works shard by shard, in any order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.data.counts import labels_and_weights, outcomes
from ctrflow.data.identity import CONTENT, FILE, INPUTS, OCCURRENCE, PLACE, file_number, uniform, with_label
from ctrflow.data.parsed import Shard, read_part, read_rows, write_rows
from ctrflow.data.repeats import number_occurrences, occurrence_path
from ctrflow.data.splits import SPLITS, TRAIN, UNUSED, Splitter
from ctrflow.features.counting import Counts
from ctrflow.features.drift import Histogram
from ctrflow.features.encoder import DESCRIPTION, Encoder
from ctrflow.layout import Array, Examples, Layout
from ctrflow.more_labels import MoreLabels, with_more_labels
from ctrflow.past.folder import PastFolder

ENCODE_CELLS = 400_000
HELD_OUT_BLOCK_ROWS = 16_384
# Added to the split's seed, so that which non-clicks are kept is independent of the split.
_SAMPLING_SEED = 1 << 32


@dataclass(frozen=True)
class ShardRows:
    rows: pl.DataFrame
    split: Array
    """Each row's split. Non-clicks that sampling drops are UNUSED."""
    encoded_split: Array
    """The same, where the rows that a warm start's parent has trained on are UNUSED too."""


@dataclass(frozen=True)
class ShardCounts:
    by_label: Array
    """(splits, 2): the non-clicks and clicks that will be encoded."""
    sizes: Array
    """(splits,): the rows of the arrays that they make."""
    training_rows: int
    """The rows whose values were counted."""
    longest_lists: dict[str, int]


@dataclass(frozen=True)
class Dataset:
    folder: Path
    splitter: Splitter
    label: str
    time: str | None
    weight: str | None
    negatives_kept: float
    """The share of non-clicks that the user's logging kept."""
    keep_negatives: float
    """The share of those that training keeps."""
    train_from: int | None
    """In a warm start, older training rows count towards the vocabulary but are not trained on again."""
    past: PastFolder | None
    text_cache: Path
    more_labels: MoreLabels = ()
    impressions: str | None = None
    """The column that makes the rows counts."""
    piece_size: float = 1.0
    """A training row of counts is cut into equal pieces of about this many impressions."""
    item: str | None = None
    """In a log of clicks alone, the item's id. Only the clicks that have one are used."""
    items: pl.DataFrame | None = None
    """Each item's own columns. They replace a row's, or an old price would tell a click from a sampled item."""

    @property
    def logit_offset(self) -> float:
        """What undoes, in the logit, all the dropping of non-clicks."""
        return math.log(self.negatives_kept * self.keep_negatives)

    @property
    def occurrence_folder(self) -> Path:
        return self.folder / "occurrences"

    @property
    def _needs_occurrences(self) -> bool:
        return self.splitter.scatter_repeats or self.keep_negatives < 1

    def number_repeats(self, shards: list[Shard]) -> None:
        """Call before the other passes. It gives rows of equal content a draw each, where they need one."""
        if self._needs_occurrences:
            number_occurrences(shards, self.label, self.occurrence_folder)

    def load(self, number: int, shard: Shard) -> ShardRows:
        occurrences = np.load(occurrence_path(self.occurrence_folder, number)) if self._needs_occurrences else None
        frames, splits = [], []
        start = 0
        for part in shard:
            rows = read_part(part).drop(INPUTS)
            pieces = part.pieces
            files = np.repeat([file_number(piece.source.sha256) for piece in pieces], [piece.rows for piece in pieces])
            places = np.concatenate([piece.first_row + np.arange(piece.rows) for piece in pieces])
            rows = rows.with_columns(pl.Series(FILE, files, pl.Int64), pl.Series(PLACE, places))
            if self.past:
                rows = rows.with_columns(pl.concat(pl.DataFrame(self.past.columns(piece)) for piece in pieces))
            if occurrences is not None:
                rows = rows.with_columns(pl.Series(OCCURRENCE, occurrences[start : start + part.rows]))
            frames.append(rows)
            splits.append(self.splitter.assign(rows, part.source.role, self.time))
            start += part.rows
        rows = pl.concat(frames)
        split = np.concatenate(splits)
        if self.item:
            split[(rows[self.label].eq(0) | rows[self.item].is_null()).to_numpy()] = UNUSED
        if self.items is not None:
            rows = rows.with_columns(rows.select(self.item).join(self.items, self.item, "left", maintain_order="left"))
        if self.impressions:
            split[rows[self.impressions].to_numpy() == 0] = UNUSED
        if self.keep_negatives < 1:
            split[(split == TRAIN) & self._sampled_out(rows)] = UNUSED
        encoded_split = split.copy()
        if self.time and self.train_from is not None:
            encoded_split[(split == TRAIN) & (rows[self.time].to_numpy() < self.train_from)] = UNUSED
        return ShardRows(rows, split, encoded_split)

    def _sampled_out(self, rows: pl.DataFrame) -> Array:
        labels = rows[self.label].to_numpy()
        identities = with_label(rows[CONTENT].to_numpy(), labels, rows[OCCURRENCE].to_numpy())
        draws = uniform(identities, self.splitter.seed + _SAMPLING_SEED)
        dropped: Array = (labels == 0) & (draws >= self.keep_negatives)
        return dropped

    def count(self, counts: Counts, task: tuple[int, Shard]) -> ShardCounts:
        """The first pass: add a shard's training rows to `counts`."""
        number, shard = task
        loaded = self.load(number, shard)
        by_outcome = outcomes(loaded.rows, self.label, self.impressions).T
        by_label = np.stack([np.bincount(loaded.encoded_split, each, UNUSED + 1)[:UNUSED] for each in by_outcome], 1)
        pieces = self._pieces(loaded.rows)
        sizes = np.bincount(loaded.encoded_split, minlength=UNUSED + 1)[:UNUSED]
        sizes[TRAIN] = pieces[loaded.encoded_split == TRAIN].sum()
        training = loaded.rows.filter(loaded.split == TRAIN)
        training_rows = int(pieces[loaded.split == TRAIN].sum())
        return ShardCounts(by_label.astype(int), sizes, training_rows, counts.add(number, training, self.impressions))

    def _pieces(self, rows: pl.DataFrame) -> Array:
        """How many rows of the training arrays each row makes. One huge row would outweigh the rest of its batch."""
        if not self.impressions:
            return np.ones(len(rows), int)
        return np.asarray(np.rint(rows[self.impressions].to_numpy() / self.piece_size).clip(min=1).astype(int))

    def _in_pieces(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.impressions:
            return rows
        pieces = self._pieces(rows)
        one_piece = rows.with_columns(pl.col(self.label, self.impressions) / pieces)
        return one_piece[np.arange(len(rows)).repeat(pieces)]

    def allocate(self, sizes: Array, layout: Layout) -> None:
        for split, rows in zip(SPLITS, sizes.tolist(), strict=True):
            self.allocate_split(split, rows, layout)

    def allocate_split(self, split: str, rows: int, layout: Layout) -> None:
        (self.folder / split).mkdir()
        label_axis = (1 + len(self.more_labels),) if self.more_labels else ()
        arrays = {
            "ids": ("i4", (rows, layout.slots)),
            "values": ("f4", (rows, layout.value_columns)),
            "labels": ("f4" if self.impressions else "i1", (rows, *label_axis)),
            "weights": ("f4", (rows,)),
        }
        for name, (dtype, shape) in arrays.items():
            np.lib.format.open_memmap(self.folder / split / f"{name}.npy", "w+", dtype, shape)

    def write(self, task: tuple[int, Shard, Array]) -> Array:
        """The second pass: encode a shard at its offset in each split's arrays. Returns each split's histogram."""
        number, shard, offsets = task
        encoder = shared_encoder(self.folder, self.text_cache)
        loaded = self.load(number, shard)
        histogram = Histogram(encoder.layout)
        histograms = np.stack([histogram.empty() for _ in SPLITS])
        block_rows = max(256, ENCODE_CELLS // encoder.layout.row_cells)
        for split, split_name in enumerate(SPLITS):
            folder = self.folder / split_name
            rows = loaded.rows.filter(loaded.encoded_split == split)
            if split == TRAIN:
                rows = self._in_pieces(rows)
            elif len(rows):
                write_rows(folder / f"rows-{number:06}.parquet", rows.rechunk())
            offset = int(offsets[split])
            for block in rows.iter_slices(block_rows):
                ids, values = encoder.encode(block)
                examples = Examples(ids, values, *self._labels_and_weights(block, split))
                histograms[split] += histogram.count(ids, values)
                for name, array in vars(examples).items():
                    write_at(folder / f"{name}.npy", offset, array)
                offset += len(block)
        return histograms

    def _labels_and_weights(self, rows: pl.DataFrame, split: int) -> tuple[Array, Array]:
        labels, weights = labels_and_weights(rows, self.label, self.weight, self.impressions)
        if split != TRAIN:
            # Held-out rows stand for the real traffic, so a non-click counts for those that were dropped.
            weights = weights / np.where(labels, 1, self.negatives_kept)
        return with_more_labels(labels, rows, self.more_labels), weights.astype(np.float32)


def shared_encoder(folder: Path, text_cache: Path) -> Encoder:
    """One copy for each process, however many shards it encodes."""
    return _cached_encoder(folder, (folder / DESCRIPTION).stat().st_mtime_ns, text_cache)


@lru_cache(maxsize=1)
def _cached_encoder(folder: Path, version: int, text_cache: Path) -> Encoder:
    encoder = Encoder.load(folder)
    encoder.use_text_cache(text_cache)
    return encoder


def write_at(path: Path, offset: int, rows: Array) -> None:
    # Not through a map: there a full disk is a bus error, and written pages count as our memory.
    with path.open("r+b") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        file.seek(offset * rows[:1].nbytes, 1)
        file.write(rows.tobytes())


def held_out_rows(folder: Path, split: str, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    """The typed rows of the valid or test split, in the order of its arrays."""
    for path in sorted((folder / split).glob("rows-*.parquet")):
        yield from read_rows(path, columns).iter_slices(HELD_OUT_BLOCK_ROWS)


def held_out_sample(folder: Path, rows: int) -> tuple[pl.DataFrame, Examples]:
    """About this many test rows, evenly spaced: typed, and as arrays."""
    test = Examples.map(folder / "test")
    step = math.ceil(len(test) / rows)
    taken = []
    passed = 0
    for block in held_out_rows(folder, "test"):
        taken.append(block.gather_every(step, offset=-passed % step))
        passed += len(block)
    return pl.concat(taken, rechunk=True), test[::step]
