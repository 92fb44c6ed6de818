"""What a file format is given, and what it provides: column names, and blocks of raw cells."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from ctrflow.data.schema import FileFormat
from ctrflow.data.text import NOT_TEXT, has_bad_bytes, open_text, read_lines
from ctrflow.errors import DataError

HEAD_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class Request:
    """What is known of a file before it is opened."""

    format: FileFormat
    expected: list[str]
    """Names that its header probably holds."""
    label: str
    types: Mapping[str, str] = field(default_factory=dict)
    """The type of each column that a model reads. A format with no header may first show one far down."""


@dataclass
class Source:
    """An open file, whose format is not known yet."""

    path: Path
    name: str
    """What messages call it."""
    stream: io.BufferedReader
    """Its bytes, decompressed."""
    request: Request

    def starts_with(self, magic: bytes) -> bool:
        return self.stream.peek().startswith(magic)

    @cached_property
    def text(self) -> io.TextIOWrapper:
        """The text that follows `head`."""
        return open_text(self.stream, self.request.format.encoding)

    @cached_property
    def head(self) -> str:
        """The first lines. Asking for them starts to read `stream` as text."""
        head = read_lines(self.text, HEAD_CHARACTERS, self.name)
        first_line = head.partition("\n")[0]
        # A binary file, or UTF-16 with no byte-order mark.
        if "\0" in first_line[:4] or ("\0" in first_line and has_bad_bytes(first_line)):
            raise DataError(f"{self.name}, line 1: {NOT_TEXT}.")
        return head

    @property
    def head_is_all(self) -> bool:
        return len(self.head) <= HEAD_CHARACTERS


@dataclass
class RawBlock:
    cells: pa.Table
    lines: Sequence[int]
    """Each row's line in a text file, or its row number in any other."""
    problems: dict[int, str] = field(default_factory=dict)
    """Rows that could not be split into cells. They are present, as nulls, so that nothing shifts."""
    empty_rows: int = 0
    """Rows of bare separators, which were left out."""

    def add_constants(self, constants: Mapping[str, str | None]) -> None:
        for name, value in constants.items():
            self.cells = self.cells.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(self.lines)))


class RawFile(ABC):
    """A file format. Each has a module in `formats`, and a place in its list."""

    names: list[str]
    """The file's columns."""
    unit = "line"
    """What messages call a row's place."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    @abstractmethod
    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        """Read in order, about `size` bytes at a time. The parsing is left to a call, for any thread."""

    def decimal_mark(self, column: str) -> str | None:
        """The mark in this column's numbers. None: it may be either."""
        return self.source.request.format.decimal_mark
