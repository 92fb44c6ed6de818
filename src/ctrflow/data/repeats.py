"""Rows of equal content: how they fall in a log, and their numbering. Memory does not follow the row count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.data.identity import CONTENT, with_label
from ctrflow.data.parsed import ParsedFile, Part, Shard, parts_of, read_part
from ctrflow.layout import Array

# Most rows of a tally, and most rows that are numbered at once.
TALLY_ROWS, NUMBERING_ROWS = 300_000, 2_000_000


class Tally:
    """Rows and clicks for each cell (a hash of content) in each group, such as a file or a split.

    A large log is sampled by cell, keeping the lowest hashes, so a cell that is present is whole.
    """

    def __init__(self) -> None:
        self._limit = 2**64 - 1
        self._pending: list[pl.DataFrame] = []

    def add(self, cells: Array, groups: Array, labels: Array, shown: Array | None = None) -> None:
        """With `shown`, each row counts that many times, and its label is its number of clicks."""
        kept = cells <= np.uint64(self._limit)
        rows = pl.DataFrame({"cell": cells[kept], "group": groups[kept], "clicks": labels[kept].astype(np.int64)})
        self._pending.append(rows.with_columns(rows=pl.lit(1, pl.Int64) if shown is None else shown[kept]))
        if sum(map(len, self._pending)) > 2 * TALLY_ROWS:
            self._pending = [self.counts()]

    def counts(self) -> pl.DataFrame:
        """-> cell, group, clicks, rows"""
        counts = pl.concat(self._pending).group_by("cell", "group").sum()
        if len(counts) > TALLY_ROWS:
            self._limit = int(np.partition(counts["cell"].to_numpy(), TALLY_ROWS)[TALLY_ROWS])
            counts = counts.filter(pl.col("cell") <= pl.lit(self._limit, pl.UInt64))
        return counts


def with_rarer_label(counts: pl.DataFrame) -> pl.DataFrame:
    """Adds `rare`: the rows of whichever label is the rarer, which carry nearly all the evidence."""
    clicks_are_rarer = 2 * int(counts["clicks"].sum()) <= int(counts["rows"].sum())
    return counts.with_columns(rare=pl.col("clicks") if clicks_are_rarer else pl.col("rows") - pl.col("clicks"))


@dataclass(frozen=True)
class Repeats:
    by_file: pl.DataFrame
    """A tally of content hashes, whose groups are the files' numbers."""
    duplicate_share: float
    """Of the rows, those whose content an earlier row has."""
    are_events: bool
    """Whether rows of equal content are separate impressions, which a random split should scatter."""

    @classmethod
    def measure(cls, files: Sequence[ParsedFile], label: str, are_counts: bool = False) -> "Repeats":
        """Rows of counts are never scattered. Here such a row counts once, as clicked if it has any click."""
        tally = Tally()
        # The tally's sample can miss one huge cell, so the commonest cell of each part is counted apart.
        commonest: dict[int, int] = {}
        total = 0
        numbers = {file.source: number for number, file in enumerate(files)}
        for part in parts_of(files):
            if not part.rows:
                continue
            rows = read_part(part, [CONTENT, label])
            groups = np.repeat([numbers[piece.source] for piece in part.pieces], [piece.rows for piece in part.pieces])
            tally.add(rows[CONTENT].to_numpy(), groups, rows[label].to_numpy() > 0)
            cells, sizes = np.unique(rows[CONTENT].to_numpy(), return_counts=True)
            cell = int(cells[sizes.argmax()])
            commonest[cell] = commonest.get(cell, 0) + int(sizes.max())
            total += len(rows)
        by_file = with_rarer_label(tally.counts())
        by_cell = by_file.group_by("cell").agg(pl.col("rows", "rare").sum())
        sizes, rare = by_cell["rows"].to_numpy(), by_cell["rare"].to_numpy()
        # Copies share their label. Separate impressions often do not.
        labels_differ = rare[rare < sizes].sum() >= 0.2 * max(rare.sum(), 1)
        # Kept together, so large a cell would upset the splits' shares.
        has_huge_cell = max(commonest.values()) > max(20, 0.02 * total)
        are_events = bool(labels_differ or has_huge_cell) and not are_counts
        return cls(by_file, 1 - len(sizes) / int(sizes.sum()), are_events)


def labelled_hashes(part: Part, label: str, column: str = CONTENT) -> Array:
    rows = read_part(part, [column, label])
    return with_label(rows[column].to_numpy(), rows[label].to_numpy())


def occurrence_path(folder: Path, shard: int) -> Path:
    return folder / f"{shard}.npy"


def number_occurrences(shards: list[Shard], label: str, folder: Path) -> None:
    """Number the rows of equal content and label 0, 1, 2 and so on, and store the numbers of each shard.

    Each pass takes a share of the contents, and carries their counts from shard to shard.
    """
    folder.mkdir()
    passes = math.ceil(sum(part.rows for shard in shards for part in shard) / NUMBERING_ROWS)
    for turn in range(passes):
        counts = pl.DataFrame(schema={"hash": pl.UInt64, "count": pl.UInt32})
        for number, shard in enumerate(shards):
            hashes = np.concatenate([labelled_hashes(part, label) for part in shard])
            chosen = hashes % np.uint64(passes) == turn
            rows = pl.DataFrame({"hash": hashes[chosen]}).join(counts, on="hash", how="left", maintain_order="left")
            rows = rows.with_columns(count=pl.col("count").fill_null(0) + pl.col("hash").cum_count().over("hash"))
            counts = pl.concat([counts, rows]).group_by("hash").max()
            path = occurrence_path(folder, number)
            occurrences = np.load(path) if turn else np.zeros(len(hashes), np.uint32)
            occurrences[chosen] = rows["count"].to_numpy() - 1
            np.save(path, occurrences)
