"""A model with every way in which a feature can depend on the user, the item or both."""

import numpy as np
import polars as pl

from tests.helpers import make_project, run_stages, write

USER_COLUMNS = ["user", "device", "time", "recent"]
ITEM_COLUMNS = ["ad", "bid"]
OPEN_GATE = {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}
FEATURES = {
    "recent": {"kind": "multi", "share": "ad", "max_length": 4},
    "tags": {"kind": "multi"},
    "likes": {"kind": "multi", "weighted": True, "pooling": "sum", "hash_buckets": 50},
    "age": {"kind": "numeric", "also_id": True},
    "ad_rate": {"kind": "rate", "by": ["ad"]},
    "taste": {"kind": "rate", "by": ["user", "brand"]},
    "clicked": {"kind": "history", "by": ["user"], "of": "ad", "max_length": 5, "pooling": "mean"},
    "pair": {"kind": "cross", "columns": ["device", "brand"]},
}


def shop_log(count, seed=0):
    rng = np.random.default_rng(seed)
    user = rng.integers(40, size=count)
    ad = rng.integers(30, size=count)
    return pl.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "device": rng.choice(["phone", "tv", "café"], count),
            "time": 1_700_000_000 + np.arange(count) * 150,
            "recent": ["|".join(map(str, rng.integers(30, size=rng.integers(7)))) for _ in range(count)],
            "ad": ad,
            "bid": rng.lognormal(size=count).round(2),
            "position": rng.integers(1, 4, size=count),
            "click": (rng.random(count) < np.where((ad + user) % 2, 0.5, 0.1) + ad / 100).astype(np.int8),
        }
    )


def shop_project(root, settings=None):
    tags = ["a|b", "b", "", "c|a|é"]
    ads = pl.DataFrame({"ad": range(28), "brand": ["x", "y"] * 14, "size": np.arange(28) / 2, "tags": tags * 7})
    users = pl.DataFrame({"user": [f"u{number}" for number in range(38)], "age": np.arange(38) + 18.5})
    users = users.with_columns(likes=pl.Series(["a:0.5|b:2", "", "c:-1"] * 13)[:38])
    tables = [
        {"path": str(write(rows, root / f"{rows.columns[0]}s.csv")), "key": rows.columns[0]} for rows in (ads, users)
    ]
    chosen = {"data.side_tables": tables, "data.label": "click", "features.position.kind": "position"} | OPEN_GATE
    chosen |= {f"features.{name}": options for name, options in FEATURES.items()}
    return run_stages(make_project(root, shop_log(4000), chosen | (settings or {})))


def users_and_items(users, items):
    """Some of each are unknown to the model, and some cells are empty."""
    rows = shop_log(max(users, items), seed=1)
    user_ids = [f"u{number % 45}" for number in range(users)]
    bids = pl.when(pl.int_range(pl.len()) % 7 > 0).then("bid")
    return (
        rows[:users, USER_COLUMNS].with_columns(user=pl.Series(user_ids, dtype=pl.String)),
        rows[:items, ITEM_COLUMNS].with_columns(ad=pl.int_range(pl.len()) % 33, bid=bids),
    )
