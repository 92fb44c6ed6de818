"""One spelling for each id: 123, 123.0 and "123" are the same, and "00123" is another."""

import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import has_empty_text, is_text, text_bytes
from ctrflow.data.problems import Problems

INEXACT = "is a float too large to be an exact id. Write the column as integers or text"
_INEXACT_TEXT = r"^-?(?:\d(?:\.\d+)?[eE]\+\d+|\d{17,}\.0+|9\d{15}\.0+)$"
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_SPACES = b" \t\n\r\v\f"


def to_ids(cells: pa.Array, problems: Problems, decimal_mark: str | None = ".") -> pl.Series:
    if pa.types.is_floating(cells.type):
        return _from_floats(cells, problems)
    if pa.types.is_integer(cells.type):
        return pl.Series(cells).cast(pl.String)
    if not is_text(cells):
        cells = pl.Series(cells).cast(pl.String).to_arrow()

    # Each clean-up runs only if the column's bytes show a need, since most columns have none.
    content = text_bytes(cells).to_pybytes()
    text = pl.Series(cells)
    if not content.isascii():
        text = text.str.normalize("NFC").str.strip_chars().replace("", None)
    elif any(space in content for space in _SPACES):
        text = text.str.strip_chars().replace("", None)
    elif len(cells) and has_empty_text(cells):
        text = text.replace("", None)

    has_decimal_commas = decimal_mark != "." and b"," in content
    if has_decimal_commas:
        text = text.str.replace(r"^(-?\d+),(\d+(?:[eE]\+\d+)?)$", "$1.$2")
    # One byte is far quicker to search for than two.
    if has_decimal_commas or b"+" in content or (b"." in content and b".0" in content):
        problems.flag(text.str.contains(_INEXACT_TEXT), cells, INEXACT)
        text = text.str.replace(r"^(-?\d+)\.0+$", "$1")
    if (b"T" in content or b"F" in content) and any(word.encode() in content for word in _BOOLEANS):
        text = text.replace(_BOOLEANS)
    return text


def _from_floats(cells: pa.Array, problems: Problems) -> pl.Series:
    floats = pl.Series(cells).fill_nan(None)
    is_exact = floats.abs() < (2**53 if cells.type == pa.float64() else 2**24)
    problems.flag(~is_exact, cells, INEXACT)
    is_whole = (is_exact & (floats == floats.floor())).fill_null(False)
    as_integers = floats.cast(pl.Int64, strict=False).cast(pl.String)
    return as_integers.zip_with(is_whole, floats.cast(pl.String))
