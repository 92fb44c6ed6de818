"""One row of Python values to typed cells, without Polars, each call of which costs as much as a whole row does here.

Only plain spellings are read here. Any other goes to `cells.convert`, which has the rules and the messages.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl

from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.in_memory import cell_text
from ctrflow.data.problems import for_a_caller
from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column, FileFormat
from ctrflow.errors import DataError

TypedRow = dict[str, Any]
"""By column: what the reader's typed column would hold. Missing is None."""

_LONGEST = 1000
_SIMPLEST_ID = re.compile(r"[a-z0-9_-]{1,100}")
_SPELT_ANEW = re.compile(r"True|TRUE|False|FALSE|-?\d+[.,].*|.*\+.*| .*|.* ")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_ISO_TIME = re.compile(
    r"(?:19|20)\d\d-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-][01]\d:[0-5]\d)?)?", re.ASCII
)
_EPOCH = re.compile(r"([1-3][0-9]{9})(?:[0-9]{3}|\.[0-9]{1,6})?")


class _NotPlainError(Exception):
    pass


def _id(cell: Any, column: Column, decimal_mark: str) -> str:
    if type(cell) is int:
        return str(cell)
    if type(cell) is str and _SIMPLEST_ID.fullmatch(cell):
        return cell
    is_text = type(cell) is str and 0 < len(cell) <= _LONGEST and cell.isprintable()
    if not is_text or _SPELT_ANEW.fullmatch(cell) or not unicodedata.is_normalized("NFC", cell):
        raise _NotPlainError
    return str(cell)


def _number(cell: Any, column: Column, decimal_mark: str) -> float | None:
    if type(cell) is float and math.isfinite(cell):
        return cell
    text = str(cell)
    if type(cell) not in (int, str) or len(text) > _LONGEST or not _NUMBER.fullmatch(text) or decimal_mark != ".":
        raise _NotPlainError
    return float(text)


def _time(cell: Any, column: Column, decimal_mark: str) -> int:
    text = cell_text(cell, decimal_mark) or ""
    if column.format:
        raise _NotPlainError
    if epoch := _EPOCH.fullmatch(text):
        return int(epoch[1])
    if _ISO_TIME.fullmatch(text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return math.floor(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    raise _NotPlainError


def _list(cell: Any, column: Column, decimal_mark: str) -> list[str]:
    if type(cell) is str and cell == cell.strip() and not cell.startswith(("[", "{")):
        cell = cell.split(column.separator) if cell else []
    if type(cell) is not list or len(cell) > _LONGEST or column.weighted:
        raise _NotPlainError
    return [_id(item, column, ".") for item in cell]


_PLAIN: dict[str, Callable[[Any, Column, str], Any]] = {"text": _id, "number": _number, "time": _time, "list": _list}


def typed_cell(cell: Any, column: Column, format: FileFormat, place: str) -> Any:
    """`place` starts the message about a bad cell."""
    mark = format.decimal_mark
    is_missing_word = format.missing and cell_text(cell, mark) in format.missing
    if column.type in _PLAIN and not is_missing_word:
        try:
            return None if cell is None else _PLAIN[column.type](cell, column, mark)
        except _NotPlainError:
            pass
    problems: dict[int, str] = {}
    cells = pl.Series([cell_text(cell, mark)], dtype=pl.String).to_arrow()
    value = convert(RawColumn(cells, column, mark, format.missing), problems).to_list()[0]
    if problems:
        raise DataError(f"{place}: {for_a_caller(problems[0], [column])}.")
    return value


def _is_missing(value: Any) -> bool:
    return value is None or value == [] or value != value


def read_row(reader: Reader, cells: Mapping[str, Any], found: Mapping[str, str], place: str) -> TypedRow:
    """As `Reader.convert`. `found` gives each column's spelling in `cells`."""
    schema = reader.schema
    row = dict.fromkeys(schema.names())
    for column in schema.columns:
        if column.name in found:
            row[column.name] = typed_cell(cells.get(found[column.name]), column, schema.format, place)
    for join in reader.joins:
        row |= {name: value for name, value in join.row(row[join.key]).items() if _is_missing(row[name])}
    return row
