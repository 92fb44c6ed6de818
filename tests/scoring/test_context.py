"""Rows with a context, and single rows, take short cuts. Each must score as the same rows do in a table."""

import threading
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrflow
from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.hashing import joint_keys, key_hashes, murmur32, murmur32_of, past_key_of
from ctrflow.data.in_memory import as_arrow, cell_text
from ctrflow.data.one_row import typed_cell
from ctrflow.data.schema import Column, FileFormat
from ctrflow.errors import DataError
from ctrflow.scoring import context, item_cache
from ctrflow.scoring.tables import typed_rows
from tests.helpers import clicks
from tests.scoring.shop import users_and_items

ODD_TEXT = st.text("01.,-+eE |[]{}:TZ\t\xa0é\u0301٣", max_size=6)
WORDS = st.sampled_from(["True", "NA", "nan", "None", "-1", "1700000000", "1700000000.5", "2024-02-30", "2024-01-31"])
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-5.5))])
TIMES = st.datetimes(datetime(1890, 1, 1), datetime(2110, 1, 1), timezones=ZONES)
SCALARS = ODD_TEXT | WORDS | st.integers() | st.integers(10**8, 10**13) | st.floats() | st.booleans() | st.none()
CELLS = SCALARS | TIMES | TIMES.map(datetime.isoformat) | st.lists(SCALARS, max_size=3)
FORMATS = st.sampled_from([FileFormat(), FileFormat(decimal_comma=True), FileFormat(missing=["NA", "-1"])])


@settings(max_examples=500)
@given(CELLS, st.sampled_from(["text", "number", "time", "list"]), FORMATS)
def test_one_cell_is_read_as_a_column_is(cell, kind, format):
    column = Column("c", kind)
    problems = {}
    cells = pa.array([cell_text(cell, format.decimal_mark)], pa.string())
    expected = convert(RawColumn(cells, column, format.decimal_mark, format.missing), problems).to_list()[0]
    if problems:
        with pytest.raises(DataError, match="here: column 'c'"):
            typed_cell(cell, column, format, "here")
    else:
        np.testing.assert_equal(typed_cell(cell, column, format, "here") or None, expected or None)


@given(st.lists(st.text(min_size=1) | st.text(min_size=1).map(lambda text: 600 * text), min_size=1, max_size=3))
def test_one_key_is_hashed_as_a_column_is(ids):
    assert list(map(murmur32_of, ids)) == murmur32(pl.Series(ids)).to_list()
    assert past_key_of(ids) == joint_keys([key_hashes(pl.Series([each])) for each in ids]).item()


def as_a_table(scorer, rows):
    """With no short cut."""
    names = list(rows[0])
    typed = typed_rows(scorer.reader, as_arrow(rows, names), scorer.reader.match(names, "rows"))
    return scorer.model.predict(*scorer.encoder.encode(typed))


def whole_rows(count):
    users, items = users_and_items(count, count)
    rows = users.hstack(items).with_columns(position=pl.int_range(pl.len()) % 5).to_dicts()
    rows[1] |= {"recent": [1, "2", 99], "time": "2023-11-20T10:00:00+02:00", "bid": 1e39}
    rows[2] = dict.fromkeys(rows[2])
    return rows


def test_a_row_alone_scores_as_in_a_table(shop_scorer, scorer):
    for model, rows in ((shop_scorer, whole_rows(60)), (scorer, clicks(30, seed=3).to_dicts())):
        alone = np.concatenate([model.score(row) for row in rows])
        np.testing.assert_allclose(alone, as_a_table(model, rows), atol=1e-6)


@pytest.mark.parametrize(
    "own",
    [
        ["ad"],
        ["ad", "bid", "position"],
        ["ad", "brand", "size"],
        ["user", "recent", "time"],
        ["bid"],
        ["position"],
        ["recent"],
        ["brand", "bid"],
    ],
    ids=str,
)
def test_any_columns_may_be_the_context(shop_scorer, own):
    assert shop_scorer.split_model
    rows = [row | {"brand": [None, "x"][n % 2], "size": [2, None, 0.5][n % 3]} for n, row in enumerate(whole_rows(70))]
    for shared in rows[:3]:
        shared = {name: cell for name, cell in shared.items() if name not in {*own, "brand", "size"}}
        candidates = [{name: row[name] for name in own} for row in rows]
        expected = as_a_table(shop_scorer, [shared | row for row in candidates])
        for count in (3, 70, 70):
            np.testing.assert_allclose(
                shop_scorer.score(candidates[:count], context=shared), expected[:count], atol=1e-6
            )


def test_equal_candidates_tie_wherever_they_stand(shop_scorer):
    shared = users_and_items(1, 1)[0].row(0, named=True)
    assert len(set(shop_scorer.score([{"ad": 3, "bid": 1}] * 71, context=shared))) == 1


def test_a_large_table_with_a_context_goes_block_by_block(shop_scorer, monkeypatch):
    monkeypatch.setattr(context, "MOST_CANDIDATES", 10)
    monkeypatch.setattr("ctrflow.scoring.tables.BLOCK_CELLS", 1)
    users, items = users_and_items(1, 600)
    expected = as_a_table(shop_scorer, users.join(items, how="cross").to_dicts())
    np.testing.assert_allclose(shop_scorer.score(items, context=users.row(0, named=True)), expected, atol=1e-6)


def test_cells_that_python_takes_for_equal_are_cached_apart(joined_scorer):
    shared = {"ad": "a1", "price": 1, "tags": [], "time": None}
    for users in ([1, 7], [True, 7.0], [1.0, "007"], [1, True]):
        rows = [{"user": user} for user in users]
        expected = as_a_table(joined_scorer, [shared | row for row in rows])
        np.testing.assert_allclose(joined_scorer.score(rows, context=shared), expected, atol=1e-6)


def test_threads_share_a_cache_that_keeps_filling_up(shop, monkeypatch):
    monkeypatch.setattr(item_cache, "CACHE_BYTES", 3000)
    scorer = ctrflow.load(shop.root)
    shared = users_and_items(1, 1)[0].row(0, named=True) | {"bid": 1}
    expected = as_a_table(scorer, [shared | {"ad": ad} for ad in range(90)])
    gaps = []

    def ask(seed):
        for ads in np.random.default_rng(seed).integers(90, size=(15, 6)):
            gaps.append(abs(scorer.score({"ad": ads.tolist()}, context=shared) - expected[ads]).max())

    threads = [threading.Thread(target=ask, args=[seed]) for seed in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(gaps) == 45 and max(gaps) <= 1e-6


def test_a_bad_cell_is_named_wherever_it_is(shop_scorer):
    shared = users_and_items(1, 1)[0].row(0, named=True)
    with pytest.raises(DataError, match="the context: column 'time': 'soon'"):
        shop_scorer.score([{"ad": 1, "bid": 1}], context=shared | {"time": "soon"})
    with pytest.raises(DataError, match="row 1: column 'bid': 'dear'"):
        shop_scorer.score([{"ad": 1, "bid": 1}, {"ad": 1, "bid": "dear"}], context=shared)


@pytest.mark.parametrize("count", [1, 5, 50])
def test_a_cure_names_no_option_file_or_setting(scorer, count):
    rows = clicks(count)
    with pytest.raises(
        DataError, match=r"row 0: column 'price': '1,5' is not a number. Give a number, or None\.(\n|$)"
    ):
        scorer.score(rows.with_columns(price=pl.lit("1,5")))
    with pytest.raises(DataError, match=r"no column 'site'.* Give it in the rows or the context"):
        scorer.score(rows.drop("site"))


def test_broken_candidates_are_refused_beside_a_context(scorer):
    rows = clicks(400, seed=2).drop("click")
    shared = rows.drop("site").row(0, named=True)
    assert len(scorer.score(rows["site",], context=shared)) == 400
    with pytest.raises(DataError, match="column 'site'"):
        scorer.score({"site": rows["site"].str.to_uppercase().to_list()}, context=shared)
