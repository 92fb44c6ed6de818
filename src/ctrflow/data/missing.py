"""The words that tools write for a missing value."""

from collections.abc import Sequence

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
    is_missing = pc.is_in(pc.ascii_trim_whitespace(cells), pa.array(present, cells.type))
    return pc.if_else(is_missing, pa.scalar(None, cells.type), cells)
