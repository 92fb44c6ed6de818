import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.data.lookup import Lookup, hashes


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=4))
def test_lookup_agrees_with_a_dict(sizes):
    vocabularies = [
        pl.Series([f"v{i * (n + 1)}" for i in range(size)], dtype=pl.String) for n, size in enumerate(sizes)
    ]
    asked = pl.Series([f"v{i}" for i in range(3000)])
    found = Lookup(vocabularies).find(np.tile(hashes(asked), (len(sizes), 1)), np.arange(len(sizes)))
    for vocabulary, places in zip(vocabularies, found, strict=True):
        known = {value: place for place, value in enumerate(vocabulary)}
        assert places.tolist() == [known.get(value, -1) for value in asked]
