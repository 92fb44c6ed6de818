#!/usr/bin/env python3
"""Train and score one peer on CSV files with a header, and print its figures as one JSON line.

    python peers.py fuxictr|rechub|rechub_dcn_v2|deepctr|lightgbm TRAIN VALID TEST [options]

Run it in a virtual environment of its own:
    pip install torch==2.13.0 fuxictr torch-rechub deepctr-torch lightgbm onnx onnxscript onnxruntime

The neural peers are shown at their best: Polars does their encoding (log-squared buckets for
--numeric columns, a minimum count for all), batches are sliced from memory, and torch-rechub scores
through its own ONNX export on onnxruntime. `score_rows_per_s` runs from the raw TEST file to
probabilities, with the model already loaded; `train_rows_per_s` leaves encoding out.
"""

import argparse
import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from unittest import mock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import polars as pl
import torch
from sklearn.metrics import log_loss, roc_auc_score


class Batches:
    """Column dicts of `size` rows, reshuffled on every pass; counts the rows that it hands out."""

    def __init__(self, ids, labels, size, shuffle, wrap):
        self.ids, self.labels = torch.from_numpy(ids), torch.from_numpy(labels)
        self.size, self.shuffle, self.wrap = size, shuffle, wrap
        self.rows = self.seconds = 0

    def __len__(self):
        return -(-len(self.labels) // self.size)

    def __iter__(self):
        count, start = len(self.labels), time.perf_counter()
        order = torch.randperm(count) if self.shuffle else torch.arange(count)
        for rows in order.split(self.size):
            columns = self.ids[rows].T.long().contiguous()
            yield self.wrap({f"f{i}": c for i, c in enumerate(columns)}, self.labels[rows])
        self.rows += count
        self.seconds += time.perf_counter() - start


def fuxictr(args, sizes, train, valid, scratch):
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch import layers
    from fuxictr.pytorch.models import BaseModel

    fields = FeatureMap("peer", scratch)
    fields.labels, fields.default_emb_dim, fields.num_fields = ["y"], args.dim, len(sizes)
    for i, size in enumerate(sizes):
        fields.features[f"f{i}"] = {"type": "categorical", "source": "", "vocab_size": size}

    class Model(BaseModel):
        def forward(self, batch):
            columns = self.get_inputs(batch)
            vectors = self.table(columns)
            return {"y_pred": (self.wide(columns, vectors) + self.deep(vectors.flatten(1))).sigmoid()}

    model = Model(fields, verbose=0, model_root=scratch, metrics=["AUC"], embedding_regularizer=args.l2)
    model.table = layers.FeatureEmbedding(fields, args.dim)
    model.wide = layers.FactorizationMachine(fields)
    model.deep = layers.MLP_Block(
        len(sizes) * args.dim, args.hidden, output_dim=1, dropout_rates=args.dropout, batch_norm=args.batch_norm
    )
    model.compile("adam", "binary_crossentropy", args.lr)
    model.reset_parameters()
    os.makedirs(model.model_dir)

    def wrap(columns, labels):
        return columns | {"y": labels}

    batches = Batches(*train, args.batch, True, wrap)
    model.fit(batches, args.epochs, Batches(*valid, 4096, False, wrap))

    def predict(ids):
        return model.predict(Batches(ids, np.zeros(len(ids), np.float32), 4096, False, wrap))

    return predict, batches.rows, batches.seconds


def rechub(args, sizes, train, valid, scratch, cross=False):
    import onnxruntime
    from torch_rechub.basic.features import SparseFeature
    from torch_rechub.models.ranking import DCNv2, DeepFM
    from torch_rechub.trainers import CTRTrainer

    fields = [SparseFeature(f"f{i}", size, args.dim) for i, size in enumerate(sizes)]
    mlp = {"dims": args.hidden, "dropout": args.dropout}  # Its MLP always has batch norm.
    if cross:
        model = DCNv2(fields, args.cross_layers, mlp, low_rank=args.rank, num_experts=args.experts)
    else:
        model = DeepFM(fields, fields, mlp)
    optimizer = {"lr": args.lr, "weight_decay": args.l2}
    trainer = CTRTrainer(
        model, optimizer_params=optimizer, n_epoch=args.epochs, earlystop_patience=2, model_path=scratch
    )
    batches = Batches(*train, args.batch, True, lambda *pair: pair)
    trainer.fit(batches, Batches(*valid, 4096, False, lambda *pair: pair))
    model.load_state_dict(trainer.early_stopper.best_weights)
    trainer.export_onnx(f"{scratch}/model.onnx")
    session = onnxruntime.InferenceSession(f"{scratch}/model.onnx")

    def predict(ids):
        blocks = (ids[at : at + 1024].T.astype(np.int64, order="C") for at in range(0, len(ids), 1024))
        return np.concatenate([session.run(None, {f"f{i}": c for i, c in enumerate(b)})[0] for b in blocks])

    return predict, batches.rows, batches.seconds


def rechub_dcn_v2(*arguments):
    """Its cross layers mix four low-rank experts by default. With --experts 1 they are the nearest to ctrflow's."""
    return rechub(*arguments, cross=True)


def deepctr(args, sizes, train, valid, scratch):
    with mock.patch("threading.Thread.start"):  # its import otherwise starts an online version check
        from deepctr_torch.inputs import SparseFeat
        from deepctr_torch.models import DeepFM

    fields = [SparseFeat(f"f{i}", size, args.dim) for i, size in enumerate(sizes)]
    model = DeepFM(
        fields, fields, dnn_hidden_units=args.hidden, dnn_dropout=args.dropout, dnn_use_bn=args.batch_norm,
        l2_reg_embedding=args.l2, seed=args.seed,
    )  # fmt: skip
    model.compile(torch.optim.Adam(model.parameters(), args.lr), "binary_crossentropy")
    scores, seconds, path = [], 0.0, f"{scratch}/best.pt"
    while len(scores) < args.epochs and (not scores or np.argmax(scores) >= len(scores) - 2):
        start = time.perf_counter()
        model.fit(list(train[0].T), train[1], batch_size=args.batch, verbose=0)
        seconds += time.perf_counter() - start
        scores.append(roc_auc_score(valid[1], model.predict(list(valid[0].T), 4096)))
        if scores[-1] == max(scores):
            torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return lambda ids: model.predict(list(ids.T), 4096).ravel(), len(scores) * len(train[1]), seconds


def lightgbm(args, sizes, train, valid, scratch):
    import lightgbm as lgb

    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 63, "feature_fraction": 0.5,
                "min_data_in_leaf": 50, "cat_smooth": 50, "seed": args.seed, "verbose": -1}  # fmt: skip
    start = time.perf_counter()
    data = lgb.Dataset(*train, categorical_feature=args.categorical)
    model = lgb.train(settings, data, 2000, [data.create_valid(*valid)], callbacks=[lgb.early_stopping(50)])
    return model.predict, len(train[1]), time.perf_counter() - start


def read_tokens(path, args):
    frame = pl.read_csv(path, infer_schema=False).drop(args.drop, strict=False)
    numbers = pl.col(args.numeric).cast(pl.Float64)
    buckets = pl.when(numbers > 2).then(numbers.log().pow(2) + 3).otherwise(numbers).floor().cast(pl.Int32)
    frame = frame.with_columns(buckets.fill_null(-(2**31)).name.keep()) if args.numeric else frame
    labels = frame[args.label].cast(pl.Float32).to_numpy(writable=True)
    return frame.drop(args.label).with_columns(pl.col(pl.String).fill_null("")), labels


def main():
    peers = {peer.__name__: peer for peer in (fuxictr, rechub, rechub_dcn_v2, deepctr, lightgbm)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", choices=peers)
    for name in ("train", "valid", "test"):
        parser.add_argument(name)
    parser.add_argument("--label", default="label")
    parser.add_argument("--numeric", nargs="*", default=[f"I{i}" for i in range(1, 14)])
    parser.add_argument("--drop", nargs="*", default=[])
    parser.add_argument("--hidden", nargs="+", type=int, default=[400, 400, 400])
    parser.add_argument("--batch-norm", action="store_true")
    defaults = {"dim": 10, "batch": 4096, "epochs": 1, "min-count": 10, "seed": 0, "lr": 1e-3, "l2": 1e-5}
    defaults |= {"dropout": 0.0, "cross-layers": 2, "rank": 32, "experts": 4}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    began = time.perf_counter()
    tokens, labels = read_tokens(args.train, args)
    kept = {c.name: c.value_counts(name="#").filter(pl.col("#") >= args.min_count)[c.name].sort() for c in tokens}
    args.categorical = [i for i, name in enumerate(kept) if name not in args.numeric]

    def encode(frame):
        return frame.select(
            pl.col(name).replace_strict(values, np.arange(1, len(values) + 1), default=0, return_dtype=pl.Int32)
            for name, values in kept.items()
        ).to_numpy(order="c", writable=True)

    def load(path):
        frame, truth = read_tokens(path, args)
        return encode(frame), truth

    train, valid = (encode(tokens), labels), load(args.valid)
    del tokens
    encode_s = time.perf_counter() - began
    sizes = [len(values) + 1 for values in kept.values()]
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        predict, rows, seconds = peers[args.peer](args, sizes, train, valid, scratch)
        start = time.perf_counter()
        ids, truth = load(args.test)
        loaded = time.perf_counter()
        scores = np.asarray(predict(ids), np.float64)
        done = time.perf_counter()
    print(json.dumps({
        "peer": args.peer, "features": sum(sizes), "epochs": rows // len(labels),
        "encode_s": round(encode_s, 2), "train_s": round(seconds, 2), "train_rows_per_s": round(rows / seconds),
        "score_rows_per_s": round(len(truth) / (done - start)),
        "model_rows_per_s": round(len(truth) / (done - loaded)),
        "auc": round(roc_auc_score(truth, scores), 5),
        "logloss": round(log_loss(truth, scores.clip(1e-7, 1 - 1e-7)), 5),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }))  # fmt: skip


if __name__ == "__main__":
    main()
