import numpy as np
import polars as pl
import pytest

from ctrflow.features.encoder import Encoder
from ctrflow.features.kinds import feature_from_json
from ctrflow.features.kinds.cross import Cross
from ctrflow.features.kinds.numeric import Numeric
from ctrflow.layout import RESERVED


def buckets_of(cross, values):
    """The bucket of every combination of the members' values."""
    members = [
        Numeric(name=name, columns=[name], table=name, size=RESERVED + values, edges=list(range(1, values)))
        for name in cross.columns
    ]
    grid = np.indices([values] * len(members)).reshape(len(members), -1)
    encoder = Encoder([*members, cross], {}.get)
    ids, _ = encoder.encode(pl.DataFrame(dict(zip(cross.columns, grid.astype(float), strict=True))))
    return ids[:, -1] - encoder.layout.fields[-1].start - RESERVED


@pytest.mark.parametrize("buckets", [7, 1024, 10_000, 80_001, 2**16, 1_000_000, 1_000_003, 2**24])
@pytest.mark.parametrize(("members", "values"), [("ab", 100), ("abc", 22)])
def test_buckets_fill_as_under_a_fair_hash(buckets, members, values):
    used = buckets_of(Cross(name="x", columns=list(members), table="x", size=RESERVED + buckets), values)
    expected = buckets * (1 - (1 - 1 / buckets) ** len(used))
    assert len(np.unique(used)) == pytest.approx(expected, rel=0.02)
    assert used.min() >= 0 and used.max() < buckets


def test_a_stored_cross_keeps_its_hash_when_it_is_saved_again():
    stored = {"name": "x", "kind": "cross", "columns": ["a", "b"], "table": "x", "size": 1002, "edges": []}
    cross = feature_from_json(feature_from_json(stored).to_json())
    places = RESERVED + np.indices([5, 5]).reshape(2, -1)
    np.testing.assert_array_equal(buckets_of(cross, 5), (places[0] * 1_000_003 + places[1]) % 1000)
