import polars as pl

from ctrflow.features.buckets import equal_count_edges, rounded
from ctrflow.features.counting import count_values


def test_neighbouring_weeks_get_a_bucket_each():
    weeks = range(201401, 201453)
    assert equal_count_edges(count_values(rounded(pl.Series(weeks, dtype=pl.Float64))), 64) == list(weeks[1:])
