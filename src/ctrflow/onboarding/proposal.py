"""Propose what each column is, from a sample of the user's rows."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.config.sections.features import MAX_VECTOR_LENGTH
from ctrflow.data.lists import PRINTED_LIST
from ctrflow.data.names import has_id_name, has_position_name, has_time_name, plain_name
from ctrflow.onboarding.content import JUDGED_CELLS, has_fractions, is_free_text, vector_length
from ctrflow.onboarding.integers import Integers
from ctrflow.onboarding.sample import Sample

_COMPACT_FORMATS = {8: ("YYYYMMDD", "YYMMDDHH"), 10: ("YYYYMMDDHH",), 12: ("YYYYMMDDHHmm",), 14: ("YYYYMMDDHHmmss",)}
_CLOCKS = ("", " %H:%M:%S", " %H:%M")
_YEAR_2049 = 2.5e9
_FIRST_ROWS = 200
_FEW_VALUES = 100
_LAST_POSITION = 255
_TWO_NUMBERS = r"""\d\.?["']?[\s,;|]+["']?[-+.\d]"""
_BRACED_GUID = r"^\{[-[:xdigit:]]{36}\}$"
# Other separators of lists, each with what it may stand between. The commoner it is in prose, the less that is.
_LIST_ITEMS = {"\x02": r"[^\x02]*", "^": r"[^\^]*", ";": r"[-\w.:]+", ",": r"[-\w:]+", " ": r"\d+"}
SERVED_COLUMNS = ("impression_id", "model_probability", "model_version")


@dataclass(frozen=True)
class Proposal:
    kind: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)


def propose(sample: Sample, name: str, is_time: bool = False) -> Proposal:
    if plain_name(name) in SERVED_COLUMNS:
        return Proposal("ignore", "what `ctrflow serve --log` adds to a row; not known before scoring")
    if sample.is_sparse:
        return Proposal("multi", "index:value pairs", {"weighted": True, "pooling": "sum", "max_length": 200})
    if pa.types.is_nested(sample.cells[name].type):
        if proposal := _as_vectors(sample, name):
            return proposal
        _, misfits = sample.convert(name, "list")
        return Proposal("ignore", "nested records") if misfits else Proposal("multi", "lists")
    text = sample.text(name)
    if text.is_empty():
        return Proposal("ignore", "empty in the rows sampled")
    return (
        _as_time(sample, name, text, is_time)
        or (_as_vectors(sample, name) if _share(text[:_FIRST_ROWS], _TWO_NUMBERS) > 0.5 else None)
        or _as_text(name, text)
        or _as_several_values(text)
        or _as_numbers(sample, name, text)
        or _as_ids(text)
    )


def as_position(sample: Sample, name: str) -> Proposal | None:
    """A rank that is no place on a page, such as an item's sales rank, runs far higher or starts far from 1."""
    if not has_position_name(name) or sample.is_sparse or pa.types.is_nested(sample.cells[name].type):
        return None
    typed, misfits = sample.convert(name, "number")
    numbers = typed.fill_nan(None).drop_nulls().to_numpy()
    if misfits or len(np.unique(numbers)) < 2 or (numbers != np.floor(numbers)).any():
        return None
    if not -1 <= numbers.min() <= 1 or np.quantile(numbers, 0.95) > _LAST_POSITION:
        return None
    return Proposal("position", "where the item was shown; if that is known before ranking, make it categorical")


def _share(text: pl.Series, pattern: str) -> float:
    return float(text.str.contains(pattern).sum()) / len(text)


def _as_time(sample: Sample, name: str, text: pl.Series, is_time: bool) -> Proposal | None:
    def fits(format: str | None) -> bool:
        # A failing parse is slow, so most columns are ruled out by their first rows.
        if sample.convert(name, "time", _FIRST_ROWS, format=format)[1] > _FIRST_ROWS // 2:
            return False
        seconds, misfits = sample.convert(name, "time", format=format)
        strays = (~seconds.is_between(0, _YEAR_2049)).sum()
        return misfits + strays <= len(text) // 100

    first = text[0]
    if re.fullmatch(r"\d*\.?\d*(?:[eE][-+]?\d+)?", first):
        # Any large number could be an epoch, so the name must agree.
        if not is_time and not has_time_name(name):
            return None
        for format in _COMPACT_FORMATS.get(len(first), ()):
            if fits(format):
                return Proposal("time", f"times like {first}; check the format", {"format": format})
    elif len(first) > 40 or not re.search(r"\d{4}", first) or not re.search(r"[-/. ]|^\d{8}T\d{6}", first):
        return None
    if fits(None):
        return Proposal("time", f"times like {first}; gives the hour and the weekday")
    if "/" not in first:
        return None
    for clock in _CLOCKS:
        formats = [date + clock for date in ("%d/%m/%Y", "%m/%d/%Y") if fits(date + clock)]
        if len(formats) == 1:
            return Proposal("time", f"times like {first}", {"format": formats[0]})
        if formats:
            return Proposal("ignore", f"{first} may be day or month first; to use it, set kind time and a format")
    return None


def _as_numbers(sample: Sample, name: str, text: pl.Series) -> Proposal | None:
    typed, misfits = sample.convert(name, "number")
    numbers = typed.fill_nan(None).drop_nulls().to_numpy()
    if len(numbers) and misfits <= len(text) // 100 and not text.is_in(["true", "false"]).any():
        if (numbers != np.floor(numbers)).any():
            return Proposal("numeric", f"numbers from {numbers.min():g} to {numbers.max():g}")
        if misfits and text.n_unique() <= _FEW_VALUES:
            return _as_ids(text, "numbers and some words; ")
        if sample.is_stored_as_text(name):
            return _as_ids(text, "ids, since the file stores them as text; ")
        return _as_integers(name, text, Integers(numbers, sample.labels_where(typed.fill_nan(None).is_not_null())))
    if _share(text, r"^-?\d[\d.,\s]*[.,\s]\d+$") > 0.5 and _share(text, ","):
        return Proposal("numeric", f"numbers with commas, such as {text[0]!r}; see data.decimal_comma")
    return None


def _as_integers(name: str, text: pl.Series, integers: Integers) -> Proposal:
    numbers = integers.numbers
    distinct = text.n_unique()
    counts_up = len(numbers) >= 10 and (np.diff(numbers) == 1).mean() > 0.95
    if counts_up or (name.startswith("unnamed_") and distinct == len(text)):
        return Proposal("ignore", "row numbers")
    if reason := _why_surely_ids(name, text, integers):
        return _as_ids(text, f"ids, since {reason}; ")
    if distinct <= 4:
        return Proposal("categorical", f"only {distinct} values")
    reason = integers.why_ids()
    if reason and not integers.may_be_amounts():
        return _as_ids(text, f"ids, since {reason}; ")
    span = f"whole numbers from {numbers.min():g} to {numbers.max():g}"
    if reason or integers.may_be_rare_ids():
        reason = reason or "they fill their range evenly"
        return Proposal("numeric", f"{span}; perhaps ids, since {reason}", {"also_id": True})
    return Proposal("numeric", span)


def _why_surely_ids(name: str, text: pl.Series, integers: Integers) -> str | None:
    if has_id_name(name):
        return "its name says so"
    if _share(text, r"^0\d"):
        return "they have leading zeros"
    if np.median(np.abs(integers.values)) > 1e9:
        return "they are too large for counts"
    return None


def _as_vectors(sample: Sample, name: str) -> Proposal | None:
    is_filled = sample.cells[name].is_valid().to_numpy(zero_copy_only=False)
    # A column that is new may be empty in the first rows.
    rows = int(is_filled.cumsum().searchsorted(JUDGED_CELLS))
    lists, misfits = sample.convert(name, "vector", rows)
    if misfits > lists.count() // 100:
        return None
    if length := vector_length(lists):
        if length > MAX_VECTOR_LENGTH:
            return Proposal("ignore", f"vectors of {length:,} numbers, over the limit of {MAX_VECTOR_LENGTH:,}")
        return Proposal("vector", f"lists of {length} numbers", {"length": length})
    is_ragged = lists.drop_nulls().list.len().n_unique() > 1 and lists.list.len().gt(2).any()
    if is_ragged and has_fractions(lists) and lists.explode().n_unique() > _FEW_VALUES:
        return Proposal("ignore", "lists of floats, but of different lengths; with one length they could be a vector")
    return None


def _as_text(name: str, text: pl.Series) -> Proposal | None:
    """A few headlines hold a | or stand in brackets. In a column of lists, most cells do."""
    if not is_free_text(name, text):
        return None
    as_lists = _as_several_values(text)
    if as_lists and (as_lists.options or _share(text, rf"\||{PRINTED_LIST}") > 0.3):
        return None
    return Proposal("text", f"free text, such as {text[0][:40]!r}")


def _as_several_values(text: pl.Series) -> Proposal | None:
    if _share(text, rf"\||{PRINTED_LIST}") > 0.05 and _share(text, _BRACED_GUID) < 0.5:
        return Proposal("multi", "several values in a cell")
    for separator, item in _LIST_ITEMS.items():
        if (
            _share(text, pl.escape_regex(separator)) > 0.05
            and _share(text, rf"^{item}(?:{pl.escape_regex(separator)} ?{item})*$") > 0.99
        ):
            lists = text.str.split(separator)
            # "Paris, France" and 1,5 always have two parts, and in 1,234,056 a part may start with a zero.
            if lists.list.len().n_unique() >= 3 and _share(text, r"^\d{1,3}(?:[, ]\d{3})*[, ]0\d\d\b") < 0.01:
                return Proposal("multi", "several values in a cell", {"separator": separator})
    return None


def _as_ids(text: pl.Series, lead: str = "") -> Proposal:
    if len(text) >= 50 and text.n_unique() > 0.99 * len(text):
        return Proposal("ignore", "a different value in nearly every row, so there is nothing to learn")
    return Proposal("categorical", f"{lead}{text.n_unique():,} values in {len(text):,} rows, such as {text[0][:24]!r}")
