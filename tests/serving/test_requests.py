"""What one running server answers, and what it refuses."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import polars as pl
import pytest
import tritonclient.http as triton
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from openapi_spec_validator import validate
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ctrflow.cli.serve import serve
from ctrflow.errors import UsageError
from ctrflow.serving.options import MAX_BODY_BYTES, MAX_ROWS
from tests.serving.servers import wait_for

SHARED = ["time", "user", "device"]


def same(scores, expected):
    np.testing.assert_allclose(scores, expected, atol=1e-6, rtol=0)


def one_user(rows):
    """-> the context, the candidates, and the whole rows that they stand for."""
    context = rows[SHARED].row(0, named=True)
    whole = rows.with_columns(pl.lit(value).alias(name) for name, value in context.items())
    return context, rows.drop(SHARED), whole


def tensor(name, values, binary=True):
    made = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values, binary_data=binary)


def tensors(frame, binary=True):
    # JSON has no NaN, so there a missing number is empty text.
    frame = frame if binary else frame.cast(pl.String)
    frame = frame.with_columns(pl.col(pl.String).fill_null(""))
    return [tensor(column.name, column.to_numpy(), binary) for column in frame]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def test_every_form_of_request_gives_the_scores_of_the_api(server, scorer, rows):
    answer = server.score(rows.to_dicts())
    assert answer.keys() == {"probability", "version"} and answer["version"] == 1
    same(answer["probability"], scorer.score(rows))
    same(server.score(rows.to_dict(as_series=False))["probability"], scorer.score(rows))
    context, candidates, whole = one_user(rows)
    same(server.score(candidates.to_dicts(), context=context)["probability"], scorer.score(whole))
    assert server.score([]) == {"probability": [], "version": 1}
    saved_on_windows = json.dumps({"rows": rows.to_dicts()}).encode("utf-8-sig")
    assert server.call("/score", saved_on_windows) == (200, answer)


def test_top_gives_the_best_rows_first(server, rows):
    scores = server.score(rows.to_dicts())["probability"]
    best = server.score(rows.to_dicts(), top=5)
    assert best["probability"] == sorted(scores, reverse=True)[:5] == [scores[index] for index in best["index"]]
    assert len(server.score(rows.to_dicts(), top=1000)["index"]) == len(rows)


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_same_scores(client, scorer, rows, binary):
    outputs = None if binary else [triton.InferRequestedOutput("probability", binary_data=False)]
    result = client.infer("ctrflow", tensors(rows, binary), outputs=outputs, request_id="r1")
    same(result.as_numpy("probability"), scorer.score(rows))
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r1", "1")

    _, candidates, whole = one_user(rows)
    inputs = tensors(rows[SHARED].head(1), binary) + tensors(candidates, binary)
    result = client.infer("ctrflow", inputs, model_version="1", parameters={"top": 3})
    same(result.as_numpy("probability"), np.sort(scorer.score(whole))[::-1][:3])
    same(result.as_numpy("probability"), scorer.score(whole)[result.as_numpy("index")])


def test_tritons_client_reads_the_metadata_and_the_refusals(client, scorer, rows):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("ctrflow")
    assert not client.is_model_ready("other") and not client.is_model_ready("ctrflow", "7")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    inputs = {entry["name"]: entry["datatype"] for entry in client.get_model_metadata("ctrflow")["inputs"]}
    assert list(inputs) == scorer.columns and (inputs["price"], inputs["user"]) == ("FP64", "BYTES")

    price = tensor("price", rows["price"].to_numpy().astype(np.float32)[:, None])
    same(client.infer("ctrflow", [*tensors(rows.drop("price")), price]).as_numpy("probability"), scorer.score(rows))
    for wrong, message in [
        (tensor("user", np.ones(len(rows), np.float32)), "'user' is FP32"),
        (tensor("user", np.ones(3, np.int64)), "'user' has 3 values for 60 rows"),
        (tensor("user", np.array([b"\xff"] * len(rows), object)), "'user' holds bytes that are no text"),
    ]:
        with pytest.raises(InferenceServerException, match=message):
            client.infer("ctrflow", [*tensors(rows.drop("user")), wrong])


@pytest.mark.parametrize(
    ("column", "value", "cure"), [("price", "dear", "a number"), ("time", "soon", "a time"), ("user", ["u1"], "one id")]
)
def test_a_bad_cell_is_named_with_a_cure_for_a_caller(server, rows, column, value, cure):
    records = rows.to_dicts()
    records[37][column] = records[50][column] = value
    status, refusal = server.call("/score", {"rows": records})
    assert (status, refusal["row"], refusal["column"]) == (422, 37, column)
    assert refusal["error"].startswith(f"row 37: column '{column}' can't take {json.dumps(value)}. Send {cure}")
    status, refusal = server.call("/score", {"rows": rows.drop(column).to_dicts(), "context": {column: value}})
    assert status == 422 and refusal["error"].startswith(f"context: column '{column}'")


def test_a_wrong_request_is_told_what_to_send(server, rows):
    records = rows.to_dicts()
    for body, status, words in [
        ({"rows": rows.rename({"price": "prize"}).to_dicts()}, 422, "no column 'price'. Did you mean 'prize'?"),
        ({"rows": records, "context": {"user": "u1"}}, 422, "'user' is in both"),
        ({"rows": [records[0], records[1] | {"user": {"id": 1}}]}, 422, "rows[1]"),
        ({"rows": records, "top_k": 3}, 422, "top_k"),
        ({"rows": records, "top": 0}, 422, "top"),
        ('{"rows": [{"price": NaN}]}', 400, "null for NaN"),
        (b'{"rows": [{"user": "\xff"}]}', 400, "UTF-8"),
        ({"rows": [{}] * (MAX_ROWS + 1)}, 413, "limit of 10,000"),
        ({"rows": [{}] * 1000, "context": {"user": "u" * 500_000}}, 413, "smaller context"),
    ]:
        answer = server.call("/score", body)
        assert answer[0] == status and words in answer[1]["error"], answer
    assert [server.call(path)[0] for path in ("/score", "/nowhere", "/ready")] == [405, 404, 200]


VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(column=st.sampled_from(["user", "price"]), cell=VALUES | st.lists(VALUES, max_size=3))
def test_any_cell_is_scored_or_named(server, rows, column, cell):
    first, second = rows.head(2).to_dicts()
    status, answer = server.call("/score", {"rows": [first, second | {column: cell}]})
    if status == 200:
        assert len(answer["probability"]) == 2 and 0 <= answer["probability"][1] <= 1
    else:
        assert (status, answer["row"], answer["column"]) == (422, 1, column)


def test_a_large_body_is_refused_before_it_is_sent_or_once_it_passes_the_limit(server):
    assert server.call("/score", b"", {"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413
    assert server.call("/score", iter([b" " * (1 << 20)] * 17))[0] == 413


def test_a_web_page_can_not_call_it(server, rows):
    body = {"rows": rows.to_dicts()}
    assert server.call("/score", body, {"Content-Type": "text/plain"})[0] == 415
    assert server.call("/score", body, {"Content-Type": None, "Origin": "https://shop.example"})[0] == 403
    assert server.call("/docs", headers={"Host": f"shop.example:{server.port}"})[0] == 403
    assert server.call("/health", headers={"Host": "shop.example"}) == (200, {"status": "ok"})
    own = f"localhost:{server.port}"
    assert server.call("/score", body, {"Host": own, "Origin": f"http://{own}"})[0] == 200


def test_overload_is_shed_and_slow_uploads_hold_no_place(server, rows):
    body = json.dumps({"rows": rows.to_dicts() * 30})
    with ThreadPoolExecutor(24) as pool:
        statuses = list(pool.map(lambda _: server.call("/score", body)[0], range(24)))
    assert set(statuses) == {200, 503}
    assert server.metric("ctrflow_requests_total", status="503") == statuses.count(503)

    stalled = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(8)]
    for connection in stalled:
        connection.request("POST", "/score", b"{", {"Content-Length": "100"})
    assert server.score(rows.to_dicts())["version"] == 1
    for connection in stalled:
        connection.close()


def test_drift_is_reported_and_never_refused(server, rows):
    broken = [row | {"site": f"new{number}"} for number, row in enumerate(rows.to_dicts() * 25)]

    def is_reported():
        server.score(broken)
        return server.metric("ctrflow_drift_alert", column="site")

    wait_for(is_reported)
    unknown = "ctrflow_drift_unknown_share"
    assert server.metric(unknown, column="site") > 0.1 > server.metric(unknown, column="device")


def test_the_openapi_document_is_valid_and_has_the_models_columns(server, scorer):
    _, document = server.call("/openapi.json")
    validate(document)
    assert list(document["components"]["schemas"]["Columns"]["properties"]) == scorer.columns
    example = document["paths"]["/score"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert server.call("/score", example)[0] == 200


def test_a_server_that_can_not_start_says_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refusal(*options, **variables):
        error = CliRunner().invoke(serve, list(map(str, options)), env=variables).exception
        assert isinstance(error, UsageError)
        return str(error)

    # With no model to serve, it could not listen even if the rule were broken.
    assert "callers must send a token" in refusal("--host", "0.0.0.0")
    assert "a token is one line" in refusal(CTRFLOW_TOKEN="")
    with closing(socket.create_server(("127.0.0.1", 0))) as taken:
        assert "another --host or --port" in refusal("--port", taken.getsockname()[1])
