"""Times, however they are spelt, as seconds since 1970 in UTC. A time with no zone is taken as UTC."""

import re

import polars as pl

from ctrflow.errors import UsageError

HOUR, DAY = 3600, 86400
_EARLIEST, _LATEST = 1e8, 4.2e9
_TOKENS = {"YYYY": "%Y", "YY": "%y", "MM": "%m", "DD": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}
# 01/02/2024 is absent: only the user knows which number is the month.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", "", " %H:%M", " %H:%M%#z", " %I:%M:%S %p")


def to_epoch_seconds(given: pl.Series, format: str | None) -> pl.Series:
    """Int64, with null where the text is no time. `given` is temporal or text."""
    if given.dtype.is_temporal():
        return (
            given.dt.epoch("s")
            if given.dtype in (pl.Datetime, pl.Date)
            else pl.Series([None] * len(given), dtype=pl.Int64)
        )
    if format == "%s":
        return given.cast(pl.Float64, strict=False).floor().cast(pl.Int64, strict=False)
    if format:
        return _parse(given.str.strip_suffix(".0"), _strftime(format))
    seconds = _from_epoch(given.cast(pl.Float64, strict=False))
    if seconds.null_count() == given.null_count():
        return seconds
    text = given.str.replace("T", " ", literal=True, n=1) if given.str.contains(r"\dT\d").any() else given
    text = text.str.replace(r" U[T ]C$", "")
    for pattern in (date + clock for date in _DATES for clock in _CLOCKS):
        left = (seconds.is_null() & text.is_not_null()).arg_true()
        if left.is_empty():
            break
        # A failing parse is slow, so a pattern must first fit one of a few values.
        if _parse(text.gather(left.gather_every(max(1, len(left) // 200))), pattern).count():
            parsed = _parse(text.gather(left), pattern)
            seconds = seconds.scatter(left, parsed.set(parsed.abs() > _LATEST, None))
    return seconds


def _from_epoch(numbers: pl.Series) -> pl.Series:
    """Seconds, milli-, micro- or nanoseconds: only one of them puts a number between 1973 and 2103."""
    number = pl.lit(numbers)
    readings = (
        pl.when((number / unit).is_between(_EARLIEST, _LATEST)).then(number // unit) for unit in (1, 1e3, 1e6, 1e9)
    )
    return pl.select(pl.coalesce(readings).cast(pl.Int64)).to_series()


def _strftime(format: str) -> str:
    if "%" in format:
        return format
    return re.sub(
        "|".join(_TOKENS), lambda token: _TOKENS[token[0]], re.sub("(?<=HH)(:?)MM", r"\1mm", format).replace("SS", "ss")
    )


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    if "%H" in pattern and "%M" not in pattern:  # Polars takes no hour without minutes.
        text, pattern = text + ":00", pattern + ":%M"
    try:
        return text.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("s")
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"'{pattern}' is not a usable time format: {error}") from None
