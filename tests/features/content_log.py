"""A log whose clicks follow each ad's headline and picture, and a tiny sentence model in a folder."""

import json
from functools import cache

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from tests.helpers import make_project, write

GOOD = ["free", "secret", "免费"]
PLAIN = ["news", "about", "the", "weather", "in", "town", "today", "café", "天气"]
LENGTH = 6
WIDTH = 16


def ads(count, first=0):
    rng = np.random.default_rng(first)
    is_catchy = rng.random(count) < 0.5
    headlines = [" ".join([*rng.choice(PLAIN, 4), rng.choice(GOOD if good else PLAIN)]) for good in is_catchy]
    # The entries have unlike scales, and the smallest is the one that counts.
    pictures = (rng.normal(size=(count, LENGTH)) * [0.001, 1, 1, 1, 50, 0] + 3).astype(np.float32)
    logits = 2 * is_catchy - 2 + 1200 * (pictures[:, 0] - 3)
    return pl.DataFrame(
        {"ad": np.arange(count) + first, "headline": headlines, "picture": pictures.tolist(), "logit": logits}
    )


def content_log(rows, day=0):
    """Every ad is new, so only its content can tell its clicks."""
    rng = np.random.default_rng([1, day])
    shown = ads(rows, first=day * rows)
    return shown.drop("logit").with_columns(
        device=rng.choice(["phone", "tv"], rows),
        time=1_700_000_000 + day * 86_400 + np.arange(rows) * 86_000 // rows,
        click=(rng.random(rows) < 1 / (1 + np.exp(-shown["logit"].to_numpy()))).astype(np.int8),
    )


def content_project(root, settings=None, days=1, rows=4000):
    for day in range(days):
        write(content_log(rows, day), root / f"data/log/{day}.parquet")
    chosen = {"data.path": str(root / "data/log"), "features.ad.kind": "ignore", "train.max_epochs": 10}
    return make_project(root, None, chosen | (settings or {}))


@cache
def bert_weights(seed):
    rng = np.random.default_rng(seed)
    layer = "encoder.layer.0"
    weights = {
        f"embeddings.{name}_embeddings.weight": rng.normal(size=(rows, WIDTH)) * scale
        for name, rows, scale in (("word", 20, 1), ("position", 128, 0.1), ("token_type", 2, 0.1))
    }
    linear = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    linear |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (32, WIDTH), "output.dense": (WIDTH, 32)}
    for name, shape in linear.items():
        weights[f"{layer}.{name}.weight"] = rng.normal(size=shape) * 0.2
        weights[f"{layer}.{name}.bias"] = rng.normal(size=shape[0]) * 0.1
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        weights[f"{name}.LayerNorm.weight"] = 1 + rng.normal(size=WIDTH) * 0.1
        weights[f"{name}.LayerNorm.bias"] = rng.normal(size=WIDTH) * 0.1
    return {name: array.astype(np.float32) for name, array in weights.items()}


CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": WIDTH,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "layer_norm_eps": 1e-12,
}


def tiny_encoder(folder, seed=0, as_onnx=True):
    """A BERT of one layer. To its tokenizer, "gratis" is the same as "free"."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    from ctrflow.export.bert import bert_as_onnx

    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = {word: number for number, word in enumerate(["[UNK]", *GOOD, *PLAIN])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer = normalizers.Replace("gratis", "free")
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    weights = folder / "model.safetensors"
    save_file(bert_weights(seed), weights)
    if as_onnx:
        (folder / "model.onnx").write_bytes(bert_as_onnx(CONFIG, weights))
        weights.unlink()
    else:
        (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder
