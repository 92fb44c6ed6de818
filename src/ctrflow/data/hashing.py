"""Hashes of ids that may be stored: unlike Polars' own, they are the same in every release."""

import struct

import numpy as np
import polars as pl

from ctrflow.layout import Array

NO_KEY = 0
KEY_SEEDS = (1, 2)
# The hashes are already random, so an odd factor is enough to tell (a, b) from (b, a).
JOINT_FACTOR = 0x9E3779B97F4A7C15
_32_BITS = 0xFFFFFFFF
_SHORT_BYTES = 512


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


def murmur32_of(text: str, seed: int = 0) -> int:
    """As `murmur32`. For an id of the usual length, this takes far less than a call of Polars does."""
    content = text.encode()
    if len(content) > _SHORT_BYTES:
        return int(murmur32(pl.Series([text]), seed).item())
    state = seed
    whole_words = len(content) // 4
    for number, (word,) in enumerate(struct.iter_unpack("<I", content + bytes(-len(content) % 4))):
        word = word * 0xCC9E2D51 & _32_BITS
        state ^= (word << 15 | word >> 17) * 0x1B873593 & _32_BITS
        if number < whole_words:
            state = (state << 13 | state >> 19) * 5 + 0xE6546B64 & _32_BITS
    state ^= len(content)
    state = (state ^ state >> 16) * 0x85EBCA6B & _32_BITS
    state = (state ^ state >> 13) * 0xC2B2AE35 & _32_BITS
    return state ^ state >> 16


def key_hashes(values: pl.Series) -> Array:
    """As `column_hashes`, but two MurmurHash3 side by side, which a standalone file can compute too."""
    text = _as_text(values)
    high, low = (murmur32(text, seed).fill_null(NO_KEY).to_numpy().astype(np.uint64) for seed in KEY_SEEDS)
    return np.asarray(high << np.uint64(32) | low)


def past_key_of(ids: list[str | None]) -> int:
    """As `joint_keys` of `key_hashes`."""
    key = NO_KEY
    for text in ids:
        if text is None:
            return NO_KEY
        high, low = (murmur32_of(text, seed) for seed in KEY_SEEDS)
        key = (key * JOINT_FACTOR + (high << 32 | low)) % 2**64
    return key


def joint_keys(columns: list[Array]) -> Array:
    """One key from the hashes of its columns. A row that lacks any of them has no key."""
    keys = columns[0]
    for hashes in columns[1:]:
        mixed = keys * np.uint64(JOINT_FACTOR) + hashes
        keys = np.where((keys == NO_KEY) | (hashes == NO_KEY), np.uint64(NO_KEY), mixed)
    return keys
