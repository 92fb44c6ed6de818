"""Items come back in request after request, so what an item's id leads to is encoded once, and kept.

Each column of the rows has a cache of its own, from a cell to the features that depend on nothing else: for an id, its
own vector, its side table's columns and its rates. Numbers, and features of several columns, are encoded each time.
"""

from collections.abc import Hashable, Sequence
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import Reader
from ctrflow.features.encoder import Encoder
from ctrflow.features.one_row import typed_frame
from ctrflow.layout import Array
from ctrflow.scoring.column_cache import Arrays, ColumnCache, cell_keys, entry_bytes
from ctrflow.scoring.sides import EncodedSide, Sides, columns_needed, reader_of
from ctrflow.scoring.split_model import LookedUp, Split

Cells = dict[str, Sequence[Any]]
"""By the model's column: a Python value for each row."""

# For all columns together.
CACHE_BYTES = 64 << 20
# On top of that, for the keys of each side table.
PRECOMPUTED_BYTES = 256 << 20
PRECOMPUTED_BLOCK = 1 << 14
_TYPED = "typed/"


class _KeyedFeatures:
    """The features that one column decides, with its side tables."""

    def __init__(
        self, given: list[str], reader: Reader, encoder: Encoder, features: set[str], typed: list[str]
    ) -> None:
        """`given` is the column, then any of its side tables' that rows give too. The cells of `typed` are kept."""
        self._given = given
        self._reader = reader
        self._encoder = encoder.only(features)
        self._slots, self._value_columns = encoder.columns_of(features)
        self._typed = typed
        self._split: Split | None = None

    def start(self, room: int, split: Split | None) -> None:
        """With `split`, the lookup is kept too. A side table's keys are encoded now, so that no request waits later."""
        self._split = split
        self.cache = ColumnCache(room)
        if not self._reader.joins or len(self._given) > 1:
            return
        join = self._reader.joins[0]
        keys = join.rows[join.key]
        each = entry_bytes(self._computed(keys.head(1))) + int(keys.estimated_size()) // len(keys) + 1
        keys = keys.head(PRECOMPUTED_BYTES // each)
        self.cache = ColumnCache(room + len(keys) * each)
        for start in range(0, len(keys), PRECOMPUTED_BLOCK):
            block = keys.slice(start, PRECOMPUTED_BLOCK)
            self.cache.put(block.to_list(), self._computed(block))

    def _computed(self, keys: pl.Series) -> Arrays:
        raw = RawBlock(keys.to_frame().to_arrow(), range(len(keys)))
        rows = self._reader.convert(raw, {keys.name: keys.name}, "").rows
        return self.arrays(rows, *self._encoder.encode(rows))

    def arrays(self, rows: pl.DataFrame, ids: Array, values: Array) -> Arrays:
        """What is kept of these typed rows and their encoding."""
        arrays = {"ids": ids[:, self._slots], "values": values[:, self._value_columns]}
        arrays |= {_TYPED + name: np.fromiter(rows[name].to_list(), object) for name in self._typed}
        return arrays | self._split.look_up_items(ids, values) if self._split else arrays

    def keys(self, cells: Cells) -> Sequence[Hashable]:
        keys = [cell_keys(cells[name], self._reader.schema.format.decimal_mark) for name in self._given]
        return keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))

    def fill(self, cells: Cells, ids: Array, values: Array, typed: dict[str, Any]) -> bool:
        """False if a cell is new."""
        found = self.cache.get(self.keys(cells), ["ids", "values", *(_TYPED + name for name in self._typed)])
        if found is None:
            return False
        ids[:, self._slots] = found["ids"]
        values[:, self._value_columns] = found["values"]
        typed |= {name: found[_TYPED + name].tolist() for name in self._typed}
        return True


class ItemCache:
    """Any thread may use it."""

    def __init__(self, sides: Sides, encoder: Encoder, split: Split | None, given: Sequence[str]) -> None:
        """`given` are the columns that the rows bring."""
        items = sides.items
        self._layout = encoder.layout
        self._schema = items.reader.schema
        joined = {name for join in items.reader.joins for name in join.names}
        own = [name for name in given if name not in joined]
        self._numbers = [name for name in own if name in self._schema.names("number")]
        missing_words = pl.Series(self._schema.format.missing, dtype=pl.String)
        self._missing_numbers = set(missing_words.cast(pl.Float64, strict=False).drop_nulls())

        readers = {name: reader_of(items.reader, {name}) for name in own if name not in self._numbers}
        needed = columns_needed(encoder)
        decided = {
            name: {feature for feature in items.features if needed[feature] <= set(reader.schema.names())}
            for name, reader in readers.items()
        }
        uncached = items.features.difference(*decided.values())
        self._uncached = encoder.only(uncached) if uncached else None
        read_later = {column for each in encoder.all_features if each.name in uncached for column in each.raw_columns}
        read_later.update(items.pair_columns)

        one_column_decides_all = len(own) == len(readers) == 1 and not sides.pair_encoder
        self._split = split if one_column_decides_all else None
        self._columns = []
        for name, reader in readers.items():
            overrides = [column for column in given if column in reader.schema.names() and column != name]
            typed = [column for column in reader.schema.names() if column in read_later]
            self._columns.append(_KeyedFeatures([name, *overrides], reader, encoder, decided[name], typed))
            self._columns[-1].start(CACHE_BYTES // len(readers), self._split)

    def looked_up(self, cells: Cells) -> LookedUp | None:
        """The items' vectors and sums, if one column decides them all and none of its cells is new."""
        if self._split is None:
            return None
        (column,) = self._columns
        return column.cache.get(column.keys(cells), self._split.item_tensors)

    def encoded(self, cells: Cells, count: int) -> EncodedSide | None:
        """None if a cell is new, or a number is not given as one."""
        typed: dict[str, Any] = {name: self._as_numbers(cells[name]) for name in self._numbers}
        if any(numbers is None for numbers in typed.values()):
            return None
        ids = np.zeros((count, self._layout.slots), np.int32)
        values = np.zeros((count, self._layout.value_columns), np.float32)
        if not all(column.fill(cells, ids, values, typed) for column in self._columns):
            return None
        rows = typed_frame(self._schema, typed)
        if self._uncached:
            ids, values = self._uncached.encode(rows, onto=(ids, values))
        return EncodedSide(ids, values, rows)

    def _as_numbers(self, cells: Sequence[Any]) -> Array | None:
        if not set(map(type, cells)) <= {float, int, NoneType} or not self._missing_numbers.isdisjoint(cells):
            return None
        try:
            return np.array(cells, np.float64)
        except OverflowError:
            return None

    def put(self, cells: Cells, rows: pl.DataFrame, items: EncodedSide) -> None:
        """`rows` are the typed cells, and `items` their encoding."""
        for column in self._columns:
            column.cache.put(column.keys(cells), column.arrays(rows, items.ids, items.values))
