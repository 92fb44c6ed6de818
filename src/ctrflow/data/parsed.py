"""Raw files, parsed once into typed Parquet and known by their content."""

import json
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ctrflow.config.project import Project
from ctrflow.data.content import content_hash
from ctrflow.data.reader import BLOCK_BYTES, ROWS_NAMED, Block, Reader
from ctrflow.errors import DataError
from ctrflow.files import atomic, read_json
from ctrflow.machine import ordered_map

REJECTS = "rejects.jsonl"
_SALT_ROWS, _TINY_FILE_ROWS = 1000, 100


@dataclass(frozen=True)
class Input:
    """A raw file, as it was when the run began."""

    path: str
    sha256: str
    role: str = "log"
    """log, or train, valid or test where the user splits, or side."""


@dataclass(frozen=True)
class Part:
    path: Path
    first_row: int
    rows: int
    salt: int
    role: str


@dataclass(frozen=True)
class ParsedFile:
    source: Input
    folder: Path

    @cached_property
    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = read_json(self.folder / "summary.json")
        return summary

    @property
    def is_whole(self) -> bool:
        """Pruning removes the rows of a file that has left the window, and keeps its summary."""
        return self.is_known and all(part.path.exists() for part in self.parts())

    @property
    def is_known(self) -> bool:
        return (self.folder / "summary.json").exists()

    def parts(self) -> Iterator[Part]:
        summary, first_row = self.summary, 0
        for number, rows in enumerate(summary["parts"]):
            yield Part(_part_path(self.folder, number), first_row, rows, self.salt, self.source.role)
            first_row += rows

    @property
    def salt(self) -> int:
        """Tells files apart in the random split, yet survives renaming, appending and a change of format."""
        tiny = self.summary["rows"] < _TINY_FILE_ROWS
        return zlib.crc32(os.fsencode(self.source.path)) if tiny else int(self.summary["salt"])


def describe(files: list[ParsedFile]) -> str:
    return files[0].source.path + f" and {len(files) - 1} more files" * (len(files) > 1)


def read_part(part: Part, columns: list[str] | None = None) -> pl.DataFrame:
    with part.path.open("rb") as file:
        return pl.read_parquet(file, columns=columns)


def _part_path(folder: Path, number: int) -> Path:
    return folder / f"part-{number:05}.parquet"


def parse_file(
    file: ParsedFile,
    root: Path,
    reader: Reader,
    max_bad_share: float,
    profile: Callable[[pl.DataFrame], Any],
    merge: Callable[[list[Any]], Any],
    threads: int,
) -> None:
    """Write the file's typed rows, its rejects, and a summary with the merged profile of its blocks."""
    name, path = file.source.path, root / file.source.path

    def write(numbered: tuple[int, Callable[[], Block]]) -> tuple[int, bytes, list[str], Any]:
        block = numbered[1]()
        if not max_bad_share:
            block.refuse_bad_rows("To set a few such rows aside, raise data.max_bad_rows.")
        rows = block.rows.filter(~pl.int_range(pl.len()).is_in(list(block.bad))) if block.bad else block.rows
        rows = rows.with_columns(pl.col(pl.Float64).fill_nan(None))
        rows.write_parquet(_part_path(draft, numbered[0]), compression="lz4", statistics=False)
        labels = rows[reader.schema.label].head(_SALT_ROWS).to_numpy().tobytes()
        return len(rows), labels, [block.bad[row] for row in sorted(block.bad)], profile(rows)

    with atomic(file.folder) as draft:
        draft.mkdir()
        parts, labels, bad_rows, first_bad, profiles = [], b"", 0, list[str](), list[Any]()
        blocks = enumerate(reader.blocks(path, name, size=4 * BLOCK_BYTES))
        with (draft / REJECTS).open("w") as rejects:
            for rows, first_labels, bad, block_profile in ordered_map(write, blocks, threads):
                parts.append(rows)
                profiles = [merge([*profiles, block_profile])]
                labels, first_bad = (labels + first_labels)[:_SALT_ROWS], (first_bad + bad)[:ROWS_NAMED]
                bad_rows += len(bad)
                rejects.writelines(json.dumps({"reason": reason}) + "\n" for reason in bad)
        if bad_rows > max_bad_share * (sum(parts) + bad_rows):
            share = f"{bad_rows:,} of {sum(parts) + bad_rows:,} rows are bad, more than data.max_bad_rows allows"
            raise DataError("\n".join([f"{name}: {share}.", *first_bad]))
        if not sum(parts):
            raise DataError(f"{name}: the file has no rows. Remove it, or export it again.")
        if content_hash(Project(root), path) != file.source.sha256:
            raise DataError(f"{name}: the file changed while it was being read. Run again once it is complete.")
        summary = {"rows": sum(parts), "bad_rows": bad_rows, "parts": parts, "salt": zlib.crc32(labels)}
        (draft / "summary.json").write_text(json.dumps(summary | {"profile": profiles[0]}))
