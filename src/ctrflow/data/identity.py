"""A row's identity: a 64-bit hash of its cells, which does not follow its file, its place or its columns' kinds.

Stored models are asked which rows they trained on, so these hashes are part of the format. They use XXH3 and
SplitMix64, which no library release changes.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import numpy as np
import polars as pl
import polars_hash

from ctrflow.data.vectors import filled_vectors, is_vectors, usual_length
from ctrflow.layout import Array

# Beside every parsed row.
CONTENT = "ctrflow content"
"""The hash of the log's columns under `features` and of its time. The label and the weight are left out."""
INPUTS = "ctrflow inputs"
"""The same, without the time and the ignored columns: rows that share it look alike to the model."""

# Beside every held-out row.
OCCURRENCE = "ctrflow occurrence"
"""Numbers the rows that have equal content and equal labels. Present only where a draw needed it."""
FILE, PLACE = "ctrflow file", "ctrflow place"

# Words that a numeric column reads as missing or as numbers. As text they must hash as they would there.
_MISSING_WORDS = ("NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "null", "NULL", "None", "none", "?", "-", "\\N")
_NUMBER_WORDS = {"true": 1.0, "false": 0.0}
_LARGEST_EXACT_INTEGER = 2**53


def mix(numbers: Array) -> Array:
    """SplitMix64: uint64 to uint64, where every bit of the input moves every bit of the output."""
    mixed: Array = numbers ^ (numbers >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(identities: Array, seed: int) -> Array:
    """A fixed number in [0, 1) for each identity."""
    stream = mix(np.array([seed + 1], np.uint64))
    return (mix(identities ^ stream) >> np.uint64(11)) / 2**53


def with_label(content: Array, labels: Array, occurrences: Array | int = 0) -> Array:
    """Tells apart rows of equal content. Rows that also share their label are interchangeable, so any order will do."""
    number = 2 * np.asarray(occurrences, np.uint64) + labels.astype(np.uint64)
    return mix(content + mix(number + np.uint64(1)))


def file_number(sha256: str) -> int:
    return int(sha256[:15], 16)


def cell_hashes(rows: pl.DataFrame, columns: Iterable[str]) -> Iterator[tuple[str, Array]]:
    """A missing cell gives 0, so a new column changes nothing for the rows from before it."""
    for name in columns:
        values, missing = _value_hashes(rows[name])
        hashes = mix(values ^ _word_hash(name))
        hashes[missing] = 0
        yield name, hashes


def row_hashes(rows: pl.DataFrame, columns: Iterable[str]) -> Array:
    """A sum, so the order of the columns does not count."""
    total = np.zeros(len(rows), np.uint64)
    for _, hashes in cell_hashes(rows, columns):
        total += hashes
    return total


def _xxh3(text: pl.Series) -> Array:
    hashes = text.to_frame("text").select(polars_hash.col("text").nchash.xxh3_64()).to_series()
    return hashes.fill_null(0).to_numpy(writable=True)


@lru_cache(maxsize=1 << 13)
def _word_hash(word: str) -> np.uint64:
    return np.uint64(_xxh3(pl.Series([word]))[0])


@cache
def _missing_word_hashes() -> Array:
    return _xxh3(pl.Series(["", *_MISSING_WORDS]))


def _number_bits(numbers: Array) -> Array:
    """Fractions count at single precision, because Parquet files often store them so."""
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32))
    rounded += 0.0  # -0.0 becomes 0.0.
    return rounded.view(np.uint64)


def _vector_hashes(column: pl.Series) -> tuple[Array, Array]:
    length = usual_length(column) or 0
    bits = (filled_vectors(column, length) + 0.0).view(np.uint32)
    # Each entry has an odd factor of its own, so their order counts.
    factors = mix(np.arange(1, length + 1, dtype=np.uint64)) | np.uint64(1)
    missing = column.is_null().to_numpy()
    hashes = np.zeros(len(column), np.uint64)
    hashes[~missing] = np.einsum("ij,j->i", bits, factors, dtype=np.uint64)
    return hashes, missing


def _value_hashes(column: pl.Series) -> tuple[Array, Array]:
    """-> a number for each value, and which values are missing. "7" as an id equals 7.0 as a number."""
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64).to_numpy()
        return _number_bits(numbers), np.isnan(numbers)
    if is_vectors(column):
        return _vector_hashes(column)
    text = column.list.join("|") if column.dtype == pl.List else column
    hashes = _xxh3(text)
    missing = text.is_null().to_numpy() | np.isin(hashes, _missing_word_hashes())
    for word, number in _NUMBER_WORDS.items():
        hashes[hashes == _word_hash(word)] = np.float64(number).view(np.uint64)
    as_numbers = text.cast(pl.Float64, strict=False)
    if as_numbers.count():
        numbers = as_numbers.to_numpy()
        # Longer ids stay text: as floats, neighbours would become one.
        exact = np.abs(numbers) < _LARGEST_EXACT_INTEGER
        hashes = np.where(exact, _number_bits(numbers), hashes)
    return hashes, missing
