"""Tell which columns belong to an id, as a film's genre does."""

import numpy as np
import polars as pl

from ctrflow.data.identity import row_hashes

LEAST_PAIRS = 50
# Of how often two rows differ in the column by chance: how often two rows of one id may.
EXCEPTIONS = 0.05


def attributes_of(key: str, rows: pl.DataFrame) -> list[str]:
    """The columns in which rows of the same `key` agree, though other rows do not."""
    shuffled = rows.filter(pl.col(key).is_not_null()).sample(fraction=1, shuffle=True, seed=0)
    keys = row_hashes(shuffled, [key])
    by_key = np.argsort(keys, kind="stable")
    is_same_key = np.diff(keys[by_key]) == 0
    found = []
    for name in rows.columns:
        values = row_hashes(shuffled, [name])
        differ_by_chance = np.mean(np.diff(values) != 0) if is_same_key.any() else 0
        # A column that is nearly constant agrees within an id anyway, so it takes more pairs to tell.
        if name == key or differ_by_chance * is_same_key.sum() < LEAST_PAIRS:
            continue
        if np.mean(np.diff(values[by_key])[is_same_key] != 0) <= EXCEPTIONS * differ_by_chance:
            found.append(name)
    return found
