"""Parse one raw file into typed parts, with each row's identity and a summary of them all."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

import numpy as np
import polars as pl

from ctrflow.clicks.join import Labeller
from ctrflow.data.cells import DTYPES
from ctrflow.data.companions import is_part
from ctrflow.data.identity import CONTENT, INPUTS, cell_hashes
from ctrflow.data.parsed import REJECTS, FileSummary, Input, ParsedFile, part_path, write_rows
from ctrflow.data.profile import Profile, merge_profiles, profile_rows
from ctrflow.data.reader import BLOCK_BYTES, ROWS_NAMED, Block, Reader
from ctrflow.data.timeline import count_hours, merge_hours
from ctrflow.errors import DataError
from ctrflow.files import atomic
from ctrflow.machine import ordered_map
from ctrflow.pipeline.pins import Pins

PART_BYTES = 4 * BLOCK_BYTES
# Of a narrow log. Where a side table adds vectors to its rows, a part takes fewer of them.
_CELLS_IN_A_ROW = 16


class LenientReader(Reader):
    """Reads one file, which may lack features. Whether that is allowed depends on the other files."""

    def __init__(self, strict: Reader) -> None:
        super().__init__(strict.schema, strict.joins)
        self.absent: dict[str, str] = {}
        self._strict = strict

    def _needing(self, columns: list[str]) -> Reader:
        reader = copy(self._strict)
        reader.needed = columns
        return reader

    def match(self, names: list[str], source: str, keep: Sequence[str] = ()) -> dict[str, str]:
        required = [column.name for column in self.schema.columns if column.required and not column.optional]
        keys = [join.key for join in self.joins]
        found = self._needing([*required, *keys]).match(names, source, keep)
        joined = {name for join in self.joins for name in join.rows.columns}
        for name in self.schema.names():
            if name not in found and name not in joined:
                try:
                    self._needing([name]).match(names, source)
                except DataError as error:
                    self.absent[name] = str(error)
        return found


@dataclass(frozen=True)
class _WrittenPart:
    rows: int
    unlabelled_rows: int
    rejects: list[str]
    checksum: int
    profile: Profile
    hours: pl.DataFrame


@dataclass(frozen=True)
class Parser:
    pins: Pins
    reader: Reader
    max_bad_share: float
    time: str | None
    content_columns: list[str]
    threads: int
    labeller: Labeller | None = None
    """Where the label is in a click log."""

    @property
    def part_bytes(self) -> int:
        return PART_BYTES // (1 + self.reader.joined_vector_cells // _CELLS_IN_A_ROW)

    def parse(self, file: ParsedFile) -> None:
        with atomic(file.folder) as draft:
            draft.mkdir()
            summary = self._write_parts(file.source, draft)
            self.pins.refuse_if_changed(file.source)
            summary.save(draft)

    def _write_parts(self, source: Input, folder: Path) -> FileSummary:
        schema = self.reader.schema
        if self.labeller:
            schema = schema.for_impressions(self.labeller.key)
        reader = LenientReader(Reader(schema, self.reader.joins))
        blocks = enumerate(reader.blocks(self.pins.file(source.path), source.path, size=self.part_bytes))
        sizes: list[int] = []
        first_rejects: list[str] = []
        profile: Profile = {}
        hours = count_hours(pl.Series([], dtype=pl.Int64))
        bad_rows = unlabelled_rows = checksum = 0
        with (folder / REJECTS).open("w") as rejects:
            for part in ordered_map(partial(self._write_part, folder), blocks, self.threads):
                sizes.append(part.rows)
                unlabelled_rows += part.unlabelled_rows
                checksum += part.checksum
                profile = merge_profiles([profile, part.profile]) if profile else part.profile
                hours = merge_hours([hours, part.hours])
                bad_rows += len(part.rejects)
                first_rejects = (first_rejects + part.rejects)[:ROWS_NAMED]
                rejects.writelines(json.dumps({"reason": reason}) + "\n" for reason in part.rejects)
        rows = sum(sizes)
        all_rows = rows + unlabelled_rows + bad_rows
        if bad_rows > self.max_bad_share * all_rows:
            share = f"{bad_rows:,} of {all_rows:,} rows are bad, more than data.max_bad_rows allows"
            raise DataError("\n".join([f"{source.path}: {share}.", *first_rejects]))
        if not rows and (bad_rows or not is_part(PurePath(source.path).name)):
            raise DataError(f"{source.path}: the file has no rows. Remove it, or export it again.")
        if not rows:
            return FileSummary(rows=0, clicks=0, bad_rows=0, parts=[], absent={}, checksum="", profile={})
        clicks = int(profile[reader.schema.label].total)
        impressions = int(profile[schema.impressions].total) if schema.impressions else None
        return FileSummary(
            rows,
            clicks,
            bad_rows,
            sizes,
            reader.absent,
            f"{checksum % 2**64:016x}",
            profile,
            unlabelled_rows,
            impressions,
            hours.to_numpy().tolist(),
        )

    def _write_part(self, folder: Path, numbered_block: tuple[int, Callable[[], Block]]) -> _WrittenPart:
        number, parse_block = numbered_block
        block = parse_block()
        if not self.max_bad_share:
            block.refuse_bad_rows("To set a few such rows aside, raise data.max_bad_rows.")
        rows = self.good_rows(block)
        stored = self.with_hashes(rows)
        write_rows(part_path(folder, number), stored)
        return _WrittenPart(
            rows=len(rows),
            unlabelled_rows=len(block.rows) - len(block.bad) - len(rows),
            rejects=[block.bad[row] for row in sorted(block.bad)],
            checksum=int(stored[CONTENT].to_numpy().sum()),
            profile=profile_rows(rows),
            hours=count_hours(rows[self.time] if self.time else pl.Series([], dtype=pl.Int64)),
        )

    def good_rows(self, block: Block) -> pl.DataFrame:
        rows = block.good_rows
        if self.labeller:
            rows = self.labeller.labelled(rows)
        # A column that the file lacks arrives as empty text, whatever its type.
        empty = [
            pl.lit(None, DTYPES[column.type]).alias(column.name)
            for column in self.reader.schema.columns
            if rows[column.name].null_count() == len(rows)
        ]
        rows = rows.with_columns(empty).with_columns(pl.col(pl.Float64).fill_nan(None))
        # Only a log of clicks alone may lack its label.
        return rows.with_columns(pl.col(self.reader.schema.label).fill_null(1))

    def with_hashes(self, rows: pl.DataFrame) -> pl.DataFrame:
        hidden_from_model = {self.time, *self.reader.schema.names("extra")}
        content = np.zeros(len(rows), np.uint64)
        inputs = np.zeros(len(rows), np.uint64)
        for name, hashes in cell_hashes(rows, self.content_columns):
            content += hashes
            if name not in hidden_from_model:
                inputs += hashes
        return rows.with_columns(pl.Series(CONTENT, content), pl.Series(INPUTS, inputs))
