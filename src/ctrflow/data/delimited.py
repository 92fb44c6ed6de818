"""CSV and TSV: find the header, then parse block by block."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ctrflow.data.raw import RawBlock, Request, plain_name
from ctrflow.data.schema import MAX_CELL_BYTES, MAX_LINE_CHARACTERS
from ctrflow.data.sources import text_blocks
from ctrflow.errors import DataError

HEADER_SEARCH_LINES = 40
OPEN_QUOTE = "a quote opens and does not close in its cell. Close it, or set data.quoted: false"
NOT_TEXT = "it has bytes that are not valid text. Name the file's encoding in data.encoding (--encoding when scoring)"
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdigit()


class Delimited:
    unit = "line"

    def __init__(self, head: str, text: io.TextIOWrapper, name: str, request: Request) -> None:
        format, expected = request.format, request.expected
        self.text, self.source, self.format, self.label = text, name, format, request.label
        self.expected = {plain_name(column) for column in (*expected, *(format.columns or ()))}
        *lines, rest = head.split("\n", HEADER_SEARCH_LINES)
        lines = [line + "\n" for line in lines] + [rest] * (len(lines) < HEADER_SEARCH_LINES)
        self.separator = format.separator or ","
        rows = self._sample(lines)
        if not any(self._fits(cells) for cells, _ in rows):
            self.separator = self._sniff(lines) or self.separator
            rows = self._sample(lines)
        self.names, self.header_lines = self._header(rows)
        self.head = head[sum(map(len, lines[: self.header_lines])) :]
        # Some exports end every row but the header with a separator.
        data = [cells for cells, end in rows if end > self.header_lines]
        trailing = bool(data) and all(cells[len(self.names) :] == [""] for cells in data)
        self.width = len(self.names) + trailing
        # With a label column, a row of bare separators is no event. Without, it may be one with no values.
        self.skips_empty_rows = plain_name(self.label) in map(plain_name, self.names)

    def _reader(self, lines: Iterator[str], strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.format.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=strict)

    def _sample(self, lines: list[str]) -> list[tuple[list[str], int]]:
        reader = self._reader(iter(lines))
        return [(cells, reader.line_num) for cells in reader if any(cell.strip() for cell in cells)]

    def _matches(self, cells: list[str]) -> int:
        return len(self.expected.intersection(plain_name(cell) for cell in cells if len(cell) < 1000))

    def _fits(self, cells: list[str]) -> bool:
        columns = self.format.columns
        as_listed = columns is not None and len(cells) > 1 and len(columns) - len(cells) in (0, 1)
        return as_listed or (len(cells) > 1 and self._matches(cells) > 0)

    @staticmethod
    def _sniff(lines: list[str]) -> str | None:
        from clevercsv import Sniffer  # Slow to import, and most files do not need it.

        dialect = Sniffer().sniff("".join(line[:5000].rstrip("\n") + "\n" for line in lines), list(",;\t|"))
        return dialect.delimiter if dialect else None

    def _header(self, rows: list[tuple[list[str], int]]) -> tuple[list[str], int]:
        """The column names, and how many lines precede the data."""
        if not rows:
            raise DataError(f"{self.source}: the file is empty. Remove it, or export it again.")
        width = Counter(len(cells) for cells, _ in reversed(rows)).most_common(1)[0][0]
        cells, end = rows[0]
        if not self._matches(cells) == len(cells) == width:
            cells, end = max(rows, key=lambda row: (self._matches(row[0]), len(row[0]) == width))
        columns = self.format.columns
        if columns and self._matches(cells) * 2 <= len(cells):
            return self._listed_names(columns, rows, width), 0
        if not self._matches(cells):
            cells, end = next((row for row in rows if 2 * sum(map(bool, row[0])) > width), rows[0])
            if any(map(_is_number, cells)):
                return [f"column_{i + 1}" for i in range(width)], 0
        return [cell.strip() or f"unnamed_{i + 1}" for i, cell in enumerate(cells)], end

    def _listed_names(self, columns: list[str], rows: list[tuple[list[str], int]], width: int) -> list[str]:
        for names in (columns, [name for name in columns if name != self.label]):
            if len(names) == width or (len(names) == width - 1 and not any(cells[-1] for cells, _ in rows)):
                return names
        raise DataError(
            f"{self.source}: it has no header and {width} columns, but data.columns lists {len(columns)}. "
            "Add a header, or correct data.columns."
        )

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        positions = [self.names.index(name) for name in wanted]
        first_line = self.header_lines + 1
        for block, line, count in text_blocks(self.head, self.text, size, self.source, first_line, self.format.quoted):
            yield partial(self._parse, block, line, count, positions, wanted)

    def _parse(self, block: bytes, line: int, count: int, positions: list[int], wanted: list[str]) -> RawBlock:
        raw = self._parse_regular(block, line, count, positions) or self._parse_irregular(block, line, positions)
        raw.cells, raw.semicolons = raw.cells.rename_columns(wanted), self.separator == ";"
        return raw

    def _row_lines(self, block: bytes, line: int, count: int, rows: int) -> Sequence[int]:
        """The numbers of the lines that are not blank. In a file of one column, a blank line is a missing value."""
        if rows == count or self.width == 1:
            return range(line, line + count)
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        return list(line + np.flatnonzero(np.diff(ends, prepend=-1) > 1))

    def _may_skip_rows(self, block: bytes, cells: pa.Table) -> bool:
        if not self.skips_empty_rows or not all(column.null_count for column in cells.columns):
            return False
        return re.search(f'\n[{re.escape(self.separator)} "]+\n'.encode(), b"\n" + block) is not None

    def _parse_regular(self, block: bytes, line: int, count: int, positions: list[int]) -> RawBlock | None:
        """The fast way, which is trusted only when every line turns out to be one whole row."""
        quoted = self.format.quoted and b'"' in block
        if quoted:
            last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
            if f'{self.separator} "'.encode() in block or last_line.count(b'"') % 2:
                return None
        names = [str(position) for position in range(self.width)]
        with suppress(pa.ArrowInvalid):
            cells = arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
                arrow_csv.ParseOptions(delimiter=self.separator, quote_char='"' if quoted else False),
                arrow_csv.ConvertOptions(
                    check_utf8=not block.isascii(),
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[position] for position in positions],
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            lines = self._row_lines(block, line, count, len(cells))
            if len(lines) == len(cells) and not self._may_skip_rows(block, cells):
                return RawBlock(cells, lines)
        return None

    def _parse_irregular(self, block: bytes, first_line: int, positions: list[int]) -> RawBlock:
        """For blocks with empty rows, line breaks in cells or bad rows."""
        rows: list[list[str]] = []
        lines, problems, empty_rows = [], {}, 0
        for cells, offset, problem in self._records(block.decode(errors="surrogateescape")):
            is_blank = not problem and not "".join(cells).strip()
            if is_blank and (len(cells) != self.width or self.skips_empty_rows):
                empty_rows += len(cells) == self.width
                continue
            if not problem and len(cells) != self.width:
                problem = (
                    f"it has {len(cells)} cells, not {self.width}. Mend the row, or quote cells that hold the separator"
                )
            if problem:
                problems[len(rows)] = problem
            rows.append([""] * self.width if problem else cells)
            lines.append(first_line + offset)
        columns = [pa.array([row[position] or None for row in rows], pa.string()) for position in positions]
        return RawBlock(pa.table(columns, [str(position) for position in positions]), lines, problems, empty_rows)

    def _records(self, text: str) -> Iterator[tuple[list[str], int, str | None]]:
        lines = io.StringIO(text, "\n").readlines()
        start = 0
        while start < len(lines):
            line, problem, used = lines[start], None, 1
            if not (self.format.quoted and '"' in line):
                cells = line[:-1].split(self.separator)
            elif (cells := next(self._reader(iter([line]))))[-1].endswith("\n"):
                reader = self._reader(_within_cell_limit(lines, start), strict=True)
                try:
                    cells, used = next(reader), reader.line_num
                except csv.Error:
                    problem = OPEN_QUOTE
                # Two stray quotes look like one cell, which would swallow the whole rows between them.
                if (
                    used > 1
                    and self.width > 3
                    and {part.count(self.separator) for part in lines[start : start + used]} == {self.width - 1}
                ):
                    problem, used = OPEN_QUOTE, 1
            if not text.isascii() and any(map(_has_surrogate, lines[start : start + used])):
                problem = NOT_TEXT
            yield cells, start, problem
            start += used


def _within_cell_limit(lines: list[str], start: int) -> Iterator[str]:
    size = 0
    while start < len(lines) and size <= MAX_CELL_BYTES:
        yield lines[start]
        size += len(lines[start])
        start += 1


def _has_surrogate(line: str) -> bool:
    return not line.isascii() and re.search("[\udc80-\udcff]", line) is not None
