"""From the cells of one column to arrays that were computed from them, within a bound on memory."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from ctrflow.data.in_memory import cell_text
from ctrflow.layout import Array

Arrays = dict[str, Array]
"""Each has a row for each key."""

# About what Python spends on an entry of a dict and its key.
KEY_BYTES = 120


def cell_keys(cells: Sequence[Any], decimal_mark: str) -> Sequence[Hashable]:
    """Cells with one key are read alike. Python's own equality would take 1, 1.0 and True for one."""
    types = set(map(type, cells))
    if types <= {str, NoneType}:
        return cells
    if types == {int}:
        return list(map(str, cells))
    if types == {list} and set(map(type, chain.from_iterable(cells))) <= {str, int}:
        return list(map(tuple, cells))
    return [cell_text(cell, decimal_mark) for cell in cells]


def entry_bytes(arrays: Arrays) -> int:
    return KEY_BYTES + sum(array[0:1].nbytes for array in arrays.values())


@dataclass
class _Entries:
    """They are only ever added to, the arrays first, so readers need no lock."""

    free_bytes: int
    places: dict[Hashable, int] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)


class ColumnCache:
    """Any thread may use it."""

    def __init__(self, room: int) -> None:
        """`room` is in bytes."""
        self._room = room
        self._entries = _Entries(room)
        self._lock = threading.Lock()

    def get(self, keys: Sequence[Hashable], names: Sequence[str]) -> Arrays | None:
        """None if a key is new."""
        entries = self._entries
        try:
            places = np.fromiter(map(entries.places.__getitem__, keys), np.intp, len(keys))
        except KeyError:
            return None
        return {name: entries.arrays[name].take(places, axis=0) for name in names}

    def put(self, keys: Sequence[Hashable], arrays: Arrays) -> None:
        with self._lock:
            entries = self._entries
            new = {key: row for row, key in enumerate(keys) if key not in entries.places}
            size = len(new) * entry_bytes(arrays) + sum(map(len, map(str, new)))
            if size > entries.free_bytes:
                # The keys that are still in use come back with the next requests.
                self._entries = _Entries(self._room)
                return
            entries.free_bytes -= size
            start = len(entries.places)
            for name, array in arrays.items():
                if name not in entries.arrays:
                    # Pages that are never written take no memory.
                    capacity = self._room // entry_bytes(arrays)
                    entries.arrays[name] = np.empty((capacity, *array.shape[1:]), array.dtype)
                entries.arrays[name][start : start + len(new)] = array[list(new.values())]
            entries.places.update(zip(new, range(start, start + len(new)), strict=True))
