"""The test of such a model: it ranks the whole catalogue for each query, and the test clicks should come first.

A query is a user in one context: test clicks that the model can tell apart only by their items.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from ctrflow.data.identity import mix, row_hashes
from ctrflow.evaluation.top_k import Pairs, TopK, top_k, top_k_figures
from ctrflow.layout import Array
from ctrflow.negatives.catalogue import CLICKS, Sampling, load_part
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.scorer import Scorer
from ctrflow.scoring.sides import EncodedSide, Sides

QUERY = "ctrflow query"
# Limits on the work. A larger catalogue keeps its most clicked items, and a larger test a fixed sample of its queries.
MOST_ITEMS = 20_000
MOST_QUERIES = 20_000
MOST_PAIRS = 25_000_000

Predict = Callable[[Array, Array], Array]
"""ids and values -> logits"""


def _context_hashes(context: EncodedSide) -> Array:
    hashes = np.zeros(len(context), np.uint64)
    for column in (*context.ids.T, *context.values.view(np.uint32).T):
        hashes = mix(hashes + column.astype(np.uint64))
    return hashes


def sample_queries(blocks: Iterable[pl.DataFrame], sides: Sides, sampling: Sampling, items: int) -> pl.DataFrame:
    """All the test clicks of some queries, each beside its query's hash."""
    most = min(MOST_QUERIES, MOST_PAIRS // min(items, MOST_ITEMS))
    kept: list[pl.DataFrame] = []
    for rows in blocks:
        hashes = _context_hashes(sides.users.encode(rows))
        if sampling.user:
            hashes = mix(hashes + row_hashes(rows, [sampling.user]))
        clicks = pl.concat([*kept, rows.with_columns(pl.Series(QUERY, hashes))])
        clicks = clicks.unique([QUERY, sampling.item], keep="first", maintain_order=True)
        kept = [clicks.filter(pl.col(QUERY).rank("dense") <= most).rechunk()]
    return kept[0]


@dataclass(frozen=True)
class Rankings:
    sampling: Sampling
    items: pl.DataFrame
    clicks: pl.DataFrame
    """Test clicks, in the order of their queries."""
    earlier: pl.DataFrame
    """The user and the item of the clicks that are left out of those users' rankings."""

    @classmethod
    def load(cls, encoded: Path, sampling: Sampling) -> Self:
        items, clicks, earlier = (load_part(encoded, name) for name in ("items", "clicks", "earlier"))
        return cls(sampling, items.head(MOST_ITEMS), clicks.sort(QUERY, maintain_order=True), earlier)

    def only(self, clicks: Array) -> Self:
        return replace(self, clicks=self.clicks.filter(clicks))

    @property
    def queries(self) -> pl.DataFrame:
        """The first click of each."""
        return self.clicks.unique(QUERY, keep="first", maintain_order=True)

    def _pairs(self, rows: pl.DataFrame) -> Pairs:
        item = self.sampling.item
        places = self.items.select(item, place=pl.int_range(pl.len()))
        rows = rows.select(QUERY, item).join(places, item, "left").sort(QUERY)
        queries = self.queries[QUERY].to_numpy().searchsorted(rows[QUERY].to_numpy())
        return Pairs(queries, rows["place"].fill_null(-1).to_numpy())

    def _top_k(self, score: Callable[[slice], Array]) -> TopK:
        user = self.sampling.user
        left_out = self.queries.select(QUERY, user).join(self.earlier, user) if user else self.clicks.clear()
        return top_k(score, self._pairs(self.clicks), self._pairs(left_out), len(self.items), self.sampling.k)

    def by_popularity(self) -> TopK:
        clicks = self.items[CLICKS].to_numpy().astype(float)
        return self._top_k(lambda queries: clicks[None])

    def by_model(
        self, sides: Sides, predict: Predict, conform: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    ) -> TopK:
        queries = self.queries
        # A reader conforms whole rows, so each item borrows the rest of one.
        whole_items = queries[np.zeros(len(self.items), int)].with_columns(self.items[self.sampling.item_columns])
        users = sides.users.encode(conform(queries))
        items = sides.items.encode(conform(whole_items))
        return self._top_k(lambda some: predict(*sides.pairs(users[some], items)).reshape(-1, len(items)))

    def by_bundle(self, scorer: Scorer, model: OnnxModel) -> TopK:
        """The bundle may be of an earlier run, with other columns and side tables."""
        sides = Sides(scorer.reader, scorer.encoder, (), self.sampling.item_columns)
        return self.by_model(sides, partial(model.predict, output="logit"), scorer.reader.conform)

    def figures(self, model: TopK) -> dict[str, float]:
        return top_k_figures(model, self.by_popularity()) | {"k": self.sampling.k, "items": len(self.items)}
