"""Numbers to buckets."""

from functools import cached_property

import numpy as np
import polars as pl

from ctrflow.layout import MISSING, RESERVED, Array

# From this many numbers on, a table pays for itself.
_TABLE_NUMBERS = 4096
_UNSURE = -1
# A week such as 201446 differs from the next only past its 16th bit.
_EXACT_UP_TO = 1 << 20


def as_float32(numbers: Array) -> Array:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


def rounded(numbers: pl.Series) -> pl.Series:
    """To 16 significant bits, downwards, which bounds the distinct values. Whole numbers up to a million stay exact."""
    finite = np.nan_to_num(as_float32(numbers.drop_nulls().to_numpy()))
    finite += np.float32(0)  # Makes 0.0 of -0.0.
    bits = finite.view(np.uint32)
    away_from_zero = np.where((finite < 0) & (finite > -3e38), np.uint32(0xFF), np.uint32(0))
    coarse = ((bits + away_from_zero) & np.uint32(0xFFFFFF00)).view(np.float32)
    is_exact = (finite == np.floor(finite)) & (np.abs(finite) <= _EXACT_UP_TO)
    return pl.Series(np.where(is_exact, finite, coarse))


def equal_count_edges(totals: pl.DataFrame, buckets: int) -> list[float]:
    """Buckets of about equal counts, in which a very common value has one to itself."""
    totals = totals.sort("value")
    values = totals["value"].to_numpy()
    if len(values) > buckets:
        counts = totals["count"].to_numpy().astype(float)
        # No value may fill more than one bucket. Capping one lowers the total, and so the cap.
        for _ in range(20):
            counts = np.minimum(counts, counts.sum() / buckets)
        rank = (np.cumsum(counts) - counts / 2) / counts.sum()
        bucket = (rank * buckets).astype(int)
        values = values[np.diff(bucket, prepend=-1) > 0]
    return [float(value) for value in values[1:]]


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
        low = self._search(first.view(np.float32))
        high = self._search((first | 0xFFFF).view(np.float32))
        return np.where(low == high, low, np.int16(_UNSURE))

    def places(self, numbers: Array) -> Array:
        """float32 -> each number's row within its field"""
        if len(numbers) < _TABLE_NUMBERS:
            return self._search(numbers)
        places = self._by_leading_bits.take(numbers.view(np.uint32) >> 16)
        unsure = np.flatnonzero(places == _UNSURE)
        places[unsure] = self._search(numbers.take(unsure))
        return places
