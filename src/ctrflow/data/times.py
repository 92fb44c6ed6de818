"""Times, however they are spelt, as seconds since 1970 in UTC. A time with no zone is taken as UTC."""

import re

import polars as pl
import pyarrow as pa

from ctrflow.data.problems import Problems
from ctrflow.errors import UsageError

HOUR = 3600
DAY = 86400
# 1973 and 2103, in seconds.
_EARLIEST = 1e8
_LATEST = 4.2e9
_TOKENS = {"YYYY": "%Y", "YY": "%y", "MM": "%m", "DD": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}
# 01/02/2024 is absent: only the user knows which number is the month.
# Each has the start that a text needs to be tried with it, since a failing parse is slow.
_DATES = {
    "%Y-%m-%d": r"^\d+-\d",
    "%Y/%m/%d": r"^\d+/\d",
    "%d.%m.%Y": r"^\d+\.\s*\d+\.",
    "%d %b %Y": r"^\d+\s*[A-Za-z]{3}",
    "%d-%b-%Y": r"^\d+-[A-Za-z]{3}",
    "%b %d, %Y": r"^[A-Za-z]+\s*\d+,",
}
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", "", " %H:%M", " %H:%M%#z", " %I:%M:%S %p")
_COMPACT_ISO = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)"
_FEW_VALUES = 200
_AMBIGUOUS = (
    "is not an unambiguous time. Give its format, such as %d/%m/%Y %H:%M or YYMMDDHH, "
    "in data.time_format or the feature's format"
)


def to_times(cells: pa.Array, problems: Problems, format: str | None) -> pl.Series:
    """Int64 seconds."""
    given = pl.Series(cells)
    if given.dtype in (pl.Datetime, pl.Date):
        return given.dt.epoch("s")
    if given.dtype.is_temporal():
        problems.flag(given.is_not_null(), cells, "has no date")
        return pl.Series(pa.nulls(len(given), pa.int64()))
    text = given.cast(pl.String).str.strip_chars().replace(["", "NaN", "NaT"], None)
    seconds = to_epoch_seconds(text, format)
    reason = f"is not a time like {format}" if format else _AMBIGUOUS
    problems.flag(seconds.is_null() & text.is_not_null(), cells, reason)
    return seconds


def to_epoch_seconds(text: pl.Series, format: str | None) -> pl.Series:
    """Int64, with null where the text is no time."""
    return _by_format(text, format) if format else _by_any_spelling(text)


def _by_format(text: pl.Series, format: str) -> pl.Series:
    if format == "%s":
        return text.cast(pl.Float64, strict=False).floor().cast(pl.Int64, strict=False)
    if "%Z" in format:
        # Polars would pass over the zone's name, and names such as CST stand for several zones.
        text = text.str.replace("GMT", "UTC", literal=True)
    return _parse(text.str.strip_suffix(".0"), _strftime(format).replace("%Z", "UTC"))


def _by_any_spelling(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    seconds = _from_epoch(numbers) if numbers.count() else numbers.cast(pl.Int64)
    if seconds.count() == text.count():
        return seconds
    text = _without_letters(text)
    for date, start in _DATES.items():
        rows = text.str.contains(start).arg_true()
        if len(rows):
            seconds = seconds.scatter(rows, _with_any_clock(text.gather(rows), date))
        if seconds.count() == text.count():
            break
    return seconds


def _with_any_clock(text: pl.Series, date: str) -> pl.Series:
    # The clock that fits the first value goes first, but each value is tried with all, whatever its neighbours are.
    likely = _CLOCKS[0]
    if len(text) > _FEW_VALUES:
        likely = next((clock for clock in _CLOCKS if _parse(text.head(1), date + clock).count()), likely)
    seconds = _parse(text, date + likely)
    for clock in _CLOCKS:
        if clock != likely and seconds.has_nulls():
            left = seconds.is_null().arg_true()
            seconds = seconds.scatter(left, _parse(text.gather(left), date + clock))
    # A year of two digits would be read as one of the first century.
    return seconds.set((seconds.abs() > _LATEST).fill_null(False), None)


def _without_letters(text: pl.Series) -> pl.Series:
    """Drop a closing UTC, and the T between an ISO date and its time. 20240131T101500Z is spelt out."""
    text = text.str.strip_suffix(" UTC")
    is_iso = text.str.contains(r"\dT\d").fill_null(False)
    if text.str.contains(r"^\d{8}T").any():
        text = text.str.replace(_COMPACT_ISO, "${1}-${2}-${3}T${4}:${5}:${6}")
    return text.str.replace("T", " ", literal=True).zip_with(is_iso, text)


def _from_epoch(numbers: pl.Series) -> pl.Series:
    """Seconds, milli-, micro- or nanoseconds: only one of them puts a number between 1973 and 2103."""
    number = pl.lit(numbers)
    units = (1, 1e3, 1e6, 1e9)
    readings = (pl.when((number / unit).is_between(_EARLIEST, _LATEST)).then(number // unit) for unit in units)
    return pl.select(pl.coalesce(readings).cast(pl.Int64)).to_series()


def _strftime(format: str) -> str:
    """YYMMDDHH -> %y%m%d%H"""
    if "%" in format:
        return format
    # After the hours, MM means minutes.
    format = re.sub("(?<=HH)(:?)MM", r"\1mm", format).replace("SS", "ss")
    return re.sub("|".join(_TOKENS), lambda token: _TOKENS[token[0]], format)


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    if "%H" in pattern and "%M" not in pattern:  # Polars takes no hour without minutes.
        text = text + ":00"
        pattern += ":%M"
    try:
        return text.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("s")
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"'{pattern}' is not a usable time format: {error}") from None
