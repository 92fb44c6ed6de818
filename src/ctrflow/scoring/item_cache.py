"""Items come back in request after request, so what an item's id leads to is encoded once, and kept.

Each column of the rows has a cache of its own, from a cell to the features that depend on nothing else: for an id, its
own vector, its side table's columns and its rates. Numbers, and features of several columns, are encoded each time.
"""

import threading
from collections.abc import Hashable, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.in_memory import cell_text
from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import Reader
from ctrflow.features.encoder import Encoder
from ctrflow.features.one_row import typed_frame
from ctrflow.layout import Array
from ctrflow.scoring.sides import EncodedSide, Side, columns_needed, reader_of

Cells = dict[str, Sequence[Any]]
"""By the model's column: a Python value for each row."""

# For all columns together. A side table's keys come on top of it.
CACHE_BYTES = 64 << 20
# About what Python spends on an entry of a dict and its key.
ENTRY_BYTES = 120
MOST_PRECOMPUTED = 1 << 20
PRECOMPUTED_BLOCK = 1 << 14


def _keys(cells: Sequence[Any], decimal_mark: str) -> Sequence[Hashable]:
    """Cells with one key are read alike. Python's own equality would take 1, 1.0 and True for one."""
    types = set(map(type, cells))
    if types <= {str, NoneType}:
        return cells
    if types == {int}:
        return list(map(str, cells))
    if types == {list} and set(map(type, chain.from_iterable(cells))) <= {str, int}:
        return list(map(tuple, cells))
    return [cell_text(cell, decimal_mark) for cell in cells]


class _Entries:
    """They are only ever added to, arrays first, so readers need no lock."""

    def __init__(self, room: int, slots: int, value_columns: int, typed_columns: list[str]) -> None:
        self.free_bytes = room
        self.entry_bytes = ENTRY_BYTES + 4 * (slots + value_columns)
        capacity = room // self.entry_bytes
        self.places: dict[Hashable, int] = {}
        self.ids = np.empty((capacity, slots), np.int32)
        self.values = np.empty((capacity, value_columns), np.float32)
        self.typed: dict[str, list[Any]] = {name: [] for name in typed_columns}


class _ColumnCache:
    def __init__(
        self, given: list[str], reader: Reader, encoder: Encoder, features: set[str], typed: list[str]
    ) -> None:
        """`given` is a column, then any of its side table's that rows give too. `typed` are kept as typed cells."""
        self.given = given
        self._reader = reader
        self._encoder = encoder.only(features)
        self._slots, self._value_columns = encoder.columns_of(features)
        self._typed_columns = typed
        self._lock = threading.Lock()

    def start(self, room: int) -> None:
        """The keys of a side table are all encoded now, so that no request waits for them later."""
        joins = self._reader.joins
        keys = joins[0].rows[joins[0].key].head(MOST_PRECOMPUTED) if joins and len(self.given) == 1 else pl.Series()
        entry_bytes = ENTRY_BYTES + 4 * (len(self._slots) + len(self._value_columns))
        self._room = room + len(keys) * entry_bytes + 2 * int(keys.estimated_size())
        self._entries = self._empty()
        for start in range(0, len(keys), PRECOMPUTED_BLOCK):
            block = keys.slice(start, PRECOMPUTED_BLOCK)
            raw = RawBlock(block.to_frame().to_arrow(), range(len(block)))
            rows = self._reader.convert(raw, {block.name: block.name}, "").rows
            self.put(block.to_list(), rows, *self._encoder.encode(rows))

    def _empty(self) -> _Entries:
        return _Entries(self._room, len(self._slots), len(self._value_columns), self._typed_columns)

    def keys(self, cells: Cells) -> Sequence[Hashable]:
        keys = [_keys(cells[name], self._reader.schema.format.decimal_mark) for name in self.given]
        return keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))

    def fill(self, keys: Sequence[Hashable], ids: Array, values: Array, typed: dict[str, Any]) -> bool:
        """False if a key is new."""
        entries = self._entries
        try:
            found = list(map(entries.places.__getitem__, keys))
        except KeyError:
            return False
        places = np.array(found)
        ids[:, self._slots] = entries.ids.take(places, axis=0)
        if len(self._value_columns):
            values[:, self._value_columns] = entries.values.take(places, axis=0)
        for name, cells in entries.typed.items():
            typed[name] = list(map(cells.__getitem__, found))
        return True

    def put(self, keys: Sequence[Hashable], rows: pl.DataFrame, ids: Array, values: Array) -> None:
        with self._lock:
            entries = self._entries
            new = {key: row for row, key in enumerate(keys) if key not in entries.places}
            size = len(new) * entries.entry_bytes + sum(map(len, map(str, new)))
            if size > entries.free_bytes:
                # The items that are still in use come back with the next requests.
                self._entries = self._empty()
                return
            entries.free_bytes -= size
            new_rows = np.array(list(new.values()), int)
            places = range(len(entries.places), len(entries.places) + len(new))
            entries.ids[places.start : places.stop] = ids[new_rows[:, None], self._slots]
            entries.values[places.start : places.stop] = values[new_rows[:, None], self._value_columns]
            for name, cells in entries.typed.items():
                cells += rows[name].gather(new_rows).to_list()
            entries.places.update(zip(new, places, strict=True))


class ItemCache:
    """Any thread may use it."""

    def __init__(self, side: Side, encoder: Encoder, given: Sequence[str]) -> None:
        """`given` are the columns that the rows bring."""
        self._side = side
        self._layout = encoder.layout
        reader = side.reader
        joined = {name for join in reader.joins for name in join.names}
        own = [name for name in given if name not in joined]
        self._numbers = [name for name in own if name in reader.schema.names("number")]
        words = pl.Series(reader.schema.format.missing, dtype=pl.String)
        self._missing_numbers = set(words.cast(pl.Float64, strict=False).drop_nulls())
        readers = {name: reader_of(reader, {name}) for name in own if name not in self._numbers}
        needed = columns_needed(encoder)
        features = {
            name: {feature for feature in side.features if needed[feature] <= set(own_reader.schema.names())}
            for name, own_reader in readers.items()
        }

        uncached = side.features.difference(*features.values())
        self._uncached = encoder.only(uncached) if uncached else None
        read = {column for each in encoder.all_features if each.name in uncached for column in each.raw_columns}
        typed = read.union(side.pair_columns)
        self._caches = []
        for name, own_reader in readers.items():
            columns = own_reader.schema.names()
            overrides = [column for column in given if column in columns and column != name]
            kept = [column for column in columns if column in typed]
            self._caches.append(_ColumnCache([name, *overrides], own_reader, encoder, features[name], kept))
            self._caches[-1].start(CACHE_BYTES // len(readers))

    def get(self, cells: Cells, count: int) -> EncodedSide | None:
        """None if a cell is new, or a number is not given as one."""
        typed: dict[str, Any] = {}
        for name in self._numbers:
            if not set(map(type, cells[name])) <= {float, int, NoneType}:
                return None
            if self._missing_numbers and not self._missing_numbers.isdisjoint(cells[name]):
                return None
            try:
                typed[name] = np.array(cells[name], np.float64)
            except OverflowError:
                return None
        ids = np.zeros((count, self._layout.slots), np.int32)
        values = np.zeros((count, self._layout.value_columns), np.float32)
        if not all(cache.fill(cache.keys(cells), ids, values, typed) for cache in self._caches):
            return None
        rows = typed_frame(self._side.reader.schema, typed)
        if self._uncached:
            ids, values = self._uncached.encode(rows, onto=(ids, values))
        return EncodedSide(ids, values, rows)

    def put(self, cells: Cells, rows: pl.DataFrame, items: EncodedSide) -> None:
        """`rows` are the typed cells, and `items` their encoding."""
        for cache in self._caches:
            cache.put(cache.keys(cells), rows, items.ids, items.values)
