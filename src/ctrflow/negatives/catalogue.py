"""The items of a log of clicks: each once, with its own columns and its number of clicks."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from ctrflow.data.parsed import read_rows, write_rows
from ctrflow.data.splits import TRAIN, UNUSED
from ctrflow.features.dataset import ShardRows
from ctrflow.files import read_json, write_json

FOLDER = "negatives"
"""Within build/encoded."""
CLICKS = "ctrflow clicks"
ALL_CLICKS = "ctrflow all clicks"
_RECENCY = "ctrflow recency"


@dataclass(frozen=True)
class Sampling:
    """`encode.sample_negatives`, with all that the data had to settle."""

    item_columns: list[str]
    """The id, then the item's own columns, with those of its side tables."""
    user: str | None
    per_click: int
    k: int
    leaves_out_clicked: bool
    """Users seldom click an item twice. So one that a user has clicked is neither a negative nor ranked for them."""

    @property
    def item(self) -> str:
        return self.item_columns[0]

    def save(self, encoded: Path) -> None:
        write_json(encoded / FOLDER / "sampling.json", asdict(self))

    @classmethod
    def load(cls, encoded: Path) -> Self | None:
        """None if the rows there have negatives of their own."""
        path = encoded / FOLDER / "sampling.json"
        return cls(**read_json(path)) if path.exists() else None


def items_of_shard(loaded: ShardRows, item_columns: list[str], time: str | None) -> pl.DataFrame:
    is_training = loaded.split == TRAIN
    seconds = loaded.rows[time].to_numpy() if time else np.zeros(len(is_training), np.int64)
    rows = loaded.rows.select(item_columns).with_columns(
        pl.Series(CLICKS, is_training, pl.Int64),
        pl.lit(1, pl.Int64).alias(ALL_CLICKS),
        # A held-out row's values, such as a counter of views, could tell of later clicks. So training rows come first.
        pl.Series(_RECENCY, np.where(is_training, seconds, np.iinfo(np.int64).min // 2 - seconds)),
    )
    return _one_row_each(rows.filter(loaded.split != UNUSED))


def _one_row_each(rows: pl.DataFrame) -> pl.DataFrame:
    item = rows.columns[0]
    totals = pl.col(CLICKS, ALL_CLICKS).sum().over(item)
    return rows.with_columns(totals).sort(_RECENCY, maintain_order=True).unique(item, keep="last", maintain_order=True)


def merge_items(shards: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The most clicked first. Each has its own columns as of its newest training click."""
    merged: list[pl.DataFrame] = []
    for items in shards:
        merged = [_one_row_each(pl.concat([*merged, items]))]
    catalogue = merged[0].drop(_RECENCY)
    return catalogue.sort(CLICKS, catalogue.columns[0], descending=[True, False]).rechunk()


def save_part(encoded: Path, name: str, rows: pl.DataFrame) -> None:
    (encoded / FOLDER).mkdir(exist_ok=True)
    write_rows(encoded / FOLDER / f"{name}.parquet", rows)


def load_part(encoded: Path, name: str) -> pl.DataFrame:
    return read_rows(encoded / FOLDER / f"{name}.parquet")
