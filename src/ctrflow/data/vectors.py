"""Cells that hold a vector: a list of floats of one length. Typed, it is a list of float32, or null if missing."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import is_list, is_text, standard, text_bytes
from ctrflow.data.numbers import to_numbers
from ctrflow.data.problems import Problems
from ctrflow.layout import Array

# As JSON, Python, NumPy and PostgreSQL print a vector, or with | or ; between the numbers.
_PUNCTUATION = b"[](){}\"',;|"
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))


def to_vectors(cells: pa.Array, problems: Problems, length: int | None) -> pl.Series:
    """With no `length`, any is taken. An empty list is a missing vector, and so is one of nothing but NaN."""
    if is_list(cells) and pa.types.is_nested(cells.type.value_type):
        problems.flag(pl.Series(cells.is_valid()), cells, "is no flat list of numbers")
        cells = pa.nulls(len(cells), pa.string())
    lists = cells if is_list(cells) else _split(cells)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    item_problems = Problems()
    items = to_numbers(standard(lists.flatten()), item_problems).cast(pl.Float32).to_numpy()

    # What is no number is NaN by now, but it does not make a vector missing.
    is_absent = np.isnan(items)
    is_absent[list(item_problems.by_row)] = False
    is_filled = _count_in_each(is_absent, lengths) < lengths
    is_broken = is_filled & (_count_in_each(~np.isfinite(items), lengths) > 0)
    problems.flag(pl.Series(is_broken), cells, "holds something that is no finite number")
    is_sound = is_filled & ~is_broken
    if length is not None:
        for wrong in np.unique(lengths[is_sound & (lengths != length)]):
            reason = f"has a length of {wrong}, and this column's vectors have {length} numbers"
            problems.flag(pl.Series(is_sound & (lengths == wrong)), cells, reason)
        is_sound &= lengths == length

    if not is_sound.all():
        items = items[is_sound.repeat(lengths)]
    offsets = np.append(0, np.cumsum(lengths * is_sound))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items, mask=pa.array(~is_sound)))


def _count_in_each(chosen: Array, lengths: Array) -> Array:
    """How many of each list's items are chosen. Few are, as a rule."""
    lists = np.searchsorted(np.cumsum(lengths), np.flatnonzero(chosen), side="right")
    return np.bincount(lists, minlength=len(lengths))


def _split(cells: pa.Array) -> pa.Array:
    text = cells if is_text(cells) else pl.Series(cells).cast(pl.String).to_arrow()
    content = text_bytes(text).to_pybytes()
    if b"," in content and (b"|" in content or b";" in content):
        # Where something else divides the numbers, a comma is a decimal mark.
        has_other_separator = pc.match_substring_regex(text, "[|;]")
        text = pc.if_else(has_other_separator, pc.replace_substring(text, ",", "."), text)
        content = text_bytes(text).to_pybytes()
    # One byte for another leaves each cell where it is, and is far quicker than a regular expression.
    buffers = [*text.buffers()[:2], pa.py_buffer(content.translate(_TO_SPACES))]
    spaced = pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))


def is_vectors(column: pl.Series) -> bool:
    return column.dtype == pl.List(pl.Float32)


def filled_vectors(column: pl.Series, length: int) -> Array:
    """(vectors that are not missing, length)"""
    filled = column.drop_nulls()
    if filled.is_empty():
        return np.empty((0, length), np.float32)
    return np.asarray(filled.to_arrow().flatten()).reshape(len(filled), length)


def usual_length(column: pl.Series) -> int | None:
    """Of vectors of any lengths. None if all are missing."""
    lengths = column.drop_nulls().list.len().to_numpy()
    return int(np.bincount(lengths).argmax()) if len(lengths) else None
