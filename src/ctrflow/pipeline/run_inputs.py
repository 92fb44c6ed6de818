"""The run's raw files, each parsed at most once."""

from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from ctrflow.config.project import Project
from ctrflow.data.parsed import Input, ParsedFile, parse_file
from ctrflow.data.reader import BLOCK_BYTES, Reader
from ctrflow.data.schema import Schema
from ctrflow.data.sources import partition_values
from ctrflow.data.splits import time_window
from ctrflow.errors import DataError
from ctrflow.files import fingerprint, read_json
from ctrflow.machine import worker_threads
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.engine import mapper
from ctrflow.validation.profile import merge_profiles, profile_rows


class RunInputs:
    def __init__(self, project: Project) -> None:
        self.project, self.settings = project, project.settings
        self.schema = Schema.of(self.settings)
        inputs = [Input(**source) for source in read_json(project.inputs)]
        side_tables = [source.sha256 for source in inputs if source.role == "side"]
        method = fingerprint(asdict(self.schema), side_tables, self.settings.data.max_bad_rows, code_hash(__name__))
        self.files = [
            ParsedFile(source, project.parsed / fingerprint(source.sha256, partition_values(Path(source.path)), method))
            for source in inputs
            if source.role != "side"
        ]

    @cached_property
    def reader(self) -> Reader:
        return Reader.with_side_tables(self.schema, self.project.root)

    def _parse(self, files: list[ParsedFile]) -> None:
        files = list({file.folder: file for file in files}.values())
        if not files:
            return
        # Small files are read side by side; a large one takes all the threads itself.
        small = median((self.project.root / file.source.path).stat().st_size for file in files) < 4 * BLOCK_BYTES
        threads = 1 if small or self.settings.engine == "ray" else worker_threads()
        parse = partial(
            parse_file, root=self.project.root, reader=self.reader, max_bad_share=self.settings.data.max_bad_rows,
            profile=profile_rows, merge=merge_profiles, threads=threads,
        )  # fmt: skip
        list((mapper(self.settings) if threads == 1 else map)(parse, files))

    def _span(self, file: ParsedFile) -> tuple[int, int]:
        times = file.summary["profile"][self.settings.data.time]
        return int(times["low"]), int(times["high"])

    @cached_property
    def window(self) -> tuple[int, int] | None:
        """The seconds that a split by time uses."""
        self._parse([file for file in self.files if not file.is_known])
        if self.settings.split_method != "time":
            return None
        firsts, lasts = zip(*map(self._span, self.files), strict=True)
        start, end = time_window(min(firsts), max(lasts), self.settings.split)
        if end <= min(firsts):
            raise DataError(
                f"All rows are newer than split.label_delay_hours in column '{self.settings.data.time}'. "
                "Wait, or lower it."
            )
        return start, end

    @cached_property
    def in_use(self) -> list[ParsedFile]:
        """The files that reach into the window, with their rows at hand."""
        window = self.window
        files = [
            f for f in self.files if not window or (self._span(f)[1] >= window[0] and self._span(f)[0] < window[1])
        ]
        if not files:
            raise DataError(
                f"No row's '{self.settings.data.time}' is in the window. Check split.train_days and label_delay_hours."
            )
        self._parse([file for file in files if not file.is_whole])
        return files
