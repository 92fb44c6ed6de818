"""Find the separator and the header in the first lines of a CSV or TSV file."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ctrflow.data.formats.csv_habits import as_standard_csv, one_character
from ctrflow.data.names import plain_name
from ctrflow.data.raw import Source
from ctrflow.data.schema import MAX_LINE_CHARACTERS
from ctrflow.data.text import NOT_TEXT, has_bad_bytes
from ctrflow.errors import DataError

SEARCHED_LINES = 40
_COMMON_SEPARATORS = [",", ";", "\t", "|"]
# Hive's, and MovieLens's.
_RARE_SEPARATORS = ["\x01", "::"]
_LONGEST_NAME = 1000
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    line_count: int
    """Lines that precede the data: none, if the file has no header."""
    width: int
    """Cells in a row. Some exports end every row but the header with a separator, which makes one more."""
    first_rows: Callable[[], list[list[str]]]
    """Splits the first rows below the header. Few files need that."""

    @cached_property
    def number_positions(self) -> list[int]:
        """Columns that hold only numbers in the first rows."""
        columns = zip(*(cells for cells in self.first_rows() if len(cells) == self.width), strict=True)
        return [position for position, cells in enumerate(columns) if all(map(is_number, cells))]


class _Row(NamedTuple):
    cells: list[str]
    last_line: int


def csv_reader(lines: Iterable[str], separator: str, quoted: bool, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdigit()


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def find_header(source: Source) -> Header:
    search = _Search(source)
    return search.plain_header() or search.header()


class _Search:
    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.format = source.request.format
        self.label = source.request.label
        self.expected = set(map(plain_name, (*source.request.expected, *(self.format.columns or ()))))
        self.lines = [line + "\n" for line in source.head.split("\n", SEARCHED_LINES)[:SEARCHED_LINES]]
        self._split: dict[str, list[_Row]] = {}

    def plain_header(self) -> Header | None:
        """The usual case, which spares each of many small files the search: known names on the first line."""
        separator = self.format.separator or ","
        lines = self.lines[:3]
        if len(lines) < 3 or any('"' in line for line in lines) or not lines[0].isascii():
            return None
        names = [cell.strip() for cell in lines[0].split(separator)]
        is_even = all(line.count(separator) == len(names) - 1 for line in lines)
        if len(names) < 2 or not is_even or not all(names) or not self._is_header(names):
            return None
        return Header(separator, names, 1, len(names), lambda: [row.cells for row in self._rows(separator)[1:]])

    def header(self) -> Header:
        separator = self._separator()
        rows = self._rows(separator)
        if not rows:
            raise DataError(f"{self.name}: the file is empty. Remove it, or export it again.")
        names, line_count = self._names(rows)
        if any(map(has_bad_bytes, names)):
            raise DataError(f"{self.name}, line {line_count}: {NOT_TEXT}.")

        data = [row.cells for row in rows if row.last_line > line_count]
        width = len(names)
        if data and all(cells[width:] == [""] for cells in data):
            width += 1
        return Header(separator, names, line_count, width, lambda: data)

    def _separator(self) -> str:
        """The first that gives a known column: the settings' own, or else a usual one."""
        given = self.format.separator or ","
        for separator in dict.fromkeys([given, *_COMMON_SEPARATORS, *_RARE_SEPARATORS]):
            if any(separator in line for line in self.lines) and self._gives_known_columns(separator, given):
                return separator
        return self._guess() or given

    def _gives_known_columns(self, separator: str, given: str) -> bool:
        rows = self._rows(separator)
        # Some cell may hold a column's name between other marks. A header has as many cells as the rows below it.
        if separator != given:
            width = _usual_width(rows) if rows else 0
            usual = [row for row in rows if len(row.cells) == width]
            rows = usual if 2 * len(usual) > len(rows) else []
        return any(self._fits(row.cells) for row in rows)

    def _rows(self, separator: str) -> list[_Row]:
        if separator not in self._split:
            self._split[separator] = self._split_at(separator)
        return self._split[separator]

    def _split_at(self, separator: str) -> list[_Row]:
        content = "".join(self.lines).encode(errors="surrogateescape")
        text = as_standard_csv(content, separator, self.format.quoted).decode(errors="surrogateescape")
        reader = csv_reader(io.StringIO(text, newline="\n"), one_character(separator), self.format.quoted)
        return [_Row(cells, reader.line_num) for cells in reader if "".join(cells).strip()]

    def _known_names(self, cells: list[str]) -> int:
        return len(self.expected.intersection(plain_name(cell) for cell in cells if len(cell) < _LONGEST_NAME))

    def _fits(self, cells: list[str]) -> bool:
        """Whether a line was split at the right separator."""
        if len(cells) < 2:
            return False
        listed = self.format.columns
        # A file to score may lack the label.
        as_listed = listed is not None and len(listed) - len(cells) in (0, 1)
        return as_listed or self._known_names(cells) > 0

    def _guess(self) -> str | None:
        whole_lines = [line for line in self.lines if line.strip()]
        for separator in filter(None, [self.format.separator, *_RARE_SEPARATORS]):
            counts = {line.count(separator) for line in whole_lines}
            # An IPv6 address has `::` once.
            if len(counts) == 1 and min(counts) > (1 if separator == "::" else 0):
                return separator
        if not any(separator in line for separator in _COMMON_SEPARATORS for line in whole_lines):
            return None

        from clevercsv import Sniffer  # Slow to import, and most files do not need it.

        sample = "".join(line[:5000].rstrip("\n") + "\n" for line in self.lines)
        dialect = Sniffer().sniff(sample.encode(errors="replace").decode(), _COMMON_SEPARATORS)
        return dialect.delimiter if dialect else None

    def _names(self, rows: list[_Row]) -> tuple[list[str], int]:
        """The column names, and how many lines precede the data."""
        width = _usual_width(rows)
        header = rows[0]
        if len(header.cells) != width or not self._is_plainly_first(header.cells):
            # A title may stand above the header.
            header = max(rows, key=lambda row: (self._known_names(row.cells), len(row.cells) == width))
        known = self._known_names(header.cells)
        if self.format.columns and 2 * known <= len(header.cells):
            return self._listed_names(self.format.columns, rows, width), 0
        if not known:
            mostly_filled = (row for row in rows if 2 * sum(map(bool, row.cells)) > width)
            header = next(mostly_filled, rows[0])
            if any(map(is_number, header.cells)):
                return [f"column_{number}" for number in range(1, width + 1)], 0
        names = [cell.strip() or f"unnamed_{number}" for number, cell in enumerate(header.cells, 1)]
        return names, header.last_line

    def _is_header(self, cells: list[str]) -> bool:
        """Beyond doubt: all its cells are known names, or it has most of them."""
        known = self._known_names(cells)
        return known == len(cells) or 2 * known > max(len(self.expected), len(cells))

    def _is_plainly_first(self, cells: list[str]) -> bool:
        """Whether a row is the header, or a row of a file that has none, and so no title."""
        if self._is_header(cells):
            return True
        return bool(self.format.columns) and 2 * sum(map(bool, cells)) > len(cells) and any(map(is_number, cells))

    def _listed_names(self, listed: list[str], rows: list[_Row], width: int) -> list[str]:
        ends_with_separator = not any(row.cells[-1] for row in rows)
        without_label = [name for name in listed if name != self.label]
        for names in (listed, without_label):
            if len(names) == width or (ends_with_separator and len(names) == width - 1):
                return names
        raise DataError(
            f"{self.name}: it has no header and {width} columns, but data.columns lists {len(listed)}. "
            "Add a header, or correct data.columns."
        )
