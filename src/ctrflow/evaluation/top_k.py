"""NDCG and recall at k, for many rankings of one catalogue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.intervals import Estimate
from ctrflow.layout import Array

BLOCK_PAIRS = 1 << 16

PairScores = Callable[[slice], Array]
"""Some queries -> (queries, items): the higher, the better."""


@dataclass(frozen=True)
class Pairs:
    """Some (query, item) pairs, in the order of their queries. An item of -1 is one that is not ranked."""

    queries: Array
    items: Array

    def as_matrix(self, queries: slice, items: int) -> Array:
        own = slice(*self.queries.searchsorted([queries.start, queries.stop]))
        matrix = np.zeros((queries.stop - queries.start, items + 1), bool)
        matrix[self.queries[own] - queries.start, self.items[own]] = True
        return matrix[:, :items]


@dataclass(frozen=True)
class TopK:
    """Each array has one entry for each query."""

    ndcg: Array
    recall: Array


def mean_estimate(values: Array) -> Estimate:
    mean = float(values.mean())
    return Estimate(mean, (values - mean) / len(values))


def top_k(score: PairScores, wanted: Pairs, left_out: Pairs, items: int, k: int) -> TopK:
    """Every query has a wanted item. One that is not ranked counts as missed."""
    wanted_counts = np.bincount(wanted.queries)
    length = min(k, items)
    hits = np.empty((len(wanted_counts), length), bool)
    block_queries = max(1, BLOCK_PAIRS // items)
    for start in range(0, len(hits), block_queries):
        queries = slice(start, min(start + block_queries, len(hits)))
        costs = np.where(left_out.as_matrix(queries, items), np.inf, -score(queries))
        best = np.argpartition(costs, length - 1, axis=1)[:, :length]
        in_order = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(axis=1), 1)
        hits[queries] = np.take_along_axis(wanted.as_matrix(queries, items), in_order, 1)
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = np.cumsum(discounts)[np.minimum(wanted_counts, k) - 1]
    return TopK(hits @ discounts[:length] / ideal, hits.sum(1) / wanted_counts)


def top_k_figures(model: TopK, popularity: TopK) -> dict[str, float]:
    """As reports/metrics.json has them."""
    return {
        "ndcg": float(model.ndcg.mean()),
        "ndcg_error": mean_estimate(model.ndcg).error,
        "recall": float(model.recall.mean()),
        "popularity_ndcg": float(popularity.ndcg.mean()),
        "popularity_recall": float(popularity.recall.mean()),
        "ndcg_over_popularity_error": mean_estimate(model.ndcg - popularity.ndcg).error,
        "queries": len(model.ndcg),
    }


def top_k_summary(figures: Mapping[str, float]) -> str:
    k = figures["k"]
    return (
        f"Test NDCG@{k} {figures['ndcg']:.4f}, recall@{k} {figures['recall']:.4f}, over {figures['items']:,} items. "
        f"Ranking by popularity has {figures['popularity_ndcg']:.4f} and {figures['popularity_recall']:.4f}."
    )
