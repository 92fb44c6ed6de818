"""Labels, however they are spelt, as 0 and 1."""

import polars as pl
import pyarrow as pa

from ctrflow.data.ids import to_ids
from ctrflow.data.numbers import to_numbers
from ctrflow.data.problems import Problems
from ctrflow.data.schema import Column

_CLICKS = dict.fromkeys(("1", "+1", "true", "yes", "t", "y"), 1)
_NON_CLICKS = dict.fromkeys(("0", "-1", "false", "no", "f", "n"), 0)
_NO_LABEL = "is not 0/1, -1/1, true/false or yes/no. Name the clicks with data.positive or data.threshold"
_THREE_LABELS = "is a third label, beside 0 and 1. If both -1 and 0 are non-clicks, set data.positive: 1"


def _plain(word: str) -> str:
    return word.casefold().rstrip(".")


def to_labels(cells: pa.Array, problems: Problems, column: Column, decimal_mark: str | None) -> pl.Series:
    if column.threshold is not None:
        return (to_numbers(cells, problems, decimal_mark).fill_nan(None) >= column.threshold).cast(pl.Int8)
    text = to_ids(cells, problems, decimal_mark)
    coded = text.to_arrow().dictionary_encode()
    words = [_plain(word) for word in coded.dictionary.to_pylist()]
    meanings: list[int | None]
    if column.positive:
        positive = set(map(_plain, column.positive))
        meanings = [int(word in positive) for word in words]
    else:
        meanings = [_CLICKS.get(word, _NON_CLICKS.get(word)) for word in words]
    labels = pl.Series(pa.array(meanings, pa.int8()).take(coded.indices))
    if not column.positive and {"-1", "0"} <= set(words):
        problems.flag(text == "-1", cells, _THREE_LABELS)
    if labels.has_nulls():
        problems.flag(labels.is_null() & text.is_not_null(), cells, _NO_LABEL)
    return labels
