"""Which items each user has clicked, in a Bloom filter, whose size has a limit."""

from collections.abc import Iterator

import numpy as np

from ctrflow.data.identity import mix
from ctrflow.layout import Array

# With two probes, about one pair in 250 that was not clicked then seems so, and is never a negative.
BITS_PER_CLICK = 32
MOST_BITS = 1 << 31


class ClickedPairs:
    """Users and items are given as their rows of the embedding table."""

    def __init__(self, clicks: int) -> None:
        bits = min(1 << (BITS_PER_CLICK * max(clicks, 1)).bit_length(), MOST_BITS)
        self._bytes = np.zeros(bits // 8, np.uint8)
        self._last_bit = np.uint32(bits - 1)

    def _probes(self, users: Array, items: Array) -> Iterator[tuple[Array, Array]]:
        """Each half of a pair's hash picks a byte, and a bit in it."""
        hashes = mix(users.astype(np.uint64) << np.uint64(32) | items.astype(np.uint64))
        for half in (hashes, hashes >> np.uint64(32)):
            place = half.astype(np.uint32) & self._last_bit
            yield place >> 3, np.uint8(1) << place.astype(np.uint8) % 8

    def add(self, users: Array, items: Array) -> None:
        for byte, bit in self._probes(users, items):
            np.bitwise_or.at(self._bytes, byte, bit)

    def holds(self, users: Array, items: Array) -> Array:
        first, second = (self._bytes.take(byte) & bit > 0 for byte, bit in self._probes(users, items))
        return np.asarray(first & second)
