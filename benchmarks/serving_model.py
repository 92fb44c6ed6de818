"""The model and the requests of serving.py and candidates.py. An earlier release can train it too."""

import numpy as np
import polars as pl
from ruamel.yaml import YAML

from benchmarks.harness import OPEN_GATE, project, run
from ctrflow.data.simulator import simulate

SIZES = (1, 100, 500, 5000)
HISTORY = 20
HIDDEN = [256, 128]
CONTEXT = ["time", "user", "device", "browser", "site", "position", "history"]


def write_data(folder, rows):
    log = simulate(rows).drop("true_probability", "latency_ms")
    earlier_ads = [pl.col("ad").shift(back) for back in range(1, HISTORY + 1)]
    log = log.with_columns(history=pl.concat_list(earlier_ads).list.drop_nulls().list.join("|"))
    folder.mkdir(parents=True, exist_ok=True)
    log["user", "age_group", "country"].unique("user", keep="first").write_parquet(folder / "users.parquet")
    log["ad", "ad_category", "price"].unique("ad", keep="first").write_parquet(folder / "ads.parquet")
    log[[*CONTEXT, "ad", "click"]].write_parquet(folder / "log.parquet")
    return log


def train(root, data):
    tables = [{"path": str(data / f"{key}s.parquet"), "key": key} for key in ("user", "ad")]
    settings = OPEN_GATE | {
        "data.side_tables": tables,
        "features.history": {"kind": "multi", "share": "ad", "max_length": HISTORY},
        "model.hidden": HIDDEN,
        "train.max_epochs": 1,
        "train.search_trials": 1,
    }
    project(root, "--data", data / "log.parquet", "--label", "click", settings=settings)
    # Neither the peer nor the last release computes rates or histories, so without them all have the same network.
    params = YAML().load(root / "params.yaml")
    for name, feature in list(params["features"].items()):
        if feature["kind"] in ("rate", "history"):
            del params["features"][name]
    params["features"]["position"] = {"kind": "categorical"}
    YAML().dump(params, root / "params.yaml")
    run("dvc", "repro", cwd=root)


def make_requests(log, candidates, count=50):
    rng = np.random.default_rng(0)
    ads = log["ad"].unique().sort().to_numpy()
    contexts = log[CONTEXT].tail(count).with_columns(pl.col("history").str.split("|")).to_dicts()
    return [{"context": one, "rows": [{"ad": ad} for ad in rng.choice(ads, candidates)]} for one in contexts]
