import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.errors import DataError, UsageError
from ctrflow.scoring.ranking import exclusions, files, top
from ctrflow.scoring.ranking.files import RankOptions, rank_files
from tests.helpers import clicks, shell, write
from tests.scoring.shop import users_and_items


def ranked(scorer, folder, users, items, top=3, exclude=(), **options):
    paths = [[write(rows, folder / f"seen{number}.csv")] for number, rows in enumerate(exclude)]
    tables = [write(users, folder / "users.csv")], [write(items, folder / "items.parquet")]
    summary = rank_files(scorer, *tables, folder / "top.parquet", RankOptions(top, exclude=paths, **options))
    return pl.read_parquet(folder / "top.parquet"), summary


def by_plain_scoring(scorer, pairs, top):
    pairs = pairs.with_columns(probability=scorer.score(pairs, allow_drift=True))
    pairs = pairs.sort("n", "probability", descending=[False, True], maintain_order=True)
    return pairs.with_columns(rank=pl.int_range(1, pl.len() + 1).over("n")).filter(pl.col("rank") <= top)


def assert_same_ranks(actual, expected):
    assert actual["n"].cast(int).to_list() == expected["n"].to_list()
    assert actual["rank"].to_list() == expected["rank"].to_list()
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_the_top_items_are_those_of_plain_scoring(shop_scorer, tmp_path, monkeypatch, count):
    monkeypatch.setattr(files, "JOB_PAIRS", 500)
    monkeypatch.setattr(top, "LEAST_SPLIT_ROWS", 1 if count > 1 else 99)
    monkeypatch.setattr(top, "CHUNK_CELLS", 1000 if count == 3 else 20_000)
    users, items = users_and_items(50, 33)
    users = users.with_row_index("n")
    actual, summary = ranked(shop_scorer, tmp_path, users, items, count, keep=["ad", "n"])
    expected = by_plain_scoring(shop_scorer, users.join(items, how="cross", maintain_order="left_right"), count)
    assert actual.columns == ["ad", "n", "rank", "probability"]
    assert_same_ranks(actual, expected)
    assert actual["ad"].to_list() == expected["ad"].to_list()
    assert (summary.users, summary.items, summary.rows) == (50, 33, 50 * min(count, 33))


def test_a_whole_log_names_the_pairs_to_leave_out(shop_scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(exclusions, "RUN_PAIRS", 1)
    users, items = users_and_items(6, 40)
    users = users.with_row_index("n")
    pairs = users.join(items, how="cross", maintain_order="left_right")
    log = pairs.filter((pl.col("ad") % 3 == pl.col("n") % 3) | (pl.col("n") == 4)).drop("n")
    # The log's own time, bid and device are not today's, and its ids are spelt as floats.
    log = log.with_columns(pl.col("time") - 999, pl.col("ad").cast(float), device=pl.lit("watch"), bid=pl.lit(1))
    actual, summary = ranked(shop_scorer, tmp_path, users, items, 30, [log[::2], log[1::2]], keep=["n"])
    allowed = pairs.join(log.cast({"ad": int}), ["user", "ad"], "anti", maintain_order="left")
    assert_same_ranks(actual, by_plain_scoring(shop_scorer, allowed, 30))
    assert "matched by 'user', 'ad'" in summary.notes[0]
    _, summary = ranked(shop_scorer, tmp_path, users, items, exclude=[log.with_columns(user=pl.lit("nobody"))])
    assert summary.notes[0].startswith("Warning: no row")


def test_kept_columns_keep_their_types(shop_scorer, tmp_path):
    users, items = users_and_items(2, 5)
    items = items.with_columns(name=pl.lit("a"), kind=pl.lit("b", pl.Categorical), words=pl.lit(["c"]))
    keep = ["name", "kind", "words", "ad"]
    assert ranked(shop_scorer, tmp_path, users, items, keep=keep)[0][keep].schema == items[keep].schema


def test_no_users_give_a_table_with_no_rows(shop_scorer, tmp_path):
    actual, _ = ranked(shop_scorer, tmp_path, *users_and_items(0, 5), keep=["user"])
    assert actual.columns == ["user", "rank", "probability"] and not len(actual)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda users, items: (users.drop("time"), items), "Neither .*users.csv nor .*items.parquet has .*'time'"),
        (lambda users, items: (users.with_columns(bid=1), items), "'bid' is in both"),
        (lambda users, items: (users.with_columns(brand=1), items), "'brand' is in the side table of 'ad'"),
        (lambda users, items: (users.with_columns(time=pl.lit("soon")), items), "users.csv, line 2: column 'time'"),
        (lambda users, items: (users, items.clear()), "items.parquet: it has no rows"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(shop_scorer, tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        ranked(shop_scorer, tmp_path, *change(*users_and_items(3, 5)))
    assert not (tmp_path / "top.parquet").exists()


def test_an_input_is_never_overwritten(shop_scorer, tmp_path):
    users, items = users_and_items(3, 5)
    paths = write(users, tmp_path / "users.csv"), write(items, tmp_path / "items.csv")
    with pytest.raises(UsageError, match="also an input"):
        rank_files(shop_scorer, paths[:1], paths[1:], paths[1], RankOptions(1))
    with pytest.raises(DataError, match=r"shares no column with .*items"):
        ranked(shop_scorer, tmp_path, users, items, exclude=[users])


def test_a_broken_file_is_refused(scorer, tmp_path):
    rows = clicks(300, seed=4).drop("click")
    items = rows["ad", "ad_category", "price"][:20]
    users = rows.drop(items.columns)
    assert len(ranked(scorer, tmp_path, users, items)[0]) == 900
    users = users.with_columns(pl.col("site").str.to_uppercase())
    with pytest.raises(DataError, match=r"(?s)column 'site'.*--allow-drift"):
        ranked(scorer, tmp_path, users, items)
    assert len(ranked(scorer, tmp_path, users, items, allow_drift=True)[0]) == 900


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 12))
def test_ties_go_to_the_earlier_item_and_excluded_items_never_rank(seed, items, count):
    scores = np.random.default_rng(seed).choice(np.float32([top.LEFT_OUT, 0, 0.2, 0.7]), (4, items))
    best = top.best_of(scores, scores[..., None], count)
    for user, row in enumerate(scores):
        expected = [item for item in np.argsort(-row, kind="stable") if row[item] >= 0][:count]
        assert best.item[best.user == user].tolist() == expected
        assert best.rank[best.user == user].tolist() == list(range(1, len(expected) + 1))


def test_the_command_needs_only_the_base_install(shop, tmp_path):
    absent = ["torch", "numba", "onnx", "prefect", "dvc", "great_expectations", "pydantic", "ruamel", "scipy"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); from ctrflow.cli.main import main; main()"
    users, items = users_and_items(2, 9)
    tables = "--users", write(users, tmp_path / "users.jsonl"), "--items", write(items, tmp_path / "items.csv")
    options = "--top", 2, "-o", "-", "--keep", "user", "--model", shop.candidate
    output = shell(tmp_path, sys.executable, "-c", program, "rank", *tables, *options, stderr=subprocess.DEVNULL)
    assert [line.rpartition(",")[0] for line in output.splitlines()] == ["user,rank", "u0,1", "u0,2", "u1,1", "u1,2"]


def test_a_catalogue_that_is_looked_up_once_ranks_as_plain_scoring(joined_scorer, tmp_path):
    rng = np.random.default_rng(0)
    tags = pl.Series([["1", "é"], [], ["b c"], None] * 150)
    items = pl.DataFrame({"ad": [f"a{i % 25}" for i in range(600)], "price": rng.normal(size=600), "tags": tags})
    users = pl.DataFrame({"user": ["7", "u", "new"], "time": [1_700_000_000, None, 1_700_300_000]}).with_row_index("n")
    actual, _ = ranked(joined_scorer, tmp_path, users, items, 600, keep=["n"], allow_drift=True)
    assert_same_ranks(actual, by_plain_scoring(joined_scorer, users.join(items, how="cross"), 600))
