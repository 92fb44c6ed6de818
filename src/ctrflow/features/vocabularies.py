"""The known values of each column of ids, and the search for a value's place among them."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ctrflow.data.hashing import murmur32
from ctrflow.data.lookup import Lookup, OneByOneLookup, hashes
from ctrflow.layout import RESERVED, Array


def _widened(murmurs: Array) -> Array:
    """They are hashes already, and need only the width of a lookup's keys."""
    return np.asarray(murmurs.astype(np.uint64) << np.uint64(32) | np.uint64(1))


class Vocabularies:
    def __init__(self, tables: Sequence[str], values: Callable[[str], pl.Series]) -> None:
        """`values` gives a table's values, commonest first. Only their hashes are held here."""
        self.tables = list(tables)
        self.values = values
        self._lookup = Lookup(values(table) for table in tables)
        self._by_murmur: dict[str, Lookup] = {}
        self._one_by_one: dict[str, OneByOneLookup] = {}

    def numbers_of(self, tables: Sequence[str]) -> Array:
        return np.array([self.tables.index(table) for table in tables], int)

    def places(self, text: pl.Series, tables: Array, rows: int) -> Array:
        """`text` has `rows` values for each of the `tables`, end to end -> (tables, rows)"""
        places = self._lookup.find(hashes(text).reshape(len(tables), rows), tables)
        places += RESERVED  # "Not there" is -1, which becomes UNKNOWN.
        if text.has_nulls():
            places *= text.is_not_null().to_numpy().reshape(places.shape)  # MISSING is 0.
        return places

    def place_of(self, value: str, table: str) -> int:
        """As `places`, for one value."""
        if table not in self._one_by_one:
            self._one_by_one[table] = OneByOneLookup(self.values(table))
        return self._one_by_one[table].place(value) + RESERVED

    def places_of_hashes(self, murmurs: Array, table: str) -> Array:
        """As `places`, for values that are known only by their MurmurHash3."""
        if table not in self._by_murmur:
            self._by_murmur[table] = Lookup([_widened(murmur32(self.values(table)).to_numpy())])
        places = self._by_murmur[table].find(_widened(murmurs)[None], np.zeros(1, int))
        return places.ravel() + RESERVED
