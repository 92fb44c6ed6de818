"""Raw cells to typed columns. A cell that does not fit gives a problem for its row, never a guess."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.schema import MAX_CELL_BYTES, MAX_LIST_LENGTH, Column
from ctrflow.data.times import to_epoch_seconds
from ctrflow.layout import Array

DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(), "extra": pl.String(), "list": pl.List(pl.String), "number": pl.Float64(),
    "weight": pl.Float64(), "time": pl.Int64(), "label": pl.Int8(),
}  # fmt: skip
# Up to this many rows the cost is in the number of calls, so like columns are converted as one.
FEW_ROWS = 3000
_NO_NUMBER = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"]
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_LABELS = dict.fromkeys(("1", "+1", "true", "yes", "t", "y"), 1) | dict.fromkeys(
    ("0", "-1", "false", "no", "f", "n"), 0
)
_INEXACT = "is a float too large to be an exact id. Write the column as integers or text"
_AMBIGUOUS = (
    "may have a decimal point or a thousands mark. Set data.decimal_comma to false for a point or true for thousands "
    "(--decimal-point or --decimal-comma when scoring)"
)
_POINT_OR_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
_COMMA_NUMBER = r"^[-+]?(?:[1-9]\d{0,2}(?:[.\s]\d{3})+|\d*)(?:,\d+)?(?:[eE][-+]?\d+)?$"


def _is_string(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def _is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _standard(cells: pa.Array) -> pa.Array:
    """Arrow has many ways to hold text. This leaves two, each with only its own bytes in its buffer."""
    if pa.types.is_dictionary(cells.type):
        cells = _standard(cells.dictionary).take(cells.indices)
    if cells.type in (pa.null(), pa.binary(), pa.large_binary(), pa.string_view(), pa.binary_view()):
        cells = cells.cast(pa.large_string())
    if _is_string(cells) and cells.get_total_buffer_size() > 2 * cells.nbytes:
        cells = pa.concat_arrays([cells])
    return cells


@dataclass
class Converter:
    """Converts the columns of one block, and gathers the first problem of each row."""

    decimal_mark: str | None = "."
    """None: each column must show it."""
    problems: dict[int, str] = field(default_factory=dict)
    _name: str = ""

    def convert_all(self, columns: Sequence[tuple[pa.Array, Column]]) -> dict[str, pl.Series]:
        alike: dict[tuple[str, pa.DataType], list[tuple[pa.Array, Column]]] = {}
        for cells, column in columns:
            stacks = column.type == "text" or (column.type == "number" and self.decimal_mark is not None)
            if stacks and len(cells) <= FEW_ROWS and not column.required and not pa.types.is_dictionary(cells.type):
                alike.setdefault((column.type, cells.type), []).append((cells, column))
        typed = {name: values for group in alike.values() for name, values in self._as_one(group).items()}
        return {c.name: typed[c.name] if c.name in typed else self.convert(cells, c) for cells, c in columns}

    def _as_one(self, group: list[tuple[pa.Array, Column]]) -> dict[str, pl.Series]:
        """Nothing if a cell has a problem, since only a column by itself can name it."""
        trial, (first, column) = Converter(self.decimal_mark), group[0]
        stacked, rows = trial.convert(pa.concat_arrays([cells for cells, _ in group]), column), len(first)
        parts = {c.name: stacked.slice(i * rows, rows).alias(c.name) for i, (_, c) in enumerate(group)}
        return {} if trial.problems else parts

    def convert(self, cells: pa.Array, column: Column) -> pl.Series:
        self._name = column.name
        cells = _standard(cells)
        if column.type == "extra":
            return self._extra(cells).alias(column.name)
        if pa.types.is_nested(cells.type) and not (column.type == "list" and _is_list(cells)):
            cure = "Give it kind multi or ignore"
            self.problems.update(dict.fromkeys(range(len(cells)), f"column '{column.name}' holds {cells.type}. {cure}"))
            cells = pa.nulls(len(cells), pa.string())
        if _is_string(cells) and cells.buffers()[2].size > MAX_CELL_BYTES:
            too_long = pl.Series(pc.binary_length(cells)) > MAX_CELL_BYTES
            self._flag(too_long, cells, f"is longer than the limit of {MAX_CELL_BYTES:,} bytes")
        typed = getattr(self, f"_{column.type}")(cells, column)
        if column.required and typed.has_nulls():
            self._flag(typed.is_null(), cells, f"is no {column.type}, and every row needs one")
        return typed.alias(column.name)  # type: ignore[no-any-return]

    def _flag(self, bad: pl.Series, cells: pa.Array, reason: str) -> None:
        if bad.any():
            rows = bad.fill_null(False).arg_true().to_numpy()
            for row, value in zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True):
                shown = "an empty cell" if value is None else repr(str(value)[:60])
                self.problems.setdefault(row, f"column '{self._name}': {shown} {reason}")

    def _extra(self, cells: pa.Array) -> pl.Series:
        if pa.types.is_nested(cells.type):
            return pl.Series(pa.nulls(len(cells), pa.string()))
        return Converter(self.decimal_mark).text(cells)

    def _text(self, cells: pa.Array, column: Column) -> pl.Series:
        return self.text(cells)

    def text(self, cells: pa.Array) -> pl.Series:
        """One spelling for each id: 123, 123.0 and "123" are the same, and "00123" is another."""
        if pa.types.is_floating(cells.type):
            floats = pl.Series(cells).fill_nan(None)
            exact = floats.abs() < (2**53 if cells.type == pa.float64() else 2**24)
            self._flag(~exact, cells, _INEXACT)
            whole = exact & (floats == floats.floor())
            return (
                floats.cast(pl.Int64, strict=False)
                .cast(pl.String)
                .zip_with(whole.fill_null(False), floats.cast(pl.String))
            )
        if pa.types.is_integer(cells.type):
            return pl.Series(cells).cast(pl.String)
        if not _is_string(cells):
            cells = pl.Series(cells).cast(pl.String).to_arrow()
        # Each clean-up runs only if the column's bytes show a need, since most columns have none.
        content, text = cells.buffers()[2].to_pybytes(), pl.Series(cells)
        if not content.isascii():
            text = text.str.normalize("NFC").str.strip_chars()
        elif b" " in content or b"\t" in content or b"\n" in content or b"\r" in content:
            text = text.str.strip_chars()
        elif pc.min(pc.binary_length(cells)).as_py() != 0:
            return self._respell(text, content, cells)
        return self._respell(text.replace("", None), content, cells)

    def _respell(self, text: pl.Series, content: bytes, cells: pa.Array) -> pl.Series:
        if self.decimal_mark != "." and b"," in content:
            text, content = text.str.replace(r"^(-?\d+),(\d+(?:[eE]\+\d+)?)$", "$1.$2"), content + b".0"
        if b"+" in content or (b"." in content and b".0" in content):
            self._flag(text.str.contains(r"^-?(?:\d(?:\.\d+)?[eE]\+\d+|\d{17,}\.0+|9\d{15}\.0+)$"), cells, _INEXACT)
            text = text.str.replace(r"^(-?\d+)\.0+$", "$1")
        if (b"T" in content or b"F" in content) and any(word.encode() in content for word in _BOOLEANS):
            text = text.replace(_BOOLEANS)
        return text

    def _number(self, cells: pa.Array, column: Column) -> pl.Series:
        return self.numbers(cells)

    def numbers(self, cells: pa.Array) -> pl.Series:
        """Float64, where NaN and null both mean missing."""
        if not _is_string(cells):
            if pa.types.is_temporal(cells.type):
                self._flag(pl.Series(cells).is_not_null(), cells, "is a time. Give the column kind time")
            return pl.Series(cells).cast(pl.Float64, strict=False)
        if (mark := self.decimal_mark or self._shown_mark(cells)) == ".":
            with suppress(pa.ArrowInvalid):
                return pl.Series(cells.cast(pa.float64()))
        text = pl.Series(cells).str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
        missing, cure = text.is_in(_NO_NUMBER), "Mend it, or make the column categorical"
        if mark == ",":
            plain = text.str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True)
            text = pl.select(
                pl.when(text.str.contains(_COMMA_NUMBER) | text.str.contains("inf")).then(plain)
            ).to_series()
            cure = "The column has decimal commas, so write it like 1234,5"
        elif text.str.contains(r"\d,\d").any():
            cure = "Write numbers like 1234.5, or set data.decimal_comma: true (--decimal-comma when scoring)"
        numbers = text.cast(pl.Float64, strict=False)
        self._flag(numbers.is_null() & ~missing, cells, f"is not a number. {cure}")
        return numbers

    def _shown_mark(self, cells: pa.Array) -> str:
        content = cells.buffers()[2].to_pybytes()
        if b"." not in content and b"," not in content:
            return "."
        text = pl.Series(cells)
        if text.str.contains(r",|\.\d{3}\.").any():
            return ","
        if (either := text.str.contains(_POINT_OR_THOUSANDS)).equals(text.str.contains(".", literal=True)):
            self._flag(either, cells, _AMBIGUOUS)
        return "."

    def _weight(self, cells: pa.Array, column: Column) -> pl.Series:
        weights = self.numbers(cells).fill_nan(None)
        self._flag(~weights.is_between(0, 1e12), cells, "is not a weight from 0 to 1e12")
        return weights

    def _label(self, cells: pa.Array, column: Column) -> pl.Series:
        if column.threshold is not None:
            return (self.numbers(cells).fill_nan(None) >= column.threshold).cast(pl.Int8)
        text = self.text(cells)
        coded = text.to_arrow().dictionary_encode()
        words = [value.casefold().rstrip(".") for value in coded.dictionary.to_pylist()]
        named = [positive.casefold().rstrip(".") for positive in column.positive or ()]
        meanings = [int(word in named) if named else _LABELS.get(word) for word in words]
        labels = pl.Series(pa.array(meanings, pa.int8()).take(coded.indices))
        cure = "Name the clicks with data.positive or data.threshold"
        if labels.has_nulls():
            self._flag(labels.is_null() & text.is_not_null(), cells, f"is not 0/1, -1/1, true/false or yes/no. {cure}")
        return labels

    def _time(self, cells: pa.Array, column: Column) -> pl.Series:
        given = pl.Series(cells)
        if not given.dtype.is_temporal():
            given = given.cast(pl.String).str.strip_chars().replace(["", "NaN", "NaT"], None)
        seconds = to_epoch_seconds(given, column.format)
        cure = "Give its format, such as %d/%m/%Y %H:%M or YYMMDDHH, in data.time_format or the feature's format"
        reason = f"is not a time like {column.format}" if column.format else f"is not an unambiguous time. {cure}"
        self._flag(seconds.is_null() & given.is_not_null(), cells, reason)
        return seconds

    def _list(self, cells: pa.Array, column: Column) -> pl.Series:
        lists = cells if _is_list(cells) else _split(pl.Series(cells).cast(pl.String), column.separator).to_arrow()
        owners = pc.list_parent_indices(lists).to_numpy()
        inner = Converter(_name=column.name)
        items = inner.text(_standard(lists.flatten()))
        if column.weighted:
            bad = pl.Series(~(np.abs(split_weighted(items)[1]) <= 1e9)) & items.is_not_null()
            inner._flag(bad, lists.flatten(), "is not id:number, with a number of at most 1e9")
        for item, problem in inner.problems.items():
            self.problems.setdefault(int(owners[item]), problem)
        offsets = np.searchsorted(owners[items.is_not_null().to_numpy()], np.arange(len(cells) + 1))
        too_long = pl.Series(np.diff(offsets) > MAX_LIST_LENGTH)
        self._flag(too_long, cells, f"has more values than the limit of {MAX_LIST_LENGTH:,}")
        return pl.Series(pa.LargeListArray.from_arrays(offsets, items.drop_nulls().to_arrow()))


def split_weighted(items: pl.Series) -> tuple[pl.Series, Array]:
    """id:x -> the ids, and each x: NaN where the item has another form."""
    parts = pc.split_pattern(pc.fill_null(items.to_arrow(), ""), ":", max_splits=1, reverse=True)
    bounds = parts.offsets.to_numpy()
    ids, x = parts.values.take(bounds[:-1]), pl.Series(parts.values.take(bounds[1:] - 1))
    is_pair = (np.diff(bounds) == 2) & (pc.binary_length(ids).to_numpy() > 0)
    return pl.Series(ids), np.where(is_pair, x.cast(pl.Float32, strict=False).to_numpy(), np.float32("nan"))


def _split(text: pl.Series, separator: str) -> pl.Series:
    """Cells like a|b, or lists as JSON and Python print them."""
    text = text.str.strip_chars()
    lists = text.str.split(separator)
    bracketed = (text.str.starts_with("[") & text.str.ends_with("]")).fill_null(False)
    if bracketed.any():
        items = text.str.extract_all(r""""(?:[^"\\]|\\.)*"|'[^']*'|[^\[\],\s]+""")
        item = pl.element()
        unquoted = item.filter(~item.is_in(["null", "None"])).str.replace(r"""^["'](.*)["']$""", "$1")
        lists = items.list.eval(unquoted.str.replace_all(r'\\(["\\])', "$1")).zip_with(bracketed, lists)
    return lists
