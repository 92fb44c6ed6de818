"""Text and vectors through the whole product."""

import pickle
import shutil

import numpy as np
import onnxruntime
import polars as pl
import pytest

import ctrflow
from ctrflow.errors import DataError, UsageError
from ctrflow.export.standalone import write_standalone
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import Encoder
from ctrflow.features.sentences.model import SentenceModel
from ctrflow.layout import Examples
from ctrflow.report.explain import contributions, importance, pair_strengths
from ctrflow.scoring.ranking.files import RankOptions, rank_files
from tests.features.content_log import LENGTH, ads, content_log, content_project, tiny_encoder
from tests.helpers import change, make_project, report, run_stages, write
from tests.serving.servers import serving

KINDS = {"features.headline": {"kind": "text", "encoder": "encoder"}, "features.picture": {"kind": "vector"}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("content")
    tiny_encoder(root / "encoder")
    return run_stages(content_project(root, KINDS | {"encode.warm_start": True}))


@pytest.fixture(scope="module")
def scorer(project):
    return ctrflow.load(project.root)


@pytest.fixture
def copy(project, tmp_path):
    shutil.copytree(project.root, tmp_path, dirs_exist_ok=True)
    copied = type(project)(tmp_path)
    change(copied, {"data.path": "data/log"})
    return copied


@pytest.fixture
def embedded(monkeypatch):
    """Every text that a sentence model is run on."""
    texts = []
    embed = SentenceModel.embed
    monkeypatch.setattr(SentenceModel, "embed", lambda self, given: texts.extend(given) or embed(self, given))
    return texts


def new_rows(count=300):
    return content_log(count, day=99).drop("click", "ad")


def test_new_ads_are_scored_by_their_content(project, scorer):
    assert report(project, "metrics")["auc"] > 0.78
    row = {"device": "tv", "time": 1_700_000_000, "picture": [3.0] * LENGTH}
    headlines = ["news about the weather today", "news about the weather FREE", "news about the weather 免费"]
    plain, free, chinese = scorer.score({"headline": headlines}, context=row)
    assert min(free, chinese) > plain + 0.15
    # No word of training says so. Only the encoder knows that this is "free".
    synonym, nonsense = scorer.score({"headline": ["about the weather gratis", "about the weather xyz"]}, context=row)
    assert synonym > nonsense


def test_a_score_is_the_same_by_every_way_in(scorer, tmp_path):
    rows = new_rows()
    is_filled = pl.int_range(pl.len()) % 7 > 0
    rows = rows.with_columns(pl.when(is_filled).then(pl.col("headline", "picture")))
    expected = scorer.score(rows)
    pandas = rows.to_pandas()
    for table in (
        rows.to_dicts(),
        rows.to_dict(as_series=False),
        pandas,
        rows.cast({"picture": pl.Array(pl.Float32, 6)}),
    ):
        np.testing.assert_allclose(scorer.score(table), expected, atol=1e-6)
    np.testing.assert_allclose([scorer.score(row)[0] for row in rows[:9].to_dicts()], expected[:9], atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(scorer)).score(rows), expected, atol=1e-6)
    pandas.to_csv(tmp_path / "printed.csv", index=False)
    for path in (tmp_path / "printed.csv", write(rows, tmp_path / "rows.jsonl")):
        (parse,) = scorer.reader.blocks(path, path.name)
        np.testing.assert_allclose(scorer.score_typed(parse().rows), expected, atol=1e-3)


def test_a_wrong_length_is_a_bad_row_and_an_empty_column_is_a_broken_feed(scorer):
    rows = new_rows().to_dicts()
    rows[4]["picture"] = [1.0, 2.0]
    with pytest.raises(DataError, match=r"row 4: column 'picture'.* a length of 2, and this column's vectors have 6"):
        scorer.score(rows)
    for name in ("picture", "headline"):
        mostly_empty = new_rows().with_columns(pl.when(pl.int_range(pl.len()) % 5 == 0).then(name))
        with pytest.raises(DataError, match=f"'{name}' is 80% missing"):
            scorer.score(mostly_empty)


def test_a_bundle_scores_by_itself_and_encodes_only_new_texts(copy, scorer, tmp_path_factory, embedded):
    bundle = tmp_path_factory.mktemp("elsewhere") / "bundle"
    scorer.bundle.copy_to(bundle)
    alone = ctrflow.load(bundle)
    shutil.rmtree(bundle)
    rows = content_log(4000)[:50].drop("click")
    alone.score(rows)
    assert embedded == []
    for _ in range(2):
        alone.score(rows.with_columns(headline=pl.lit("never seen before")), allow_drift=True)
    assert embedded == ["never seen before"]


def test_a_warm_start_keeps_the_encoding_and_encodes_only_new_texts(project, copy, embedded):
    write(content_log(4000, day=1), copy.root / "data/log/1.parquet")
    run_stages(copy)
    old_texts, new_texts = (set(content_log(4000, day)["headline"]) for day in (0, 1))
    assert sorted(embedded) == sorted(new_texts - old_texts)
    assert report(copy, "train")["warm_start"] and report(copy, "metrics")["auc"] > 0.78
    rows = next(held_out_rows(project.encoded, "test"))
    before, after = (Encoder.load(each.encoded).encode(rows) for each in (project, copy))
    np.testing.assert_allclose(after[1], before[1], atol=1e-6)


def test_a_changed_encoder_reruns_the_encode_stage_and_ends_a_warm_start(project, copy):
    tiny_encoder(copy.root / "encoder", seed=1)
    write(content_log(4000, day=1), copy.root / "data/log/1.parquet")
    with pytest.raises(UsageError, match="the encoder of 'headline' has changed"):
        run_stages(copy, "encode")
    assert (copy.code / "encode").read_text() != (project.code / "encode").read_text()


def test_they_are_explained(project, scorer):
    rows = pl.concat(held_out_rows(project.encoded, "test"))
    test = Examples.map(project.encoded / "test")
    first, second, *_ = importance(scorer, rows, test.clicks, test.weights)
    assert {first["column"], second["column"]} == {"headline", "picture"}
    assert any("headline" in pair["fields"] for pair in pair_strengths(scorer, rows))
    (explained,) = contributions(scorer, rows[:1], rows)
    logit = explained["base"] + sum(explained["contributions"].values())
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(scorer.score_typed(rows[:1])[0], abs=1e-4)


def test_rank_agrees_with_plain_scoring(scorer, tmp_path):
    rows = new_rows(40)
    users, items = rows["device", "time"][:3], rows["headline", "picture"]
    tables = [write(users, tmp_path / "users.csv")], [write(items, tmp_path / "items.parquet")]
    rank_files(scorer, *tables, tmp_path / "top.parquet", RankOptions(5))
    plain = scorer.score(users.join(items, how="cross", maintain_order="left_right"), allow_drift=True)
    best = -np.sort(-plain.reshape(3, 40))[:, :5]
    np.testing.assert_allclose(pl.read_parquet(tmp_path / "top.parquet")["probability"], best.ravel(), atol=1e-5)


def test_the_server_takes_them_in_both_protocols(project, scorer, tmp_path):
    rows = new_rows(5)
    with serving(tmp_path, "--model", project.root, "--workers", 1) as server:
        np.testing.assert_allclose(server.score(rows.to_dicts())["probability"], scorer.score(rows), atol=1e-6)
        status, refusal = server.call("/score", {"rows": [rows.row(0, named=True) | {"picture": [0.5]}]})
        assert status == 422 and "a list of 6 finite numbers" in str(refusal)
        inputs = {tensor["name"]: tensor for tensor in server.call("/v2/models/ctrflow")[1]["inputs"]}
        assert inputs["picture"] == {"name": "picture", "datatype": "FP32", "shape": [-1, LENGTH]}
        for name, tensor in inputs.items():
            tensor["shape"][0] = len(rows)
            tensor["data"] = rows[name].to_list()
        answer = server.call("/v2/models/ctrflow/infer", {"inputs": list(inputs.values())})[1]
        np.testing.assert_allclose(answer["outputs"][0]["data"], scorer.score(rows), atol=1e-6)


def test_a_standalone_file_refuses_text_by_name(scorer, tmp_path):
    with pytest.raises(UsageError, match=r"can't hold 'headline.*of kind text"):
        write_standalone(scorer.bundle, tmp_path / "model.onnx")


def test_a_side_tables_vectors_train_and_go_into_a_standalone_file(tmp_path):
    catalogue = ads(300)
    rng = np.random.default_rng(0)
    shown = catalogue[rng.integers(300, size=4000)]
    log = shown.select("ad", click=rng.random(4000) < 1 / (1 + np.exp(-shown["logit"].to_numpy())))
    as_text = pl.col("picture").cast(pl.List(pl.String)).list.join(" ")
    table = {"path": str(write(catalogue[5:].select("ad", as_text), tmp_path / "ads.csv")), "key": "ad"}
    settings = {"data.side_tables": [table], "features.ad.kind": "ignore", "features.picture": {"kind": "vector"}}
    project = run_stages(make_project(tmp_path, log, settings | {"train.max_epochs": 10}))
    scorer = ctrflow.load(project.root)
    assert report(project, "metrics")["auc"] > 0.7 and scorer.columns == ["ad"]

    write_standalone(scorer.bundle, tmp_path / "model.onnx")
    pictures = np.array(catalogue["picture"].to_list(), np.float32)
    pictures[:5] = np.nan
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probability"], {"picture": pictures})
    np.testing.assert_allclose(scores, scorer.score(catalogue.select("ad")), atol=1e-5)
    keys = {"ad": catalogue["ad"].cast(str).to_numpy()}
    np.testing.assert_array_equal(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, keys)[0], scores)
