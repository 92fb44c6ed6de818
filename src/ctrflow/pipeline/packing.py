"""Parse small files together into one pack of rows. Each file still gets a summary of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import polars as pl

from ctrflow.data.identity import CONTENT
from ctrflow.data.parsed import FileSummary, Packed, ParsedFile, part_path, write_rows
from ctrflow.data.profile import profile_pieces
from ctrflow.data.reader import Block, MatchedBlock
from ctrflow.data.small_files import read_together, small_groups
from ctrflow.data.sources import fetched_ahead
from ctrflow.data.timeline import count_hours_of_pieces
from ctrflow.files import atomic, fingerprint
from ctrflow.pipeline.parsing import LenientReader, Parser

# Fewer files gain little, and apart, each can leave the disk as soon as it leaves the window.
FEWEST_FILES = 10
_PACK_BYTES = 1 << 23


@dataclass(frozen=True)
class Packer:
    parser: Parser

    def groups(self, files: list[ParsedFile]) -> Iterator[list[ParsedFile]]:
        """Each is one task for `parse`."""
        # With a click log, each file keeps only those of its rows that have settled.
        if len(files) < FEWEST_FILES or self.parser.labeller:
            return ([file] for file in files)
        return small_groups(files, lambda file: self.parser.pins.file(file.source.path), _PACK_BYTES)

    def parse(self, files: list[ParsedFile]) -> None:
        parser = self.parser
        if len(files) == 1:
            parser.parse(files[0])
            return
        absent: dict[str, dict[str, str]] = {}
        names = [file.source.path for file in files]
        raw_files = dict(zip(names, fetched_ahead([parser.pins.file(name) for name in names]), strict=True))

        def blocks_of(file: ParsedFile) -> Iterator[Callable[[], MatchedBlock]]:
            path = file.source.path
            reader = LenientReader(parser.reader)
            absent[path] = reader.absent
            return reader.matched_blocks(raw_files[path], path, size=parser.part_bytes)

        for together in read_together(parser.reader, files, blocks_of, parser.part_bytes):
            if together.block and len(together.files) > 1:
                self._write(together.files, together.sizes, together.block, absent)
            else:
                for file in together.files:
                    parser.parse(file)

    def _write(
        self, files: list[ParsedFile], sizes: list[int], block: Block, absent: dict[str, dict[str, str]]
    ) -> None:
        parser = self.parser
        schema = parser.reader.schema
        rows = parser.good_rows(block)
        stored = parser.with_hashes(rows)
        for file in files:
            parser.pins.refuse_if_changed(file.source)
        name = f"pack-{fingerprint([file.folder.name for file in files])}"
        with atomic(files[0].folder.with_name(name)) as draft:
            draft.mkdir()
            write_rows(part_path(draft, 0), stored)

        starts = [0, *accumulate(sizes[:-1])]
        profiles = profile_pieces(rows, starts)
        checksums = np.add.reduceat(stored[CONTENT].to_numpy(), starts).tolist()
        hours = count_hours_of_pieces(rows[parser.time] if parser.time else pl.Series([], dtype=pl.Int64), sizes)
        for number, file in enumerate(files):
            profile = profiles[number]
            summary = FileSummary(
                rows=sizes[number],
                clicks=int(profile[schema.label].total),
                bad_rows=0,
                parts=[sizes[number]],
                absent=absent[file.source.path],
                checksum=f"{checksums[number]:016x}",
                profile=profile,
                hours=hours[number],
                impressions=int(profile[schema.impressions].total) if schema.impressions else None,
                packed=Packed(name, starts[number], len(files)),
            )
            summary.save(file.folder)
