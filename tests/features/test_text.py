import json

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.config.project import Project
from ctrflow.config.sections.features import Encode
from ctrflow.data.words import split_words, words_and_pairs
from ctrflow.errors import UsageError
from ctrflow.features.counting import Counts
from ctrflow.features.fitting import fit_encoder
from ctrflow.features.kinds.text import Words
from ctrflow.features.sentences import embedder
from ctrflow.features.sentences.model import SentenceModel
from ctrflow.layout import MISSING, RESERVED, UNKNOWN
from ctrflow.onboarding.first_settings import first_settings
from ctrflow.pipeline.sentence_models import fetch_encoder
from tests.features.content_log import GOOD, PLAIN, WIDTH, bert_weights, content_log, tiny_encoder
from tests.helpers import keyed, write


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t MISS it: $5!", "don't miss it : $ 5 !"),
        ("Ｆｒｅｅ  Cafe\u0301\u200b🔥", "free café 🔥"),
        ("Привет, мир", "привет , мир"),
        ("免费iPhone手机", "免 费 iphone 手 机"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("مرحبا بالعالم", "مرحبا بالعالم"),
        ("무료 배송", "무료 배송"),
        ("ที่นี่", "ที่ นี่"),
    ],
)
def test_words_in_any_script(text, words):
    assert split_words(pl.Series([text]), 50).to_list() == [words.split()]


def test_pairs_stay_within_a_text_and_its_first_words():
    terms = words_and_pairs(split_words(pl.Series(["a b c d", None, "e", "f g"]), 3))
    assert terms["term"].to_list() == ["a", "b", "c", "a b", "b c", "e", "f", "g", "f g"]
    assert terms["text"].to_list() == [0] * 5 + [2] + [3] * 3


def fitted(folder, *shards):
    counts = Counts(folder, [Words(name="t", columns=["t"], table="t", most_words=6)])
    for number, texts in enumerate(shards):
        counts.add(number, pl.DataFrame({"t": texts}, {"t": pl.String}))
    return fit_encoder(counts, {"t": 1}, Encode(min_count=2), 100, None)


TEXTS = ["the cat"] * 50 + ["the dog", "the dog", "the bird sang", "the cow", None]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("counts"), TEXTS)


def test_a_term_weighs_by_its_distinct_texts_whatever_the_shards(encoder, tmp_path):
    assert set(encoder.vocabulary("t")) == {"the", "cat", "the cat", "dog", "the dog"}
    rows = pl.DataFrame({"t": ["The cat", "the dog", "a cow", None]})
    ids, x = encoder.encode(rows)
    assert x[0].tolist() == x[1].tolist() and x[0, 0] < x[0, 1] and np.square(x[0]).sum() == pytest.approx(1)
    assert ids[2:, 0].tolist() == [UNKNOWN, MISSING]
    for own, other in zip((ids, x), fitted(tmp_path, TEXTS[::2], TEXTS[1::2]).encode(rows), strict=True):
        np.testing.assert_array_equal(own, other)


@given(texts=st.lists(st.none() | st.text("the catdog免🔥\0\n") | st.text(), max_size=6))
def test_any_text_is_encoded_as_it_would_be_alone(encoder, texts):
    rows = pl.DataFrame({"t": texts}, {"t": pl.String})
    ids, x = encoder.encode(rows)
    assert np.isfinite(x).all() and (x[:, 0] > 0).all()
    for row in range(len(rows)):
        alone = encoder.encode(rows[row : row + 1])
        assert (alone[0][0] == ids[row]).all() and (alone[1][0] == x[row]).all()


def test_a_rare_text_keeps_only_the_terms_that_it_shares(tmp_path):
    encoder = fitted(tmp_path, ["common"] * 9000 + ["rare one", "rare two"] * 3)
    assert set(encoder.vocabulary("t")) == {"common", "rare"}


def test_a_column_with_no_text_yet_has_no_terms(tmp_path):
    encoder = fitted(tmp_path, [None, None])
    assert encoder.layout.table_rows == RESERVED and encoder.encode(pl.DataFrame({"t": ["new"]}))[0] == UNKNOWN


def torch_states(ids):
    """The tiny BERT by torch's own layer."""
    weights = {name.removeprefix("encoder.layer.0."): torch.tensor(array) for name, array in bert_weights(0).items()}
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, 32, 0.0, "gelu", 1e-12).eval()
    names = {"self_attn.out_proj": "attention.output.dense", "norm1": "attention.output.LayerNorm"}
    names |= {"linear1": "intermediate.dense", "linear2": "output.dense", "norm2": "output.LayerNorm"}
    state = {}
    for part in ("weight", "bias"):
        state |= {f"{own}.{part}": weights[f"{name}.{part}"] for own, name in names.items()}
        heads = [weights[f"attention.self.{name}.{part}"] for name in ("query", "key", "value")]
        state[f"self_attn.in_proj_{part}"] = torch.cat(heads)
    layer.load_state_dict(state)
    x = weights["embeddings.word_embeddings.weight"][ids] + weights["embeddings.token_type_embeddings.weight"][0]
    x = x + weights["embeddings.position_embeddings.weight"][: len(ids)]
    norm = weights["embeddings.LayerNorm.weight"], weights["embeddings.LayerNorm.bias"]
    return layer(torch.nn.functional.layer_norm(x, [WIDTH], *norm, 1e-12)).detach().numpy()


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_a_bert_with_no_onnx_file_is_converted_and_pooled_as_it_says(tmp_path, pooling):
    folder = tiny_encoder(tmp_path / "bert", as_onnx=False)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    model = SentenceModel(fetch_encoder(Project(tmp_path), "bert"))
    vectors = model.embed(["news", f"{GOOD[0]} {PLAIN[0]} {GOOD[1]}", " ", "word " * 5000])
    states = torch_states([1, 4, 2])
    pooled = states.mean(0) if pooling == "mean_tokens" else states[0]
    np.testing.assert_allclose(vectors[1], pooled / np.linalg.norm(pooled), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1, 0, 1], atol=1e-5)


def test_scoring_remembers_only_the_latest_texts(tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "RECENT_TEXTS", 3)
    tiny_encoder(tmp_path / "encoder")
    remembering = embedder.Embedder(fetch_encoder(Project(tmp_path), "encoder"))
    for texts in (PLAIN[:2], PLAIN + PLAIN[:1], PLAIN[::-1], []):
        vectors = remembering.vectors(pl.Series(texts, dtype=pl.String))
        np.testing.assert_allclose(vectors, remembering.model.embed(texts), atol=1e-6)
        assert len(remembering._recent) <= 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("model.onnx", None, "has no onnx/model.onnx or model.onnx"),
        ("model.onnx", "no graph", "can't be run"),
        ("tokenizer.json", "{}", "can't be run"),
    ],
)
def test_a_folder_that_is_no_encoder_is_refused_with_the_reason(tmp_path, name, content, message):
    path = tiny_encoder(tmp_path / "encoder") / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(UsageError, match=message):
        fetch_encoder(Project(tmp_path), "encoder")
    with pytest.raises(UsageError, match="is no folder"):
        fetch_encoder(Project(tmp_path), "./elsewhere")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_init_tells_text_and_vectors_from_ids_and_lists(tmp_path, suffix):
    rng = np.random.default_rng(0)
    rows = content_log(600).drop("time", "ad")
    numbers = rng.integers(60, size=600)

    def lists(make):
        return pl.Series([make().tolist() for _ in numbers])

    expected = {
        "headline": ("text", rows["headline"].scatter(range(0, 600, 10), "Rain again | The Daily News")),
        "c1": ("text", rows["headline"]),
        "c2": ("text", [f"今天的天气真是非常好{number}" for number in numbers]),
        "query": ("text", [f"red shoes{number}" for number in numbers]),
        "item_id": ("categorical", [f"The Long Name of a Film ({number})" for number in numbers]),
        "city": ("categorical", [f"San Town{number}" for number in numbers]),
        "answer": ("categorical", [f"I would rather not say {number % 3}" for number in numbers]),
        "url": ("categorical", [f"https://example.com/the-long-name-of-page/{number}" for number in numbers]),
        "genres": ("multi", [f"Film Noir|Science Fiction|Tales of the {number}" for number in numbers]),
        "picture": ("vector", rows["picture"]),
        "int8": ("vector", lists(lambda: rng.integers(-128, 128, 8))),
        "seen": ("multi", lists(lambda: rng.integers(900, size=8))),
        "hashes": ("multi", lists(lambda: rng.integers(-(2**31), 2**31, 8))),
        "seen_as_floats": ("multi", lists(lambda: rng.integers(900, size=rng.integers(1, 8)) / 1)),
        "ragged": ("ignore", lists(lambda: rng.random(rng.integers(1, 8)))),
        "price": ("numeric", rng.random(600)),
    }
    rows = rows.with_columns(pl.Series(name, cells) for name, (_, cells) in expected.items())
    if suffix == "csv":
        rows = rows.with_columns(pl.Series(c.name, map(str, c.to_list())) for c in rows if c.dtype == pl.List)
    settings, _ = first_settings(tmp_path, None, keyed({"data.path": str(write(rows, tmp_path / f"log.{suffix}"))}))
    assert {name: settings.features[name].kind for name in expected} == {n: kind for n, (kind, _) in expected.items()}
    assert settings.features["picture"].length == 6
