"""Raw files as they are kept once parsed: typed Parquet parts and a summary, in a folder named by their content.

Small files share one Parquet file, a pack, since it takes as long to read a tiny one as one of thousands of rows.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ctrflow.data.profile import ColumnProfile, Profile
from ctrflow.files import fingerprint, read_json, write_text

REJECTS = "rejects.jsonl"
SUMMARY = "summary.json"
HOURS = "hours.arrow"
SHARD_CELLS = 10_000_000
CLICKS = "clicks"
"""The role of a click log's files."""


@dataclass(frozen=True)
class Input:
    """A raw file, as it was when the run began."""

    path: str
    sha256: str
    role: str = "log"
    """log, or train, valid or test where the user splits, or side or clicks."""


class Packed(NamedTuple):
    """Where a small file's rows are."""

    pack: str
    """Its folder's name."""
    start: int
    files: int
    """How many files the pack was made of."""


@dataclass(frozen=True)
class Part:
    """One block of a file's typed rows, or the rows of some small files that follow each other in a pack."""

    path: Path
    source: Input
    first_row: int
    rows: int
    packed: Packed | None = None
    """If set, `path` only names the part."""
    joined: tuple["Part", ...] = ()

    @property
    def pieces(self) -> tuple["Part", ...]:
        """Each is of one file."""
        return self.joined or (self,)

    @property
    def stored_at(self) -> Path:
        return part_path(self.path.parent.with_name(self.packed.pack), 0) if self.packed else self.path


@dataclass(frozen=True)
class FileSummary:
    rows: int
    clicks: int
    bad_rows: int
    parts: list[int]
    """The rows of each part."""
    absent: dict[str, str]
    """Each column that the file lacks, with the error to give if it should have had it."""
    checksum: str
    """The sum of the rows' content hashes. It shows whether a change of settings has changed them."""
    profile: Profile
    unlabelled_rows: int = 0
    """Impressions that the click log can't label yet. They are not among `rows`."""
    impressions: int | None = None
    """What the rows add up to, if they are counts."""
    hours: list[list[int]] = field(default_factory=list)
    """The rows of `timeline.count_hours`. Only a log with a time has these."""
    packed: Packed | None = None

    @property
    def shown(self) -> int:
        return self.rows if self.impressions is None else self.impressions

    def save(self, folder: Path) -> None:
        write_text(folder / SUMMARY, json.dumps(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> "FileSummary":
        saved = read_json(folder / SUMMARY)
        saved["profile"] = {name: ColumnProfile._make(column) for name, column in saved["profile"].items()}
        saved["packed"] = saved["packed"] and Packed._make(saved["packed"])
        return cls(**saved)


@dataclass(frozen=True)
class ParsedFile:
    source: Input
    folder: Path

    @cached_property
    def summary(self) -> FileSummary:
        return FileSummary.load(self.folder)

    @cached_property
    def hours(self) -> pl.DataFrame:
        """As `timeline.count_hours` gives them."""
        counts = np.array(self.summary.hours, np.int64).reshape(-1, 4)
        return pl.DataFrame(dict(zip(("hour", "rows", "first", "last"), counts.T, strict=True)))

    def forget_summary(self) -> None:
        """Once the file is parsed again, its rows may be elsewhere."""
        vars(self).pop("summary", None)

    @property
    def pack(self) -> str | None:
        return self.summary.packed.pack if self.summary.packed else None

    @property
    def has_summary(self) -> bool:
        return (self.folder / SUMMARY).exists()

    @property
    def has_rows(self) -> bool:
        """Pruning removes the rows of a file that has left the window, and keeps its summary."""
        return self.has_summary and all(part.stored_at.exists() for part in self.parts())

    def parts(self) -> Iterator[Part]:
        first_row = 0
        for number, rows in enumerate(self.summary.parts):
            yield Part(part_path(self.folder, number), self.source, first_row, rows, self.summary.packed)
            first_row += rows

    def verdict_path(self, check: str, *depends_on: Any) -> Path:
        """Where a check keeps its verdict on this file. Name the check's code among what it depends on."""
        return self.folder / f"{check}-{fingerprint(*depends_on)}.json"


def parts_of(files: Iterable[ParsedFile]) -> Iterator[Part]:
    """The files' rows in order, in as few parts as can be. A part's files all have one role."""
    run: list[Part] = []
    for part in (part for file in files for part in file.parts()):
        if run and not _follows(run[-1], part):
            yield _joined(run)
            run = []
        run.append(part)
    if run:
        yield _joined(run)


def _follows(last: Part, part: Part) -> bool:
    if not last.packed or not part.packed or last.source.role != part.source.role:
        return False
    return last.packed.pack == part.packed.pack and last.packed.start + last.rows == part.packed.start


def _joined(run: list[Part]) -> Part:
    return replace(run[0], rows=sum(part.rows for part in run), joined=tuple(run)) if len(run) > 1 else run[0]


Shard = list[Part]


def shards_of(files: Iterable[ParsedFile], columns: int) -> list[Shard]:
    """Runs of parts, each enough work to be worth a task."""
    shards: list[Shard] = []
    cells = SHARD_CELLS
    for part in parts_of(files):
        if cells >= SHARD_CELLS:
            shards.append([])
            cells = 0
        shards[-1].append(part)
        cells += part.rows * max(columns, 10)
    return shards


def describe(files: list[ParsedFile]) -> str:
    if len(files) == 1:
        return files[0].source.path
    return f"{files[0].source.path} and {len(files) - 1} more files"


def part_path(folder: Path, number: int) -> Path:
    return folder / f"part-{number:05}.parquet"


def read_rows(path: Path, columns: Iterable[str] | None = None) -> pl.DataFrame:
    # Opened here, because Polars would take [ or * in a path for a glob.
    with path.open("rb") as file:
        return pl.read_parquet(file, columns=None if columns is None else list(dict.fromkeys(columns)))


def write_rows(path: Path, rows: pl.DataFrame) -> None:
    rows.write_parquet(path, compression="lz4", statistics=False)


def read_part(part: Part, columns: Iterable[str] | None = None) -> pl.DataFrame:
    if not part.packed:
        return read_rows(part.path, columns)
    return _read_pack(part.stored_at, None if columns is None else tuple(columns)).slice(part.packed.start, part.rows)


# For the callers that go file by file. A pack's name follows its content.
_read_pack = lru_cache(maxsize=1)(read_rows)
