"""The key and the time of each row of a file, which is all that the join needs of either log."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.data.hashing import column_hashes
from ctrflow.data.identity import mix
from ctrflow.data.parsed import HOURS, SUMMARY, Input
from ctrflow.data.reader import BLOCK_BYTES, ROWS_NAMED, Block, Reader
from ctrflow.data.schema import Column, FileFormat, Schema
from ctrflow.data.sources import DataFile, has_no_bytes
from ctrflow.data.timeline import count_hours, merge_hours
from ctrflow.data.times import HOUR
from ctrflow.errors import DataError
from ctrflow.files import read_json, write_json
from ctrflow.layout import Array

EVENT_TYPES = {"key": pl.UInt64, "second": pl.Int64}
KEYS_SHOWN = 3


def events_of(keys: pl.Series, seconds: pl.Series) -> pl.DataFrame:
    """-> key, second. A key is its 64-bit hash."""
    return pl.DataFrame({"key": column_hashes(keys), "second": seconds}, schema=EVENT_TYPES)


@dataclass(frozen=True)
class IndexPart:
    """Events in the order of their keys, so that a range of keys is read without the rest."""

    path: Path
    first: int
    last: int

    def events(self, low: int = 0, high: int = 2**64 - 1) -> pl.DataFrame:
        """Those whose key is from `low` to `high`."""
        keys, seconds = np.load(self.path, mmap_mode="r")
        rows = slice(keys.searchsorted(np.uint64(low)), keys.searchsorted(np.uint64(high), "right"))
        return pl.DataFrame({"key": np.array(keys[rows]), "second": np.array(seconds[rows]).view(np.int64)})


@dataclass(frozen=True)
class IndexSummary:
    spans: list[tuple[int, int]]
    """The first and the last second of each part."""
    first_keys: list[str]
    """As the file spells them."""
    bad_rows: int


@dataclass(frozen=True)
class FileIndex:
    source: Input
    folder: Path

    @property
    def exists(self) -> bool:
        return (self.folder / SUMMARY).exists()

    @cached_property
    def summary(self) -> IndexSummary:
        return IndexSummary(**read_json(self.folder / SUMMARY))

    @cached_property
    def parts(self) -> list[IndexPart]:
        return [IndexPart(self.folder / f"{number}.npy", *span) for number, span in enumerate(self.summary.spans)]

    @cached_property
    def hours(self) -> pl.DataFrame:
        """As `count_hours` gives them, with a `checksum` of each hour's events."""
        return pl.read_ipc((self.folder / HOURS).read_bytes())

    @property
    def rows(self) -> int:
        return int(self.hours["rows"].sum())


def merge_checked_hours(counts: list[pl.DataFrame]) -> pl.DataFrame:
    checksums = pl.concat(counts).group_by("hour").agg(pl.col("checksum").sum())
    return merge_hours(counts).join(checksums, on="hour", maintain_order="left")


def _checked_hours(events: pl.DataFrame) -> pl.DataFrame:
    seconds: Array = events["second"].to_numpy()
    # 32 bits each, so that no sum overflows.
    hashes = mix(events["key"].to_numpy() ^ seconds.view(np.uint64)) >> np.uint64(32)
    by_row = pl.DataFrame({"hour": seconds // HOUR, "checksum": hashes.astype(np.int64)})
    return count_hours(events["second"]).join(by_row.group_by("hour").sum(), on="hour")


@dataclass(frozen=True)
class Indexer:
    """How the key and the time are read from one of the two logs."""

    key: str
    time: str
    time_format: str | None
    format: FileFormat
    max_bad_share: float
    cure: str
    """What to say of a file that can't be read."""

    def write(self, path: DataFile, name: str, folder: Path) -> None:
        hours = _checked_hours(pl.DataFrame(schema=EVENT_TYPES))
        spans: list[tuple[int, int]] = []
        bad_rows = 0
        first_keys: list[str] = []
        first_rejects: list[str] = []
        for parse in self._blocks(path, name):
            block = parse()
            bad_rows += len(block.bad)
            first_rejects = (first_rejects + [block.bad[row] for row in sorted(block.bad)])[:ROWS_NAMED]
            rows = block.good_rows
            if rows.is_empty():
                continue
            first_keys = first_keys or rows[self.key].head(KEYS_SHOWN).to_list()
            events = events_of(rows[self.key], rows[self.time]).sort("key")
            seconds = events["second"].to_numpy()
            np.save(folder / f"{len(spans)}.npy", np.stack([events["key"].to_numpy(), seconds.view(np.uint64)]))
            spans.append((int(seconds.min()), int(seconds.max())))
            hours = merge_checked_hours([hours, _checked_hours(events)])
        total = int(hours["rows"].sum()) + bad_rows
        if bad_rows > self.max_bad_share * total:
            share = f"{bad_rows:,} of {total:,} rows are bad, more than data.max_bad_rows allows"
            raise DataError("\n".join([f"{name}: {share}.", *first_rejects, self.cure]))
        hours.write_ipc(folder / HOURS)
        write_json(folder / SUMMARY, asdict(IndexSummary(spans, first_keys, bad_rows)))

    def _blocks(self, path: DataFile, name: str) -> Iterator[Callable[[], Block]]:
        # An hour with no clicks may be exported as a file of no bytes.
        if has_no_bytes(path):
            return
        columns = [Column(self.key, "text", required=True), Column(self.time, "time", True, self.time_format)]
        try:
            yield from Reader(Schema(columns, self.key, self.format)).blocks(path, name, size=4 * BLOCK_BYTES)
        except DataError as error:
            raise DataError(f"{error}\n{self.cure}") from None
