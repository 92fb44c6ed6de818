"""Hashes of ids that may be stored: unlike Polars' own, they are the same in every release."""

import mmh3
import numpy as np
import polars as pl

from ctrflow.layout import Array

NO_KEY = 0
KEY_SEEDS = (1, 2)
# The hashes are already random, so an odd factor is enough to tell (a, b) from (b, a).
JOINT_FACTOR = 0x9E3779B97F4A7C15


def murmur32(text: pl.Series, seed: int = 0) -> pl.Series:
    """MurmurHash3, which onnxruntime has too."""
    import polars_hash  # Most models hash nothing.

    return text.to_frame("text").select(polars_hash.col("text").nchash.murmur32(seed=seed)).to_series()


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.List:
        return values.list.join("\x1f")
    if values.dtype.is_float():
        # Adding zero makes 0.0 of -0.0.
        return pl.Series(values.to_numpy() + 0.0, nan_to_null=True).cast(pl.String)
    return values


def column_hashes(values: pl.Series) -> Array:
    """uint64, with NO_KEY for a missing value. A list counts as one value."""
    import polars_hash  # Most models hash nothing.

    hashes = _as_text(values).to_frame("text").select(polars_hash.col("text").nchash.xxh3_64(seed=0))
    return hashes.to_series().fill_null(NO_KEY).to_numpy()


def murmur32_of(text: str) -> int:
    """As `murmur32`."""
    return mmh3.hash(text, 0, signed=False)


def key_hashes(values: pl.Series) -> Array:
    """As `column_hashes`, but two MurmurHash3 side by side, which onnxruntime and plain Python can compute too."""
    text = _as_text(values)
    high, low = (murmur32(text, seed).fill_null(NO_KEY).to_numpy().astype(np.uint64) for seed in KEY_SEEDS)
    return np.asarray(high << np.uint64(32) | low)


def key_hash_of(text: str) -> int:
    """As `key_hashes`."""
    return mmh3.hash(text, KEY_SEEDS[0], False) << 32 | mmh3.hash(text, KEY_SEEDS[1], False)


def past_key_of(ids: list[str | None]) -> int:
    """As `joint_keys` of `key_hashes`."""
    key = NO_KEY
    for text in ids:
        if text is None:
            return NO_KEY
        key = (key * JOINT_FACTOR + key_hash_of(text)) % 2**64
    return key


def joint_keys(columns: list[Array]) -> Array:
    """One key from the hashes of its columns. A row that lacks any of them has no key."""
    keys = columns[0]
    for hashes in columns[1:]:
        mixed = keys * np.uint64(JOINT_FACTOR) + hashes
        keys = np.where((keys == NO_KEY) | (hashes == NO_KEY), np.uint64(NO_KEY), mixed)
    return keys
