"""Hashes of ids that may be stored: unlike Polars' own, they are the same in every release."""

import numpy as np
import polars as pl

from ctrflow.layout import Array

NO_KEY = 0


def murmur32(text: pl.Series) -> pl.Series:
    """MurmurHash3, which onnxruntime has too."""
    import polars_hash  # Most models hash nothing.

    return text.to_frame("text").select(polars_hash.col("text").nchash.murmur32(seed=0)).to_series()


def column_hashes(values: pl.Series) -> Array:
    """uint64, with NO_KEY for a missing value. A list counts as one value."""
    import polars_hash  # Most models hash nothing.

    if values.dtype == pl.List:
        values = values.list.join("\x1f")
    elif values.dtype.is_float():
        # Adding zero makes 0.0 of -0.0.
        values = pl.Series(values.to_numpy() + 0.0, nan_to_null=True).cast(pl.String)
    hashes = values.to_frame("text").select(polars_hash.col("text").nchash.xxh3_64(seed=0))
    return hashes.to_series().fill_null(NO_KEY).to_numpy()


def joint_keys(columns: list[Array]) -> Array:
    """One key from the hashes of its columns. A row that lacks any of them has no key."""
    keys = columns[0]
    for hashes in columns[1:]:
        # The hashes are already random, so an odd factor is enough to tell (a, b) from (b, a).
        mixed = keys * np.uint64(0x9E3779B97F4A7C15) + hashes
        keys = np.where((keys == NO_KEY) | (hashes == NO_KEY), np.uint64(NO_KEY), mixed)
    return keys
