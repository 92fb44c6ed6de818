"""The known values of each column of ids, and the search for a value's place among them."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ctrflow.data.lookup import Lookup, hashes
from ctrflow.layout import RESERVED, Array


def murmur32(text: pl.Series) -> pl.Series:
    """MurmurHash3, which onnxruntime has too. Unlike Polars' own hash, it is the same in every release."""
    import polars_hash  # Most models hash nothing.

    return text.to_frame("text").select(polars_hash.col("text").nchash.murmur32(seed=0)).to_series()


class Vocabularies:
    def __init__(self, tables: Sequence[str], values: Callable[[str], pl.Series]) -> None:
        """`values` gives a table's values, commonest first. Only their hashes are held here."""
        self.tables = list(tables)
        self.values = values
        self._lookup = Lookup(values(table) for table in tables)

    def numbers_of(self, tables: Sequence[str]) -> Array:
        return np.array([self.tables.index(table) for table in tables], int)

    def places(self, text: pl.Series, tables: Array, rows: int) -> Array:
        """`text` has `rows` values for each of the `tables`, end to end -> (tables, rows)"""
        places = self._lookup.find(hashes(text).reshape(len(tables), rows), tables)
        places += RESERVED  # "Not there" is -1, which becomes UNKNOWN.
        if text.has_nulls():
            places *= text.is_not_null().to_numpy().reshape(places.shape)  # MISSING is 0.
        return places
