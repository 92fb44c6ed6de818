"""The standalone file of a model with lists, side tables, rates and a history."""

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import tritonclient.http as triton

from ctrflow.export.standalone import write_standalone
from tests.helpers import shell, write
from tests.scoring.shop import users_and_items
from tests.serving.servers import serving
from tests.serving.test_requests import tensors


@pytest.fixture(scope="module")
def session(shop_scorer, tmp_path_factory):
    path = tmp_path_factory.mktemp("standalone") / "model.onnx"
    write_standalone(shop_scorer.bundle, path)
    onnx.checker.check_model(path)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It warns of each input that may be left out.
    return onnxruntime.InferenceSession(path, options)


def padded(lists, blank=""):
    width = max(map(len, lists))
    return np.array([[*items, *[blank] * (width - len(items))] for items in lists], object if blank == "" else "f4")


def inputs_of(rows):
    inputs = {name: rows[name].cast(pl.String).fill_null("").to_numpy() for name in ("user", "device", "ad")}
    recent = [text.split("|") for text in rows["recent"].fill_null("")]
    numbers = {"time": rows["time"].cast(float).to_numpy(), "bid": rows["bid"].cast(pl.Float32).to_numpy()}
    return inputs | numbers | {"recent": padded(recent)}


def same(scores, expected):
    np.testing.assert_allclose(scores, expected, atol=1e-6, rtol=0)


def test_it_needs_only_what_the_scorer_needs(session, shop_scorer):
    assert {value.name for value in session.get_inputs()} == set(shop_scorer.columns)
    users, items = users_and_items(90, 90)
    rows = users.hstack(items)
    rows = pl.concat([rows, rows.clear(1), rows[:1].with_columns(user=None), rows[:1].with_columns(ad=None)])
    inputs = inputs_of(rows)
    same(session.run(None, inputs)[0], shop_scorer.score(rows))
    gaps = np.insert(inputs["recent"], [0, 2], "", axis=1)
    same(session.run(None, inputs | {"recent": gaps})[0], shop_scorer.score(rows))
    same(session.run(None, inputs | {"recent": gaps[:, :0]})[0], shop_scorer.score(rows.with_columns(recent=None)))


def test_a_rows_own_value_wins_over_the_side_tables(session, shop_scorer):
    users, items = users_and_items(3, 3)
    rows = users.hstack(items)
    own = {"brand": ["y", None, "new"], "size": [None, 9.0, 0.0], "tags": [["c"], [], ["a", "b"]]}
    expected = shop_scorer.score(rows.to_dict(as_series=False) | own | {"likes": [[], ["c:3", "z:1"], ["a:0.25"]]})
    given = {
        "brand": np.array(["y", "", "new"], object),
        "size": np.array(own["size"], np.float32),
        "tags": padded(own["tags"]),
        "likes": padded([[], ["c", "z"], ["a"]]),
        "likes:weights": padded([[], [3, 1], [0.25]], np.nan),
    }
    same(session.run(None, inputs_of(rows) | given)[0], expected)
    assert abs(expected - shop_scorer.score(rows)).min() > 1e-6


def test_the_commands_the_api_both_http_forms_and_the_file_agree(shop, shop_scorer, session, tmp_path):
    user, items = users_and_items(1, 80)
    rows = user.join(items, how="cross")
    context = user.row(0, named=True)
    expected = shop_scorer.score(rows)
    assert np.ptp(expected) > 0.01
    same(shop_scorer.score(items, context=context), expected)
    same(session.run(None, inputs_of(rows))[0], expected)

    shell(tmp_path, "ctrflow", "score", write(rows, tmp_path / "rows.csv"), "-o", "scores.csv", "--model", shop.root)
    same(pl.read_csv(tmp_path / "scores.csv")["probability"], expected)
    files = "--users", write(user, tmp_path / "user.csv"), "--items", write(items, tmp_path / "items.csv")
    shell(tmp_path, "ctrflow", "rank", *files, "--top", 80, "-o", "top.csv", "--model", shop.root)
    same(pl.read_csv(tmp_path / "top.csv")["probability"], np.sort(expected)[::-1])

    with serving(tmp_path, "--model", shop.root, "--workers", 1) as server:
        same(server.score(items.to_dicts(), context=context)["probability"], expected)
        with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
            same(client.infer("ctrflow", tensors(user) + tensors(items)).as_numpy("probability"), expected)
