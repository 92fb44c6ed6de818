"""The words that tools write for a missing value."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import text_bytes


def without_words(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """Text cells, with null in place of those words."""
    content = text_bytes(cells).to_pybytes()
    # Most columns hold none of the words, and a search for one byte shows that far sooner than any other.
    present = [word for word in words if all(byte in content for byte in word.encode()) and word.encode() in content]
    if not present:
        return cells
    # By way of Polars, since pyarrow's own conversions first import pandas.
    is_missing = pc.is_in(pc.ascii_trim_whitespace(cells), pl.Series(present).to_arrow().cast(cells.type))
    return pc.if_else(is_missing, pa.nulls(1, cells.type)[0], cells)
