"""Cells that hold several ids."""

import json
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import from_numpy, is_list, standard, to_numpy
from ctrflow.data.ids import to_ids
from ctrflow.data.problems import Problems
from ctrflow.data.schema import MAX_LIST_LENGTH, Column
from ctrflow.layout import Array

# Braces hold a list, unless they hold a JSON object.
PRINTED_LIST = r"""(?s)^(?:\[.*\]|\{(?:[^":]|"(?:[^"\\]|\\.)*")*\})$"""
_NUMPY_ITEM = r"""\bnp\.\w+\(('[^']*'|[^)]*)\)"""
_PRINTED_ITEM = r""""(?:[^"\\]|\\.)*"|'[^']*'|[^\[\],\s]+"""


def to_lists(cells: pa.Array, problems: Problems, column: Column) -> pl.Series:
    lists = cells if is_list(cells) else _split(pl.Series(cells).cast(pl.String), column.separator).to_arrow()
    row_of_item = to_numpy(pc.list_parent_indices(lists))

    item_problems = Problems(column.name)
    items = to_ids(standard(lists.flatten()), item_problems)
    if column.weighted:
        _, weights = split_weighted(items)
        is_bad = pl.Series(~(np.abs(weights) <= 1e9)) & items.is_not_null()
        item_problems.flag(is_bad, lists.flatten(), "is not id:number, with a number of at most 1e9")
    for item, problem in item_problems.by_row.items():
        problems.by_row.setdefault(int(row_of_item[item]), problem)

    if items.has_nulls():
        row_of_item = row_of_item[items.is_not_null().to_numpy()]
    lengths = np.bincount(row_of_item, minlength=len(cells))
    problems.flag(pl.Series(lengths > MAX_LIST_LENGTH), cells, f"has more values than the limit of {MAX_LIST_LENGTH:,}")
    offsets = np.append(0, lengths.cumsum())
    values = items.drop_nulls().to_arrow(compat_level=pl.CompatLevel.newest())  # As Polars holds it, with no copy.
    return pl.Series(pa.LargeListArray.from_arrays(from_numpy(offsets), values))


def split_weighted(items: pl.Series) -> tuple[pl.Series, Array]:
    """id:x -> the ids, and each x: NaN where the item has another form."""
    # In a click log's libsvm file, nearly every field is one-hot.
    if items.str.ends_with(":1").all():
        ids = items.str.strip_suffix(":1")
        return ids, np.where(ids.str.len_bytes().to_numpy() > 0, np.float32(1), np.float32("nan"))
    parts = pc.split_pattern(pc.fill_null(items.to_arrow(), ""), ":", max_splits=1, reverse=True)
    bounds = parts.offsets.to_numpy()
    ids = parts.values.take(bounds[:-1])
    weights = pl.Series(parts.values.take(bounds[1:] - 1)).cast(pl.Float32, strict=False).to_numpy()
    is_pair = (np.diff(bounds) == 2) & (pc.binary_length(ids).to_numpy() > 0)
    return pl.Series(ids), np.where(is_pair, weights, np.float32("nan"))


def _split(text: pl.Series, separator: str) -> pl.Series:
    """Cells like a|b, or lists as JSON, Python, NumPy and Postgres print them."""
    text = text.str.strip_chars()
    lists = text.str.split(separator)
    is_printed = text.str.contains(PRINTED_LIST).fill_null(False)
    if not is_printed.any():
        return lists
    item = pl.element().filter(~pl.element().is_in(["null", "NULL", "None"]))
    if text.str.contains("\\", literal=True).any():
        item = item.map_elements(_unquote, pl.String)
    else:
        item = item.str.replace(r"""(?s)^["'](.*)["']$""", "$1")
    inside = text.str.slice(1, None).str.head(-1).str.replace_all(_NUMPY_ITEM, "$1")
    return inside.str.extract_all(_PRINTED_ITEM).list.eval(item).zip_with(is_printed, lists)


def _unquote(item: str) -> str:
    if len(item) < 2 or item[0] not in "\"'" or item[-1] not in "\"'":
        return item
    with suppress(ValueError):
        return str(json.loads(f'"{item[1:-1]}"')).encode().decode()  # Half a surrogate pair is no text.
    return item[1:-1]
