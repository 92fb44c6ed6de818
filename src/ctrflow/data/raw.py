"""What a file format is given, and what it provides: column names, and blocks of raw cells."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import pyarrow as pa

from ctrflow.data.compression import refuse_if_inflated, spooled
from ctrflow.data.nested import Nesting
from ctrflow.data.schema import FileFormat
from ctrflow.data.text import NOT_TEXT, has_bad_bytes, open_text, read_lines
from ctrflow.errors import DataError
from ctrflow.storage.location import Location

HEAD_CHARACTERS = 1 << 18
_SMALL_FILE_BYTES = 1 << 23


@dataclass(frozen=True)
class Request:
    """What is known of a file before it is opened."""

    format: FileFormat
    expected: list[str]
    """Names that its header probably holds."""
    label: str
    types: Mapping[str, str] = field(default_factory=dict)
    """The type of each column that a model reads. A format with no header may first show one far down."""
    vector_cells: int = 0
    """How many numbers a row's vectors hold."""
    kept: Sequence[str] = ()
    """Columns that are copied to the output, and so must stay as the file has them."""

    @cached_property
    def nesting(self) -> Nesting:
        """With no model yet, every record is opened."""
        return Nesting(self.expected, opens_all=not self.types)


@dataclass
class Source:
    """An open file, whose format is not known yet."""

    path: Location
    name: str
    """What messages call it."""
    stream: io.BufferedReader
    """Its bytes, decompressed."""
    request: Request
    plain_file: IO[bytes] | None = None
    """The file behind `stream`, unless it is a pipe or is compressed."""
    resources: ExitStack = field(default_factory=ExitStack)
    """What to close with it."""

    def starts_with(self, magic: bytes) -> bool:
        return self.stream.peek().startswith(magic)

    @property
    def starts_as_text(self) -> bool:
        return re.search(rb"[\x00\x03-\x08]", self.stream.peek()) is None

    @cached_property
    def file(self) -> IO[bytes]:
        """The same bytes, for a format that seeks."""
        file = self.plain_file or self.resources.enter_context(spooled(self.stream))
        file.seek(0)
        return file

    @cached_property
    def size(self) -> int:
        """Of `file`."""
        position = self.file.tell()
        size = self.file.seek(0, io.SEEK_END)
        self.file.seek(position)
        return size

    @property
    def is_small(self) -> bool:
        return self.size <= _SMALL_FILE_BYTES

    def refuse_if_inflated(self, unpacked_bytes: int) -> None:
        """For a format that has compression of its own, before it unpacks that much."""
        refuse_if_inflated(self.name, self.size, unpacked_bytes)

    def content_if_small(self) -> bytes:
        """For a format whose library does not tell how much it is about to unpack."""
        self.file.seek(0)
        content = self.file.read() if self.is_small else b""
        self.file.seek(0)
        return content

    @property
    def start(self) -> str:
        """The first characters. Unlike `head`, this leaves them in the stream."""
        start: io.BufferedReader = io.BufferedReader(io.BytesIO(self.stream.peek()[:4096]))
        return open_text(start, self.request.format.encoding).read()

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

    def guessed_settings(self) -> dict[str, object]:
        """What had to be guessed of this file, for `init` to write to the `data` section."""
        return {}

    def decimal_mark(self, column: str) -> str | None:
        """The mark in this column's numbers. None: it may be either."""
        return self.source.request.format.decimal_mark


class Empty(RawFile):
    """A part of an export that got no rows. With no header, it lacks none of the columns."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.names = list(source.request.expected) if source.request.types else []

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.stream.peek() in (b"", b"\n", b"\r\n", b"[]", b"[]\n")

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        yield from ()
