"""Examples with every kind of input: a list pooled by attention, a plain list, dense inputs, and two labels."""

from dataclasses import replace

import numpy as np

from ctrflow.layout import Examples, Field, Layout
from tests.helpers import LAYOUT

NUMBER, ITEM, SITE, HISTORY, CROSS = LAYOUT.fields
RICH = Layout((NUMBER, ITEM, SITE, replace(HISTORY, query="item"), Field("tags", "multi", 37, 7, 2), CROSS), dense=2)


def rich_examples(rows, seed=0):
    """Each label follows the item, and a dense input of its own."""
    rng = np.random.default_rng(seed)
    fields = [RICH.fields[field] for field in RICH.slot_field]
    ids = np.stack([field.start + rng.integers(field.size, size=rows) for field in fields], 1).astype(np.int32)
    weights = rng.random((rows, 5)) * (rng.random((rows, 5)) < 0.7)
    dense = rng.normal(size=(rows, 2))
    logits = np.where(ids[:, [1]] % 2, 1, -2) + 1.5 * dense
    labels = rng.random((rows, 2)) < 1 / (1 + np.exp(-logits))
    values = np.hstack([weights, dense]).astype(np.float32)
    return Examples(ids, values, labels.astype(np.int8), np.ones(rows, np.float32))
