"""A list of ids, whose vectors are pooled into one field."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from ctrflow.data.lists import split_weighted
from ctrflow.features.kinds.base import Block, Encoded
from ctrflow.features.kinds.categorical import Ids
from ctrflow.layout import MISSING, Array

if TYPE_CHECKING:
    from ctrflow.config.sections.features import MultiOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting


def list_items(lists: pl.Series, weighted: bool) -> tuple[pl.Series, Array]:
    """The ids of all the lists, end to end, and the x of each."""
    items = lists.explode().drop_nulls()
    return split_weighted(items) if weighted else (items, np.ones(len(items), np.float32))


def pooled(places: Array, x: Array, lengths: Array, mean: bool) -> Encoded:
    """(rows, slots), with padding at x = 0. An empty list counts as one missing value."""
    if mean:
        x /= np.maximum(lengths, 1, dtype=np.float32)[:, None]
    x[lengths == 0, 0] = 1
    return Encoded(places.T, x)


@dataclass(kw_only=True)
class Multi(Ids):
    kind = "multi"
    made_from = "multi"
    is_guarded = True
    shows_drift = True

    mean: bool = True

    @classmethod
    def plan(cls, name: str, options: "MultiOptions", settings: "Settings") -> list[Self]:
        feature = cls.reading(name, name, settings)
        return [replace(feature, slots=options.max_length, mean=options.pooling == "mean", weighted=options.weighted)]

    def _last_values(self, lists: pl.Series) -> pl.Series:
        return lists.list.tail(self.slots)

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series | None:
        if self.hashed:
            return None
        ids, _ = list_items(self._last_values(rows[self.columns[0]]), self.weighted)
        return ids

    def raw_ids(self, rows: pl.DataFrame) -> pl.Series:
        ids, _ = list_items(rows[self.columns[0]], self.weighted)
        return ids

    def slots_needed(self, rows: pl.DataFrame) -> int:
        longest = rows[self.columns[0]].list.len().fill_null(0).to_numpy().max(initial=1)
        return min(int(longest), self.slots)

    def fit(self, fitting: "Fitting") -> Self:
        return replace(Ids.fit(self, fitting), slots=fitting.longest[self.name])

    def encode(self, block: Block) -> Encoded:
        lists = self._last_values(block.column(self.columns[0]))
        lengths = lists.list.len().fill_null(0).to_numpy()
        ids, item_x = list_items(lists, self.weighted)
        filled = np.arange(self.slots) < lengths[:, None]
        places = np.full(filled.shape, MISSING, np.int32)
        places[filled] = self.places(ids, block.vocabularies)
        x = np.zeros(filled.shape, np.float32)
        x[filled] = item_x
        return pooled(places, x, lengths, self.mean)

    def onnx(self, graph: "EncoderGraph") -> str:
        ids, weights = graph.list_input(self.columns[0], self.slots, self.weighted)
        return graph.pooled(ids, self.onnx_places(graph, ids), weights, self.slots, self.mean)
