"""CSV and TSV."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ctrflow.data.formats.csv_habits import as_standard_csv, one_character, without_header_lines
from ctrflow.data.formats.csv_records import RecordParser
from ctrflow.data.formats.header import find_header
from ctrflow.data.names import plain_name
from ctrflow.data.numbers import shown_decimal_mark
from ctrflow.data.raw import RawBlock, RawFile, Source
from ctrflow.data.text import TextBlock, text_blocks

_PIECE_BYTES = 1 << 20


class Delimited(RawFile):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.header = find_header(source)
        self.names = self.header.names
        self.separator = one_character(self.header.separator)
        self.width = self.header.width
        self.quoted = source.request.format.quoted
        # With a label column, a row of bare separators is no event. Without, it may be one with no values.
        self.skips_empty_rows = plain_name(source.request.label) in map(plain_name, self.names)
        self._slow_parser = RecordParser(self.separator, self.quoted, self.header, self.skips_empty_rows)
        *header_lines, rest = source.head.split("\n", self.header.line_count)
        self._first_rows = rest if len(header_lines) == self.header.line_count else ""
        self._header_line = header_lines[-1] if header_lines and self.width > 1 else ""

    def guessed_settings(self) -> dict[str, object]:
        return {"separator": self.header.separator} | ({} if self.header.line_count else {"columns": self.names})

    def decimal_mark(self, column: str) -> str | None:
        """A file with semicolons may be from a land of either mark. Its start decides, for all its blocks."""
        format = self.source.request.format
        if self.separator != ";" or format.decimal_comma is not None or column not in self.names:
            return format.decimal_mark
        return shown_decimal_mark(self._first_cells.column(self.names.index(column)))

    @cached_property
    def _first_cells(self) -> pa.Table:
        return self._parse(TextBlock.of(self._first_rows, 1), list(range(len(self.names))), self.names).cells

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        positions = [self.names.index(name) for name in wanted]
        first_line = self.header.line_count + 1
        for block in text_blocks(self._first_rows, self.source.text, size, self.source.name, first_line, self.quoted):
            yield partial(self._parse, block, positions, wanted)

    def _parse(self, block: TextBlock, positions: list[int], names: list[str]) -> RawBlock:
        content = without_header_lines(block.content, self._header_line)
        block = replace(block, content=as_standard_csv(content, self.header.separator, self.quoted))
        raw = self._parse_regular(block, positions) or self._slow_parser.parse(block, positions)
        raw.cells = raw.cells.rename_columns(names)
        if self.separator != self.header.separator and b'"' in content:
            # A quoted cell may have held the long separator.
            columns = [pc.replace_substring(column, self.separator, self.header.separator) for column in raw.cells]
            raw.cells = pa.table(columns, names)
        return raw

    def _parse_regular(self, block: TextBlock, positions: list[int]) -> RawBlock | None:
        """The fast way, which is trusted only when every line turns out to be one whole row."""
        content = block.content
        quoted = self.quoted and b'"' in content
        if quoted:
            last_line = content[content.rfind(b"\n", 0, -1) + 1 :]
            # Arrow would keep a quote that follows a space, and would close an open one at the block's end.
            if f'{self.separator} "'.encode() in content or last_line.count(b'"') % 2:
                return None
        # Pieces that fit in the processor's cache are quicker, but a quoted cell must not be cut.
        piece_bytes = max(len(content) + 1, _PIECE_BYTES) if quoted else _PIECE_BYTES
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not content.isascii():
                content.decode()  # Bad bytes count in every column, wanted or not.
            reading, conversion = _options(self.width, tuple(positions), piece_bytes)
            parsing = arrow_csv.ParseOptions(delimiter=self.separator, quote_char='"' if quoted else False)
            cells = arrow_csv.read_csv(pa.BufferReader(content), reading, parsing, conversion)
            lines = self._filled_lines(block, len(cells))
            if len(lines) == len(cells) and not self._may_hold_empty_rows(content, cells):
                return RawBlock(cells, lines)
        return None

    def _filled_lines(self, block: TextBlock, rows: int) -> Sequence[int]:
        """The numbers of the lines that are not blank. In a file of one column, a blank line is a missing value."""
        if rows == block.line_count or self.width == 1:
            return block.line_numbers
        ends = np.flatnonzero(np.frombuffer(block.content, np.uint8) == ord("\n"))
        lengths = np.diff(ends, prepend=-1) - 1
        return list(block.first_line + np.flatnonzero(lengths))

    def _may_hold_empty_rows(self, content: bytes, cells: pa.Table) -> bool:
        if not self.skips_empty_rows or not all(column.null_count for column in cells.columns):
            return False
        return re.search(f'\n[{re.escape(self.separator)} "]+\n'.encode(), b"\n" + content) is not None


@lru_cache(maxsize=8)
def _options(width: int, positions: tuple[int, ...], piece_bytes: int) -> tuple[Any, Any]:
    """For reading those columns as text. Making them takes as long as parsing a small file."""
    names = [str(position) for position in range(width)]
    conversion = arrow_csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        include_columns=[names[position] for position in positions],
        null_values=[""],
        strings_can_be_null=True,
    )
    return arrow_csv.ReadOptions(use_threads=False, block_size=piece_bytes, column_names=names), conversion
