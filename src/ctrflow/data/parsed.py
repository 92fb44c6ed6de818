"""Raw files as they are kept once parsed: typed Parquet parts and a summary, in a folder named by their content."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ctrflow.data.profile import ColumnProfile, Profile
from ctrflow.files import fingerprint, read_json, write_json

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


@dataclass(frozen=True)
class Part:
    """One block of a file's typed rows."""

    path: Path
    source: Input
    first_row: int
    rows: int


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

    @property
    def shown(self) -> int:
        return self.rows if self.impressions is None else self.impressions

    def save(self, folder: Path) -> None:
        write_json(folder / SUMMARY, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "FileSummary":
        saved = read_json(folder / SUMMARY)
        saved["profile"] = {name: ColumnProfile(**column) for name, column in saved["profile"].items()}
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
        """As `timeline.count_hours` gives them. Only a log with a time has these."""
        return pl.read_ipc((self.folder / HOURS).read_bytes())

    @property
    def has_summary(self) -> bool:
        return (self.folder / SUMMARY).exists()

    @property
    def has_rows(self) -> bool:
        """Pruning removes the rows of a file that has left the window, and keeps its summary."""
        return self.has_summary and all(part.path.exists() for part in self.parts())

    def parts(self) -> Iterator[Part]:
        first_row = 0
        for number, rows in enumerate(self.summary.parts):
            yield Part(part_path(self.folder, number), self.source, first_row, rows)
            first_row += rows

    def verdict_path(self, check: str, *depends_on: Any) -> Path:
        """Where a check keeps its verdict on this file. Name the check's code among what it depends on."""
        return self.folder / f"{check}-{fingerprint(*depends_on)}.json"


Shard = list[Part]


def shards_of(files: Iterable[ParsedFile], columns: int) -> list[Shard]:
    """Runs of parts, each enough work to be worth a task."""
    shards: list[Shard] = []
    cells = SHARD_CELLS
    for file in files:
        for part in file.parts():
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
    return read_rows(part.path, columns)
