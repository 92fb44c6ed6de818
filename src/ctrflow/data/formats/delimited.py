"""CSV and TSV."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ctrflow.data.formats.header import csv_reader, find_header, is_number
from ctrflow.data.names import plain_name
from ctrflow.data.numbers import shown_decimal_mark
from ctrflow.data.raw import RawBlock, RawFile, Source
from ctrflow.data.schema import MAX_CELL_BYTES
from ctrflow.data.text import NOT_TEXT, TextBlock, has_bad_bytes, text_blocks

OPEN_QUOTE = "a quote opens and does not close in its cell. Close it, or set data.quoted: false"


@dataclass
class _Record:
    cells: list[str]
    line_count: int = 1
    problem: str | None = None


class Delimited(RawFile):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.header = find_header(source)
        self.names = self.header.names
        self.separator = self.header.separator
        self.width = self.header.width
        self.quoted = source.request.format.quoted
        # With a label column, a row of bare separators is no event. Without, it may be one with no values.
        self.skips_empty_rows = plain_name(source.request.label) in map(plain_name, self.names)
        *header_lines, rest = source.head.split("\n", self.header.line_count)
        self._first_rows = rest if len(header_lines) == self.header.line_count else ""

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
        raw = self._parse_regular(block, positions) or self._parse_line_by_line(block, positions)
        raw.cells = raw.cells.rename_columns(names)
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
        names = [str(position) for position in range(self.width)]
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not content.isascii():
                content.decode()  # Bad bytes count in every column, wanted or not.
            cells = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                arrow_csv.ParseOptions(delimiter=self.separator, quote_char='"' if quoted else False),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[position] for position in positions],
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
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

    def _parse_line_by_line(self, block: TextBlock, positions: list[int]) -> RawBlock:
        """For blocks with empty rows, line breaks in cells or bad rows."""
        rows: list[list[str]] = []
        line_numbers = []
        problems = {}
        empty_rows = 0
        for number, record in self._records(block):
            has_width = len(record.cells) == self.width
            is_blank = not record.problem and not "".join(record.cells).strip()
            if is_blank and not has_width:
                continue
            if is_blank and self.skips_empty_rows:
                empty_rows += 1
                continue
            if record.problem or not has_width:
                problems[len(rows)] = record.problem or (
                    f"it has {len(record.cells)} cells, not {self.width}. "
                    "Mend the row, or quote cells that hold the separator"
                )
                record.cells = [""] * self.width
            rows.append(record.cells)
            line_numbers.append(number)
        columns = [pa.array([row[position] or None for row in rows], pa.string()) for position in positions]
        return RawBlock(pa.table(columns, list(map(str, positions))), line_numbers, problems, empty_rows)

    def _records(self, block: TextBlock) -> Iterator[tuple[int, _Record]]:
        lines = block.lines()
        is_ascii = block.content.isascii()
        start = 0
        while start < len(lines):
            record = self._record_at(lines, start)
            end = start + record.line_count
            if not is_ascii and any(map(has_bad_bytes, lines[start:end])):
                record.problem = NOT_TEXT
            yield block.first_line + start, record
            start = end

    def _record_at(self, lines: list[str], start: int) -> _Record:
        line = lines[start]
        if not self.quoted or '"' not in line:
            return _Record(line.split(self.separator))
        cells = next(csv_reader([line + "\n"], self.separator, quoted=True))
        if not cells[-1].endswith("\n"):
            return _Record(cells)
        # A quote is still open at the end of the line: a cell with line breaks, or a stray quote.
        reader = csv_reader(_within_cell_limit(lines, start), self.separator, quoted=True, strict=True)
        with suppress(csv.Error):
            record = _Record(next(reader), reader.line_num)
            if len(record.cells) == self.width and not self._look_like_rows(lines[start : start + record.line_count]):
                return record
        return _Record(cells, problem=OPEN_QUOTE)

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Two stray quotes look like one cell, which would swallow the whole rows between them."""
        if lines[0].count(self.separator) < self.width - 1:
            return False
        filled = [line for line in lines[1:] if line.strip()]
        return 2 * sum(map(self._looks_like_a_row, filled)) >= len(filled)

    def _looks_like_a_row(self, line: str) -> bool:
        cells = line.replace('"', "").split(self.separator)
        if len(cells) != self.width:
            return False
        numbers = [cells[position] for position in self.header.number_positions]
        return not numbers or any(is_number(cell) or not cell for cell in numbers)


def _within_cell_limit(lines: list[str], start: int) -> Iterator[str]:
    size = 0
    while start < len(lines) and size <= MAX_CELL_BYTES:
        yield lines[start] + "\n"
        size += len(lines[start]) + 1
        start += 1
