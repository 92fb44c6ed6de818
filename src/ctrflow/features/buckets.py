"""Numbers to buckets."""

from functools import cached_property

import numpy as np

from ctrflow.layout import MISSING, RESERVED, Array

# From this many numbers on, a table pays for itself.
_TABLE_NUMBERS = 4096
_UNSURE = -1


def as_float32(numbers: Array) -> Array:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


class Buckets:
    def __init__(self, edges: list[float]) -> None:
        # NaN sorts last, so it alone passes the extra edge.
        self._edges = np.array([*edges, np.nan], np.float32)
        self._places = np.array([*range(RESERVED, RESERVED + len(self._edges)), MISSING], np.int16)

    def _search(self, numbers: Array) -> Array:
        return self._places.take(self._edges.searchsorted(numbers, "right"))

    @cached_property
    def _by_leading_bits(self) -> Array:
        """The place of all the floats that share their first 16 bits, where they all have the same."""
        first = np.arange(1 << 16, dtype=np.uint32) << 16
        low, high = (self._search(bits.view(np.float32)) for bits in (first, first | 0xFFFF))
        return np.where(low == high, low, np.int16(_UNSURE))

    def places(self, numbers: Array) -> Array:
        """float32 -> each number's row within its field"""
        if len(numbers) < _TABLE_NUMBERS:
            return self._search(numbers)
        places = self._by_leading_bits.take(numbers.view(np.uint32) >> 16)
        unsure = np.flatnonzero(places == _UNSURE)
        places[unsure] = self._search(numbers.take(unsure))
        return places
