"""Every way of scoring gives every label."""

import numpy as np
import onnxruntime
import polars as pl
import pytest

from benchmarks.funnel import funnel
from ctrflow.errors import DataError, UsageError
from ctrflow.export.standalone import write_standalone
from ctrflow.scoring.batch import Options, score_files
from ctrflow.scoring.ranking.files import RankOptions, rank_files
from tests.helpers import write
from tests.serving.servers import serving

NAMES = ["probability", "probability_like", "probability_conversion"]
ROWS = funnel(300, seed=4).select("user", "ad", "site")
USERS = ROWS.select("user", "site")[:3].with_columns(pl.Series("worth", [1.0, 2.0, -1.0]))


@pytest.fixture(scope="module")
def expected(scorer):
    return pl.DataFrame(scorer.score_all(ROWS))


def assert_same(found, expected):
    np.testing.assert_allclose(np.array([found[name] for name in NAMES]).T, expected.select(NAMES), rtol=1e-4)


def test_the_api_gives_them_by_name_for_a_table_a_few_rows_and_a_context(scorer, expected):
    assert expected.columns == NAMES
    np.testing.assert_array_equal(scorer.score(ROWS), expected["probability"])
    assert_same(scorer.score_all(ROWS[:2].to_dicts()), expected[:2])
    assert {name: len(scores) for name, scores in scorer.score_all([]).items()} == dict.fromkeys(NAMES, 0)
    whole = pl.DataFrame(scorer.score_all(ROWS.with_columns(user=pl.lit("u1"))))
    assert scorer.split_model
    assert_same(scorer.score_all(ROWS.drop("user"), context={"user": "u1"}), whole)


def test_a_file_of_scores_has_them_all_and_may_be_written_again(scorer, expected, tmp_path):
    source, out = write(ROWS, tmp_path / "rows.csv"), tmp_path / "scores.csv"
    for _ in range(2):
        score_files(scorer, [source], out, Options(keep=["ad"]))
    assert pl.read_csv(out).columns == ["ad", *NAMES]
    assert_same(pl.read_csv(out), expected)


def test_the_standalone_file_has_an_output_for_each(scorer, expected, tmp_path):
    write_standalone(scorer.bundle, tmp_path / "model.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(NAMES, {c.name: c.to_numpy() for c in ROWS})
    assert_same(dict(zip(NAMES, outputs, strict=True)), expected)


def ranked(scorer, folder, items, by):
    files = [[write(rows, folder / name)] for name, rows in (("users.csv", USERS), ("items.csv", items))]
    exclude = [[write(pl.DataFrame({"user": USERS["user"], "ad": "a7"}), folder / "seen.csv")]]
    rank_files(scorer, *files, folder / "top.parquet", RankOptions(5, ["user", "ad"], exclude, True, by))
    return pl.read_parquet(folder / "top.parquet")


@pytest.mark.parametrize("count", [20, 80], ids=["pair by pair", "split"])
@pytest.mark.parametrize(
    ("by", "formula"),
    [
        (None, pl.col("probability")),
        ("probability_conversion * ad.bid", pl.col("probability_conversion") * pl.col("ad.bid")),
        (
            "worth * (probability - 2.5 * probability_like)",
            pl.col("worth") * (pl.col(NAMES[0]) - 2.5 * pl.col(NAMES[1])),
        ),
    ],
)
def test_rank_orders_by_a_formula(scorer, tmp_path, count, by, formula):
    items = pl.DataFrame({"ad": [f"a{n % 60}" for n in range(count)], "ad.bid": np.linspace(3, 1, count)})
    pairs = USERS.join(items, how="cross", maintain_order="left_right").filter(pl.col("ad") != "a7")
    pairs = pairs.with_columns(**scorer.score_all(pairs, allow_drift=True)).with_columns(score=formula)
    best = pl.concat(rows.sort("score", descending=True)[:5] for rows in pairs.partition_by("user"))
    top = ranked(scorer, tmp_path, items, by)
    assert top.columns == ["user", "ad", "rank", *NAMES, *(["score"] if by else [])]
    assert top["ad"].to_list() == best["ad"].to_list()
    assert_same(top, best)
    np.testing.assert_allclose(top[top.columns[-1] if by else "probability"], best["score"], rtol=1e-3)


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        ("probability_lik", UsageError, "Did you mean 'probability_like'"),
        ("probability * bids", DataError, "has a column 'bids'. Did you mean 'bid'"),
        ("probability * bid", DataError, "items.csv: column 'bid' has an empty"),
        ("probability * ad", DataError, "items.csv: column 'ad': 'a1'"),
        ("probability *", UsageError, "is no formula"),
        ("max(probability, 1)", UsageError, "can't use 'max"),
    ],
)
def test_a_wrong_formula_is_refused_by_name(scorer, tmp_path, by, error, message):
    with pytest.raises(error, match=message):
        ranked(scorer, tmp_path, pl.DataFrame({"ad": ["a1", "a2"], "bid": [1.0, None]}), by)
    assert not (tmp_path / "top.parquet").exists()


def test_both_of_the_servers_protocols_give_them_all(project, expected, tmp_path):
    best = expected.sort("probability", descending=True)[:4]
    inputs = [{"name": c.name, "shape": [len(c)], "datatype": "BYTES", "data": c.to_list()} for c in ROWS]
    with serving(tmp_path, "--model", project.root, "--workers", 1, "--name", "m") as server:
        assert_same(server.score(ROWS.to_dicts()), expected)
        assert_same(server.score(ROWS.to_dicts(), top=4), best)
        assert server.score([])["probability_like"] == []
        outputs = server.call("/v2/models/m/infer", {"inputs": inputs})[1]["outputs"]
        assert_same({output["name"]: output["data"] for output in outputs}, expected)
        assert [output["name"] for output in server.call("/v2/models/m")[1]["outputs"]] == NAMES
        assert set(NAMES) <= set(server.call("/openapi.json")[1]["components"]["schemas"]["Answer"]["properties"])
