"""Numbers, with a decimal point or a decimal comma."""

from contextlib import suppress

import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import is_text, text_bytes
from ctrflow.data.problems import Problems

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"]
_AMBIGUOUS = (
    "may have a decimal point or a thousands mark. Set data.decimal_comma to false for a point or true for thousands "
    "(--decimal-point or --decimal-comma when scoring)"
)
_POINT_OR_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
_SHOWS_COMMA = r",|\.\d{3}\."
_COMMA_NUMBER = r"^[-+]?(?:[1-9]\d{0,2}(?:[.\s]\d{3})+|\d*)(?:,\d+)?(?:[eE][-+]?\d+)?$|inf"


def shown_decimal_mark(cells: pa.ChunkedArray) -> str | None:
    """The mark that a column of text shows, if it shows one."""
    text = pl.Series(cells)
    if text.str.contains(_SHOWS_COMMA).any():
        return ","
    if (text.str.contains(".", literal=True) & ~text.str.contains(_POINT_OR_THOUSANDS)).any():
        return "."
    return None


def to_numbers(cells: pa.Array, problems: Problems, decimal_mark: str | None = ".") -> pl.Series:
    """Float64, where NaN and null both mean missing. With no `decimal_mark`, each cell must show its own."""
    if not is_text(cells):
        if pa.types.is_temporal(cells.type):
            problems.flag(pl.Series(cells).is_not_null(), cells, "is a time. Give the column kind time")
        return pl.Series(cells).cast(pl.Float64, strict=False)
    if decimal_mark == "." or b"." not in text_bytes(cells).to_pybytes():
        with suppress(pa.ArrowInvalid):
            return pl.Series(cells.cast(pa.float64()))

    text = pl.Series(cells).str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
    cure = "Mend it, or make the column categorical"
    if decimal_mark == ",":
        with_points = _commas_to_points(text)
        cure = "The column has decimal commas, so write it like 1234,5"
    elif decimal_mark is None:
        problems.flag(text.str.contains(_POINT_OR_THOUSANDS), cells, _AMBIGUOUS)
        with_points = _commas_to_points(text).zip_with(text.str.contains(_SHOWS_COMMA).fill_null(False), text)
    else:
        with_points = text
        if text.str.contains(r"\d,\d").any():
            cure = "Write numbers like 1234.5, or set data.decimal_comma: true (--decimal-comma when scoring)"
    numbers = with_points.cast(pl.Float64, strict=False)
    problems.flag(numbers.is_null() & ~text.is_in(_MISSING), cells, f"is not a number. {cure}")
    return numbers


def _commas_to_points(text: pl.Series) -> pl.Series:
    """1.234,5 -> 1234.5, and null for text of another form."""
    plain = text.str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True)
    return pl.select(pl.when(text.str.contains(_COMMA_NUMBER)).then(plain)).to_series()
