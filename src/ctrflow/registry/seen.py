"""Which rows a stored model learnt from."""

from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.splits import TEST, Splitter
from ctrflow.features.dataset import PLACE, SALT
from ctrflow.layout import Array


def unseen_by(lineage: dict[str, Any], rows: pl.DataFrame, time: str | None) -> Array:
    """Which rows a model neither trained nor validated on."""
    splitter, salts = Splitter(**lineage["splitter"]), rows[SALT].to_numpy()
    if splitter.method == "time" and time:
        return rows[time].to_numpy() >= splitter.cuts[TEST]
    unseen = ~np.isin(salts, [file["salt"] for file in lineage["files"] if file["role"] != "test"])
    if splitter.method == "random":
        unseen |= splitter.at_random(rows[PLACE].to_numpy(), salts) == TEST
    return unseen
