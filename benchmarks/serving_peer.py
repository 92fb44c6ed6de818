"""torch-rechub's DeepFM as ONNX behind FastAPI, for serving.py. It runs in the peers' virtual environment.

torch-rechub ships no encoder, so there are two. /score encodes with Polars, as peers.py does. /score-by-hand is written
for this one model: it looks ids up in dicts, encodes the user once, and has the ads' columns encoded beforehand.
The weights are untrained, which does not change the time that they take.
"""

import argparse
import os
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import polars as pl
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DeepFM
from torch_rechub.trainers import CTRTrainer

USER_FIELDS = ["hour", "weekday", "user", "age_group", "country", "device", "browser", "site", "position"]
AD_FIELDS = ["ad", "ad_category", "price"]


class ScoreRequest(BaseModel):
    context: dict
    rows: list[dict]


class Scores(BaseModel):
    probability: list[float]
    version: int


class Encoder:
    def __init__(self, data, history):
        self.history = history
        self.users = pl.read_parquet(data / "users.parquet")
        price_bucket = pl.col("price").log1p().pow(2).floor().cast(pl.Int32)
        self.ads = pl.read_parquet(data / "ads.parquet").with_columns(price_bucket)
        tokens = self.tokens(pl.read_parquet(data / "log.parquet"))
        self.values = {name: tokens[name].drop_nulls().unique() for name in USER_FIELDS + AD_FIELDS}
        self.ids = {name: {value: at for at, value in enumerate(values, 1)} for name, values in self.values.items()}
        self.user_columns = {row["user"]: row for row in self.users.to_dicts()}
        self.ad_ids = np.zeros((len(AD_FIELDS), len(self.ids["ad"]) + 1), np.int64)
        for ad in self.ads.to_dicts():
            self.ad_ids[:, self.ids["ad"][ad["ad"]]] = [self.ids[name].get(ad[name], 0) for name in AD_FIELDS]

    def tokens(self, frame):
        time = pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%SZ")
        frame = frame.join(self.users, "user", "left", maintain_order="left")
        frame = frame.join(self.ads, "ad", "left", maintain_order="left")
        return frame.with_columns(hour=time.dt.hour(), weekday=time.dt.weekday())

    def encode_history(self, ads, rows):
        ids = [self.ids["ad"].get(ad, 0) for ad in ads[-self.history :]]
        return np.tile(np.array(ids + [0] * (self.history - len(ids)), np.int64), (rows, 1))

    def with_polars(self, context, rows):
        shared = {name: pl.lit(value) for name, value in context.items() if name != "history"}
        encoded = self.tokens(pl.DataFrame(rows).with_columns(**shared)).select(
            pl.col(name).replace_strict(values, np.arange(1, len(values) + 1), default=0, return_dtype=pl.Int64)
            for name, values in self.values.items()
        )
        inputs = {column.name: column.to_numpy() for column in encoded}
        return inputs | {"history": self.encode_history(context["history"], len(rows))}

    def by_hand(self, context, rows):
        time = datetime.fromisoformat(context["time"])
        user = context | self.user_columns.get(context["user"], {}) | {"hour": time.hour, "weekday": time.isoweekday()}
        inputs = {name: np.full(len(rows), self.ids[name].get(user.get(name), 0)) for name in USER_FIELDS}
        ads = self.ids["ad"]
        inputs.update(zip(AD_FIELDS, self.ad_ids.take([ads.get(row["ad"], 0) for row in rows], 1), strict=True))
        return inputs | {"history": self.encode_history(context["history"], len(rows))}


def onnx_session(encoder, args):
    fields = [SparseFeature(name, len(values) + 1, args.dim) for name, values in encoder.values.items()]
    fields.append(SequenceFeature("history", len(encoder.ids["ad"]) + 1, args.dim, shared_with="ad", padding_idx=0))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # As in one worker of ctrflow's.
    with TemporaryDirectory() as scratch:
        trainer = CTRTrainer(DeepFM(fields, fields, {"dims": args.hidden}), model_path=scratch)
        trainer.export_onnx(f"{scratch}/model.onnx", seq_length=args.history)
        return onnxruntime.InferenceSession(f"{scratch}/model.onnx", options)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path)
    options.add_argument("--history", type=int, required=True)
    options.add_argument("--dim", type=int, required=True)
    options.add_argument("--hidden", type=int, nargs="+", required=True)
    args = options.parse_args()
    encoder = Encoder(args.data, args.history)
    session = onnx_session(encoder, args)
    app = FastAPI()

    @app.post("/score")
    async def score(request: ScoreRequest) -> Scores:
        inputs = encoder.with_polars(request.context, request.rows)
        return Scores(probability=session.run(None, inputs)[0].tolist(), version=1)

    @app.post("/score-by-hand")
    async def score_by_hand(request: ScoreRequest) -> Scores:
        inputs = encoder.by_hand(request.context, request.rows)
        return Scores(probability=session.run(None, inputs)[0].tolist(), version=1)

    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)


if __name__ == "__main__":
    main()
