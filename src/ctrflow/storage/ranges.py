"""An object as a file that can seek. It is fetched a range at a time, so memory does not follow its size."""

import io
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

IN_ORDER_BYTES = 16 << 20
# A columnar file is read at one place for each column, so once a reader has jumped, it gets many small ranges.
SCATTERED_BYTES = 2 << 20
SCATTERED_RANGES = 128


class _Range(NamedTuple):
    start: int
    content: bytes

    def holds(self, position: int) -> bool:
        return self.start <= position < self.start + len(self.content)


class RangeReader(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        """`fetch(start, end)` gives those bytes of the object."""
        self._fetch = fetch
        self._size = size
        self._position = 0
        self._range_bytes = IN_ORDER_BYTES
        self._ranges: deque[_Range] = deque(maxlen=1)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("the file is too short")
        if position != self._position and self._range_bytes != SCATTERED_BYTES:
            self._range_bytes = SCATTERED_BYTES
            self._ranges = deque(self._ranges, SCATTERED_RANGES)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        start, content = self._range_here()
        offset = self._position - start
        piece = memoryview(content)[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._ranges.clear()
        super().close()

    def _range_here(self) -> _Range:
        for fetched in reversed(self._ranges):
            if fetched.holds(self._position):
                return fetched
        start = self._position - self._position % self._range_bytes
        self._ranges.append(_Range(start, self._fetch(start, min(start + self._range_bytes, self._size))))
        return self._ranges[-1]
