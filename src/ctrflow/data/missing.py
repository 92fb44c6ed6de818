"""The words that tools write for a missing value."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import holds, text_bytes


@lru_cache
def _telling_bytes(words: tuple[str, ...]) -> set[int]:
    """A few bytes, of which each word has one. For the default words these are N and n."""
    words_with = Counter(byte for word in words for byte in set(word.encode()))
    return {max(word.encode(), key=words_with.__getitem__) for word in words}


def without_words(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """Text cells, with null in place of those words."""
    content = text_bytes(cells).to_pybytes()
    # Most columns hold none of the words, and a search for one byte shows that far sooner than any other.
    if not any(byte in content for byte in _telling_bytes(tuple(words))):
        return cells
    present = [word for word in words if holds(content, word.encode())]
    if not present:
        return cells
    # By way of Polars, since pyarrow's own conversions first import pandas.
    is_missing = pc.is_in(pc.ascii_trim_whitespace(cells), pl.Series(present).to_arrow().cast(cells.type))
    return pc.if_else(is_missing, pa.nulls(1, cells.type)[0], cells)
