"""CSV line by line: the slow way, for blocks with empty rows, line breaks in cells or bad rows."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from ctrflow.data.formats.header import Header, csv_reader, is_number
from ctrflow.data.raw import RawBlock
from ctrflow.data.schema import MAX_CELL_BYTES
from ctrflow.data.text import NOT_TEXT, TextBlock, has_bad_bytes

OPEN_QUOTE = "a quote opens and does not close in its cell. Close it, or set data.quoted: false"


@dataclass
class _Record:
    cells: list[str]
    line_count: int = 1
    problem: str | None = None


@dataclass(frozen=True)
class RecordParser:
    separator: str
    quoted: bool
    header: Header
    skips_empty_rows: bool

    def parse(self, block: TextBlock, positions: list[int]) -> RawBlock:
        rows: list[list[str]] = []
        line_numbers = []
        problems = {}
        empty_rows = 0
        for number, record in self._records(block):
            has_width = len(record.cells) == self.header.width
            is_blank = not record.problem and not "".join(record.cells).strip()
            if is_blank and not has_width:
                continue
            if is_blank and self.skips_empty_rows:
                empty_rows += 1
                continue
            if record.problem or not has_width:
                problems[len(rows)] = record.problem or (
                    f"it has {len(record.cells)} cells, not {self.header.width}. "
                    "Mend the row, or quote cells that hold the separator"
                )
                record.cells = [""] * self.header.width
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
            if len(record.cells) == self.header.width and not self._look_like_rows(
                lines[start : start + record.line_count]
            ):
                return record
        return _Record(cells, problem=OPEN_QUOTE)

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Two stray quotes look like one cell, which would swallow the whole rows between them."""
        if lines[0].count(self.separator) < self.header.width - 1:
            return False
        filled = [line for line in lines[1:] if line.strip()]
        return 2 * sum(map(self._looks_like_a_row, filled)) >= len(filled)

    def _looks_like_a_row(self, line: str) -> bool:
        cells = line.replace('"', "").split(self.separator)
        if len(cells) != self.header.width:
            return False
        numbers = [cells[position] for position in self.header.number_positions]
        return not numbers or any(is_number(cell) or not cell for cell in numbers)


def _within_cell_limit(lines: list[str], start: int) -> Iterator[str]:
    size = 0
    while start < len(lines) and size <= MAX_CELL_BYTES:
        yield lines[start] + "\n"
        size += len(lines[start]) + 1
        start += 1
