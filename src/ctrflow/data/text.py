"""Bytes to text, and text to blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctrflow.data.schema import MAX_CELL_BYTES, MAX_LINE_CHARACTERS
from ctrflow.errors import DataError, UsageError

NOT_TEXT = (
    "it has bytes that are not valid text. Save the file as UTF-8, or name its encoding, such as cp1252, "
    "in data.encoding (--encoding when scoring)"
)
# UTF-32's marks start with UTF-16's, so they come first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}

# Bad bytes become a character that no valid text holds, so that their line can be named.
_MARK_BAD_BYTES = "ctrflow-mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udcff", error.end))


def has_bad_bytes(line: str) -> bool:
    return not line.isascii() and re.search("[\udc80-\udcff]", line) is not None


def open_text(stream: io.BufferedReader, encoding: str | None) -> io.TextIOWrapper:
    """Decode by the byte-order mark, else by `encoding`, else as UTF-8."""
    start = stream.peek()[:4]
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    try:
        return io.TextIOWrapper(stream, marked or encoding or "utf-8", _MARK_BAD_BYTES)
    except LookupError:
        raise UsageError(f"data.encoding: '{encoding}' is not a known encoding.") from None


def read_lines(text: io.TextIOWrapper, size: int, name: str) -> str:
    """About `size` characters of whole lines."""
    lines = text.read(size)
    rest = text.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise DataError(f"{name}: a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
    return lines + rest


@dataclass(frozen=True)
class TextBlock:
    """Whole lines as UTF-8, each of which ends with a line feed."""

    content: bytes
    first_line: int
    line_count: int

    @classmethod
    def of(cls, lines: str, first_line: int) -> "TextBlock":
        content = lines.encode(errors="surrogateescape")
        if not content.endswith(b"\n"):
            content += b"\n"
        return cls(content, first_line, int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))))

    @property
    def line_numbers(self) -> range:
        return range(self.first_line, self.first_line + self.line_count)

    def lines(self) -> list[str]:
        return self.content.decode(errors="surrogateescape").split("\n")[:-1]


def text_blocks(
    head: str, text: io.TextIOWrapper, size: int, name: str, first_line: int = 1, quoted: bool = False
) -> Iterator[TextBlock]:
    """`head` was read from `text` already. With `quoted`, no block ends inside a quoted cell."""
    while lines := head + read_lines(text, max(size - len(head), 0), name):
        head = ""
        if quoted and '"' in lines and lines.count('"') % 2:
            lines += _until_the_quote_closes(text, name)
        block = TextBlock.of(lines, first_line)
        yield block
        first_line += block.line_count


def _until_the_quote_closes(text: io.TextIOWrapper, name: str) -> str:
    """A stray quote never closes, and only makes the block longer by the limit of a cell."""
    lines: list[str] = []
    size = 0
    while size <= MAX_CELL_BYTES and (line := read_lines(text, 0, name)):
        lines.append(line)
        size += len(line)
        if line.count('"') % 2:
            break
    return "".join(lines)
