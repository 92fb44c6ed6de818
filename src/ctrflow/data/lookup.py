"""Text to positions, for many vocabularies at once.

Polars' joins and casts rebuild their hash table on every call. This one is built once, and compares
64-bit hashes in place of text. The hashes never leave the process, so Polars may change them.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import polars as pl

from ctrflow.layout import Array

_CHUNK = 1 << 20


def hashes(text: pl.Series) -> Array:
    return text.hash().to_numpy()


def _as_keys(vocabulary: pl.Series | Array) -> Array:
    return hashes(vocabulary) if isinstance(vocabulary, pl.Series) else vocabulary


class Lookup:
    """Open addressing, with a region of slots for each vocabulary. Position 0 means "not there"."""

    def __init__(self, vocabularies: Iterable[pl.Series | Array]) -> None:
        """A vocabulary is its text, or else uint64 keys whose upper halves are random."""
        keys = [_as_keys(vocabulary) for vocabulary in vocabularies]
        counts = np.array([len(part) for part in keys], np.int64)
        # Small vocabularies can afford to be sparse, which spares most second probes.
        room = np.where(counts < 1 << 20, 4 * counts + 2048, 2 * counts)
        self.first = np.cumsum(counts) - counts + 1
        self._room = room.astype(np.uint64)
        self._start = np.cumsum(room) - room
        self._keys = np.concatenate([np.zeros(1, np.uint64), *keys])
        self._slots = np.zeros(room.sum() + 4096, np.int32)
        for vocabulary, part in enumerate(keys):
            for at in range(0, len(part), _CHUNK):
                slot = self._home(part[None, at : at + _CHUNK], np.array([vocabulary]))
                self._insert(slot, (self.first[vocabulary] + at + np.arange(len(slot))).astype(np.int32))

    def _home(self, keys: Array, vocabularies: Array) -> Array:
        """The first slot to try: the hash's upper half, scaled to its vocabulary's region with no division."""
        slot = keys >> np.uint64(32)
        slot *= self._room[vocabularies, None]
        slot >>= np.uint64(32)
        slot = slot.view(np.int64)
        slot += self._start[vocabularies, None]
        return slot.ravel()

    def _insert(self, slot: Array, positions: Array) -> None:
        while len(slot):
            # Backwards, so that the earlier of two rivals wins: vocabularies list common values first.
            free = np.flatnonzero(self._slots.take(slot) == 0)[::-1]
            self._slots[slot[free]] = positions[free]
            left = np.flatnonzero(self._slots.take(slot) != positions)
            slot = slot[left] + 1
            positions = positions[left]

    def find(self, keys: Array, vocabularies: Array) -> Array:
        """(len(vocabularies), rows) hashes -> each one's place in its vocabulary, or -1."""
        slot = self._home(keys, vocabularies)
        flat = keys.ravel()
        found = self._slots.take(slot)
        # Where another key holds the slot, try the next, until the key or an empty slot is found.
        left = np.flatnonzero((self._keys.take(found) != flat) & (found != 0))
        slot = slot[left]
        while len(left):
            slot += 1
            found[left] = candidates = self._slots.take(slot)
            again = (self._keys.take(candidates) != flat[left]) & (candidates != 0)
            left = left[again]
            slot = slot[again]
        places = found.reshape(keys.shape)
        places -= self.first[vocabularies, None].astype(np.int32)
        return np.maximum(places, -1, out=places)


class OneByOneLookup(Lookup):
    """Of one vocabulary, by Python's own hash. For a single value, Polars' takes far longer to call than to compute."""

    def __init__(self, vocabulary: pl.Series) -> None:
        chunks = (vocabulary.slice(start, _CHUNK).to_list() for start in range(0, len(vocabulary), _CHUNK))
        keys = np.fromiter(map(hash, chain.from_iterable(chunks)), np.int64, len(vocabulary))
        super().__init__([keys.view(np.uint64)])

    def place(self, value: str) -> int:
        """As `find`."""
        key = hash(value) % 2**64
        slot = (key >> 32) * self._room.item(0) >> 32
        while (position := self._slots.item(slot)) and self._keys.item(position) != key:
            slot += 1
        return int(position) - 1
