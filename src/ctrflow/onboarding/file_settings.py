"""Guess how the user's files are written. That is done once, and the answers go into the settings."""

from collections.abc import Container
from dataclasses import replace

import polars as pl

from ctrflow.data.arrays import is_text
from ctrflow.data.raw import Request
from ctrflow.data.sources import DataFile
from ctrflow.onboarding.sample import Sample, sample_files

# Each may also be a real value, such as Namibia's code. In a column of numbers, it can't.
_DOUBTFUL_WORDS = ["NA", "N/A", "n/a", "None", "none", "NONE", "nil", "Null", "undefined", "?", "-", "."]
_FIRST_ROWS = 20_000
_MOSTLY = 0.9


def guess_and_sample(files: list[DataFile], request: Request, given: Container[str]) -> Sample:
    """The files' first rows, read as the guesses say. `given` names the settings that the user has chosen."""
    sample = sample_files(files, request)
    guesses = {key: value for key, value in sample.settings.items() if key != "libsvm_fields" or key not in given}
    if "missing" not in given and (words := _missing_words(sample)):
        guesses["missing"] = [*sample.missing, *words]
    if guesses.keys() & {"missing", "libsvm_fields"}:
        sample = sample_files(files, replace(request, format=replace(request.format, **guesses)))
    sample.settings = guesses
    return sample


def _missing_words(sample: Sample) -> list[str]:
    """The doubtful words that columns of numbers hold, unless the files mark missing values in another way too."""
    columns = [pl.Series(cells[:_FIRST_ROWS]).str.strip_chars() for cells in sample.cells.values() if is_text(cells)]
    words: set[str] = set()
    has_empty_numbers = False
    has_country_codes = False
    for column in columns:
        is_doubtful = column.is_in(_DOUBTFUL_WORDS)
        values = column.filter(~is_doubtful)
        if values.is_empty():
            continue
        if not values.cast(pl.Float64, strict=False).has_nulls():
            words.update(column.filter(is_doubtful).unique())
            has_empty_numbers |= column.has_nulls()
        elif (column == "NA").any():
            has_country_codes |= values.str.contains("^[A-Z]{2,5}$").sum() > _MOSTLY * len(values)
    if has_country_codes:
        words.discard("NA")
    return [] if has_empty_numbers else [word for word in _DOUBTFUL_WORDS if word in words - set(sample.missing)]
