"""A row's score depends on nothing but the row."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrflow.errors import DataError
from ctrflow.scoring.batch import Options, score_files
from tests.helpers import clicks

TIME_SPELLINGS = ["%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M:%S", "%d.%m.%Y %H:%M UTC"]
SECONDS = st.integers(1_690_000_000, 1_710_000_000)
TIMES = SECONDS | st.builds(
    lambda seconds, spelling: datetime.fromtimestamp(seconds, UTC).strftime(spelling).upper(),
    SECONDS,
    st.sampled_from(TIME_SPELLINGS),
)
TAGS = st.lists(st.sampled_from(["1", "b c", 'q"r', "é", "t\tu", "new"]), max_size=4)
ROW = st.fixed_dictionaries(
    {
        "ad": st.sampled_from(["a1", "a2", " a3", "a4\f", "new", None]),
        "user": st.sampled_from([7, 7.0, "7.0", "007", True, "TRUE", "cafe\u0301", "café", "u\v", "", None]),
        "price": st.none() | st.floats(-3, 3) | st.sampled_from([1, "0.5", " -1", "NA"]),
        "tags": st.none() | TAGS | TAGS.map("|".join),
        "time": st.none() | TIMES,
    },
    optional={"brand": st.sampled_from(["x", "y", None]), "size": st.none() | st.floats(0, 9)},
)


def as_text(value):
    return json.dumps(value) if isinstance(value, list) else None if value is None else str(value)


@settings(max_examples=20)
@given(st.lists(ROW, min_size=2, max_size=8), st.randoms())
def test_in_any_company_form_or_interface(joined_scorer, tmp_path_factory, rows, random):
    scorer, folder = joined_scorer, tmp_path_factory.mktemp("forms")
    alone = np.concatenate([scorer.score(row) for row in rows])
    respelt = [{random.choice([key, key.title()]): value for key, value in row.items()} for row in rows]
    names = list({key: None for row in rows for key in row})
    columns = {name: [row.get(name) for row in rows] for name in names}
    text = pl.DataFrame({name: list(map(as_text, cells)) for name, cells in columns.items()}).cast(pl.String)
    for table in (rows, respelt, rows * 4, columns, pd.DataFrame(columns, dtype=object), text, text.to_arrow()):
        np.testing.assert_allclose(scorer.score(table)[: len(rows)], alone, atol=1e-6)

    text.write_csv(folder / "a.csv")
    text.write_parquet(folder / "b.parquet")
    for name, records in (("c", rows), ("d", respelt)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in records))
    score_files(scorer, sorted(folder.iterdir()), folder / "out.parquet", Options())
    np.testing.assert_allclose(pl.read_parquet(folder / "out.parquet")["probability"], np.tile(alone, 4), atol=1e-6)


def test_a_row_that_gives_a_side_tables_column_changes_only_its_own_score(joined_scorer):
    row = {"ad": "a1", "user": "u", "price": 1, "tags": [], "time": None}
    plain, overridden = joined_scorer.score([row, row | {"brand": "x"}])
    assert plain == pytest.approx(joined_scorer.score([row])[0], abs=1e-6)
    assert abs(plain - overridden) > 1e-4


@pytest.mark.parametrize("size", [1, 3, 20, 21])
def test_in_batches_of_any_size(scorer, size):
    rows = clicks(2 * size + 1, seed=size)
    for form in (pl.DataFrame.to_dicts, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow):
        parts = [scorer.score(form(part)) for part in rows.iter_slices(size)]
        np.testing.assert_allclose(np.concatenate(parts), scorer.score(rows), atol=1e-6)


@pytest.mark.parametrize("count", [3, 50])
def test_a_context_stands_for_a_column_of_one_value(scorer, count):
    rows, context = clicks(count), {"user": "u1", "Price": 2.5}
    expected = scorer.score(rows.with_columns(user=pl.lit("u1"), price=2.5))
    own = rows.drop("user", "price")
    for table in (own, own.to_dicts(), own.to_dict(as_series=False), pa.table(own), own.to_pandas()):
        np.testing.assert_allclose(scorer.score(table, context=context), expected, atol=1e-6)
    np.testing.assert_allclose(scorer.model.predict(*scorer.encode(own, context=context)), expected, atol=1e-6)
    with pytest.raises(DataError, match="'user' is in both"):
        scorer.score(rows, context=context)
