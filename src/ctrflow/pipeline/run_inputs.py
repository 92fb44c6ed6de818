"""The run's raw files, each parsed at most once."""

import re
from collections import Counter
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from statistics import median

import polars as pl

from ctrflow.clicks.log import JoinedLogs
from ctrflow.config.project import Project
from ctrflow.data.parsed import CLICKS, Input, ParsedFile, Shard, describe, part_path, read_rows, shards_of, write_rows
from ctrflow.data.reader import Join, Reader
from ctrflow.data.schema import Schema
from ctrflow.data.sources import DataFile, partition_values
from ctrflow.data.splits import time_window
from ctrflow.data.tables.parts import TablePart
from ctrflow.data.timeline import Span, hour_at_share, merge_hours
from ctrflow.errors import DataError
from ctrflow.files import atomic, fingerprint, read_json
from ctrflow.machine import worker_threads
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.labelling import join_logs
from ctrflow.pipeline.packing import Packer
from ctrflow.pipeline.parsing import PART_BYTES, Parser
from ctrflow.pipeline.pins import Pins
from ctrflow.pipeline.vector_lengths import with_vector_lengths

_ROLE_ORDER = ("log", "train", "valid", "test")


def read_inputs(project: Project) -> list[Input]:
    return [Input(**source) for source in read_json(project.inputs)]


def _size_of(file: DataFile) -> int:
    """A table's library reads with threads of its own, as for a large file."""
    return PART_BYTES if isinstance(file, TablePart) else file.stat().st_size


class RunInputs:
    def __init__(self, project: Project) -> None:
        self.project = project
        inputs = read_inputs(project)
        self.settings = with_vector_lengths(project, inputs)
        self.schema = Schema.of(self.settings)
        self.pins = Pins.of_run(project)
        self._side_tables = [source for source in inputs if source.role == "side"]
        # Everything but a file's own bytes and folder that decides what its parsed rows are.
        how_parsed = fingerprint(
            asdict(self.schema),
            [source.sha256 for source in self._side_tables],
            self.settings.data.max_bad_rows,
            self.settings.data.time,
            code_hash(__name__),
        )
        self.side_table_folder = project.parsed / f"side-{how_parsed}"
        self._how_parsed = how_parsed
        self._logs = [source for source in inputs if source.role in _ROLE_ORDER]
        self.click_files = [source for source in inputs if source.role == CLICKS]

    @cached_property
    def joined(self) -> JoinedLogs | None:
        """The impressions beside the click log, if the label comes from one."""
        return join_logs(self.project, self.pins, self._logs, self.click_files) if self.settings.data.clicks else None

    @cached_property
    def files(self) -> list[ParsedFile]:
        """With a click log, only those that have settled rows. A folder's name then follows the labels too."""
        if not self.joined:
            return [self._parsed_file(source) for source in self._logs]
        self.joined.refuse_if_all_wait()
        settled = filter(self.joined.has_settled_rows, self.joined.impressions)
        return [self._parsed_file(index.source, self.joined.labels_name(index)) for index in settled]

    def _parsed_file(self, source: Input, *labels_name: str) -> ParsedFile:
        name = fingerprint(source.sha256, partition_values(Path(source.path)), self._how_parsed, *labels_name)
        return ParsedFile(source, self.project.parsed / name)

    @cached_property
    def reader(self) -> Reader:
        """Every stage joins the same parsed copy of the side tables, whatever has since happened to their files."""
        tables = self.schema.side_tables
        paths = [part_path(self.side_table_folder, number) for number in range(len(tables))]
        if not all(path.exists() for path in paths):
            self._parse_side_tables()
        return Reader(
            self.schema, [Join(table.key, read_rows(path)) for table, path in zip(tables, paths, strict=True)]
        )

    def _parse_side_tables(self) -> None:
        joins = Reader.with_side_tables(self.schema, self.pins.files_of).joins
        for source in self._side_tables:
            self.pins.refuse_if_changed(source)
        with atomic(self.side_table_folder) as draft:
            draft.mkdir()
            for number, join in enumerate(joins):
                write_rows(part_path(draft, number), join.rows)

    @cached_property
    def content_columns(self) -> dict[str, str]:
        """The columns behind a row's identity, with their types. A side table may change without moving a row."""
        joined = {name for join in self.reader.joins for name in join.rows.columns if name != join.key}
        return {
            column.name: column.type
            for column in self.schema.columns
            if column.type not in ("label", "weight", "count") and column.name not in joined
        }

    def parse(self, files: list[ParsedFile]) -> None:
        if not files:
            return
        distinct = list({file.folder: file for file in files}.values())
        # Small files are read side by side; a large one takes all the threads itself.
        small = median(_size_of(self.pins.file(file.source.path)) for file in files) < PART_BYTES
        side_by_side = small or self.settings.engine == "ray"
        parser = Parser(
            pins=self.pins,
            reader=self.reader,
            max_bad_share=self.settings.data.max_bad_rows,
            time=self.settings.data.time,
            content_columns=list(self.content_columns),
            threads=1 if side_by_side else worker_threads(),
            labeller=self.joined.labeller if self.joined else None,
        )
        run = mapper(self.settings) if side_by_side else map
        packer = Packer(parser)
        list(run(packer.parse, packer.groups(distinct)))
        for file in files:
            file.forget_summary()

    @cached_property
    def _summarised(self) -> list[ParsedFile]:
        """The files that have rows. Some parts of an export may have none."""
        self.parse([file for file in self.files if not file.has_summary])
        filled = [file for file in self.files if file.summary.rows]
        for role in {file.source.role for file in self.files} - {file.source.role for file in filled}:
            empty = [file for file in self.files if file.source.role == role]
            raise DataError(f"{describe(empty)}: there are no rows. Export them again.")
        return filled

    @cached_property
    def span(self) -> Span | None:
        """When the log begins and ends, strays aside."""
        if not self.settings.data.time:
            return None
        hours = merge_hours(file.hours for file in self._summarised)
        if now := self.project.as_of():
            clicks = self.settings.data.clicks
            hours = hours.filter(pl.col("last") < now - (clicks.window_seconds if clicks else 0))
            if hours.is_empty():
                raise DataError("No row had a settled label by then.")
        return Span.of(hours)

    @cached_property
    def window(self) -> tuple[int, int] | None:
        """The first second that a split by time uses, and the first after its last."""
        if self.settings.split_method != "time" or self.span is None:
            return None
        start, end = time_window(self.span.first, self.span.last, self.settings.split)
        if end <= self.span.first:
            raise DataError(
                f"All rows are newer than split.label_delay_hours in column '{self.settings.data.time}'. "
                "Wait, or lower it."
            )
        return start, end

    @cached_property
    def in_use(self) -> list[ParsedFile]:
        """The files that reach into the window, with their rows at hand."""
        files = self._summarised
        if self.window:
            start, end = self.window
            files = [f for f in files if any(last >= start and first < end for *_, first, last in f.summary.hours)]
        if not files:
            raise DataError(
                f"No row's '{self.settings.data.time}' is in the window. Check split.train_days and label_delay_hours."
            )
        self._refuse_absent_columns(files)
        broken = self._packs_that_lost_a_file()
        self.parse([file for file in files if not file.has_rows or file.pack in broken])
        return files

    def _packs_that_lost_a_file(self) -> set[str]:
        """They are made anew, so that no rows of a deleted file stay on the disk."""
        packed = {file.folder: file.summary.packed for file in self.files if file.summary.packed}
        present = Counter(place.pack for place in packed.values())
        return {place.pack for place in packed.values() if present[place.pack] < place.files}

    @cached_property
    def shards(self) -> list[Shard]:
        past_columns = sum(feature.computed_columns for feature in self.settings.features.values())
        return shards_of(self.in_use, len(self.schema.columns) + past_columns)

    def _refuse_absent_columns(self, in_use: list[ParsedFile]) -> None:
        """A feature may be absent only from the files from before it first appeared."""
        for name in self.reader.needed:
            lacking = [file for file in in_use if name in file.summary.absent]
            if not lacking:
                continue
            having = [file for file in self._summarised if name not in file.summary.absent]
            if not any(file.source.role in ("log", "train") for file in having):
                raise DataError(lacking[0].summary.absent[name])
            first = min(having, key=lambda file: self._age(file, 0.5))
            for file in lacking:
                if self._age(file, 0.9) > self._age(first, 0.5):
                    raise DataError(f"{file.summary.absent[name]} It is in {first.source.path}, which is no newer.")

    def _age(self, file: ParsedFile, share: float) -> tuple[int, int, list[int | str]]:
        """Orders files from old to new: by when this share of their rows had come, then by name, with 9 before 10."""
        hour = hour_at_share(file.hours, share) if self.settings.data.time else 0
        pieces = re.split(r"([0-9]+)", file.source.path)
        name = [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
        return _ROLE_ORDER.index(file.source.role), hour, name
