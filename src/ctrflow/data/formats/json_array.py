"""One JSON array of objects, or objects that each take several lines. Both are read as JSON Lines."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ctrflow.data.formats.json_lines import JsonLines
from ctrflow.data.raw import HEAD_CHARACTERS, Source
from ctrflow.data.schema import MAX_LINE_CHARACTERS
from ctrflow.data.text import TextBlock
from ctrflow.errors import DataError
from ctrflow.layout import Array

_BETWEEN_OBJECTS = b"[], \t\n"


class JsonArray(JsonLines):
    unit = "row"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        # Not from `head`, since the whole file may be one line.
        return re.match(r'\s*(?:\[\s*\{\s*["}]|\[\s*\]\s*$|\{[ \t\r]*\n\s*")', source.start) is not None

    def __init__(self, source: Source) -> None:
        self._rest = b""
        """What was read and is in no block yet."""
        self._is_read = False
        self._rows = 0
        self._open_arrays = 0
        super().__init__(source)

    @cached_property
    def _first(self) -> TextBlock | None:
        return self._next_block(HEAD_CHARACTERS)

    def first_lines(self) -> tuple[list[str], bool]:
        if self._first is None:
            raise DataError(f"{self.source.name}: the file has no rows. Remove it, or export it again.")
        return self._first.lines(), self._is_read

    def text_blocks(self, size: int) -> Iterator[TextBlock]:
        """The first block takes in the rows that gave the names."""
        block = self._first
        if block and (following := self._next_block(size)):
            block = TextBlock(block.content + following.content, 1, block.line_count + following.line_count)
        while block:
            yield block
            block = self._next_block(size)

    def _next_block(self, size: int) -> TextBlock | None:
        """Whole objects, one on each line."""
        name = self.source.name
        while text := self.source.text.read(max(size, len(self._rest))):
            self._is_read = len(text) < size
            content = self._rest + text.encode(errors="surrogateescape")
            starts, ends = _object_bounds(content)
            if len(ends):
                self._rest = content[ends[-1] :]
                self._rows += len(ends)
                return TextBlock(self._as_lines(content, starts, ends), self._rows - len(ends) + 1, len(ends))
            self._rest = content
            if len(content) > MAX_LINE_CHARACTERS:
                raise DataError(f"{name}: an object is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if b"{" in self._rest or self._open_arrays + self._rest.count(b"[") != self._rest.count(b"]"):
            raise DataError(f"{name}: the file is damaged or half-written after row {self._rows:,}. Copy it again.")
        self._pass_over(self._rest)
        self._rest = b""
        return None

    def _as_lines(self, content: bytes, starts: Array, ends: Array) -> bytes:
        self._pass_over(b"".join(_slices(content, np.append(0, ends[:-1]), starts)))
        return b"\n".join([*_slices(content.replace(b"\n", b" "), starts, ends), b""])

    def _pass_over(self, gaps: bytes) -> None:
        self._open_arrays += gaps.count(b"[") - gaps.count(b"]")
        if stray := gaps.strip(_BETWEEN_OBJECTS):
            shown = stray[:30].decode(errors="replace")
            raise DataError(f"{self.source.name}: the array holds {shown!r}, and each row must be a JSON object.")


def _object_bounds(content: bytes) -> tuple[Array, Array]:
    """Where each whole outermost object starts, and where it has ended."""
    if b"\\" in content:
        content = content.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    letters = np.frombuffer(content, np.uint8)
    braces = np.flatnonzero((letters == ord("{")) | (letters == ord("}")))
    braces = braces[_counts_before(letters == ord('"'), braces) % 2 == 0]  # The others are within strings.
    opens = letters[braces] == ord("{")
    depth_after = np.cumsum(np.where(opens, 1, -1))
    ends = braces[~opens & (depth_after == 0)] + 1
    return braces[opens & (depth_after == 1)][: len(ends)], ends


def _counts_before(marked: Array, places: Array) -> Array:
    """How many of `marked` are true before each place. They are counted 64 at a time, as bits."""
    bits = np.packbits(marked, bitorder="little")
    words = np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view("<u8")
    word, bit = np.divmod(places, 64)
    from_the_place_on = np.bitwise_count(words[word] >> bit.astype(np.uint64))
    return np.asarray(np.bitwise_count(words).cumsum()[word] - from_the_place_on)


def _slices(content: bytes, starts: Array, ends: Array) -> list[bytes]:
    return [content[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
