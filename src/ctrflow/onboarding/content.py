"""Tell free text and vectors from the ids and lists of ids that they may look like."""

import numpy as np
import polars as pl

from ctrflow.data.names import has_id_name, has_text_name
from ctrflow.data.vectors import filled_vectors, usual_length
from ctrflow.data.words import UNSPACED

JUDGED_CELLS = 2000
# Fewer different values than this are keywords, however long.
LEAST_TEXTS = 20
# In an average text. Names of cities, people and products have fewer.
LEAST_WORDS = 4.0
LEAST_WORDS_IF_NAMED_SO = 1.5
SAME_LENGTH_SHARE = 0.9


def is_free_text(name: str, cells: pl.Series) -> bool:
    texts = cells.unique(maintain_order=True).head(JUDGED_CELLS).str.head(1000)
    if has_id_name(name) or len(texts) < LEAST_TEXTS:
        return False
    # A word starts after a space, so a URL or a hash is at most one. With no spaces, two characters make about one.
    spaced = texts.str.count_matches(rf"(?:^|\s)[\"'“«¿(]?[\p{{L}}--[{UNSPACED}]]")
    words = spaced.to_numpy() + texts.str.count_matches(f"[{UNSPACED}]").to_numpy() / 2
    return bool(words.mean() >= (LEAST_WORDS_IF_NAMED_SO if has_text_name(name) else LEAST_WORDS))


def has_fractions(lists: pl.Series) -> bool:
    """Of a column that was read as vectors of any length. Ids are whole numbers, even when stored as floats."""
    numbers = lists.explode().drop_nulls().to_numpy()
    return bool((numbers != np.floor(numbers)).any())


def vector_length(lists: pl.Series) -> int | None:
    """Their length, if the same column's lists are vectors."""
    length = usual_length(lists)
    if length is None or length < 2:
        return None
    vectors = filled_vectors(lists.filter(lists.list.len() == length), length)
    if len(vectors) < SAME_LENGTH_SHARE * lists.count():
        return None
    # In most entries, since 1.234,5 is one number.
    is_fractional = (vectors != np.floor(vectors)).any(axis=0).mean() > 0.5
    # Whole numbers are ids, unless they are all 0 or 1, or are signed bytes. A -1 may only pad a list of ids.
    are_bytes = vectors.min() < -1 and np.abs(vectors).max() <= 128
    is_quantised = are_bytes or np.isin(vectors, (0, 1)).all()
    return length if is_fractional or (length > 2 and (is_quantised or has_fractions(lists))) else None
