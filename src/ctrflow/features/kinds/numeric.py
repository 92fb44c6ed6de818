"""A number, as one of some buckets with about equal counts."""

import dataclasses
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from ctrflow.features.buckets import Buckets, equal_count_edges, rounded
from ctrflow.features.kinds.base import Block, Encoded, Feature
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import RESERVED, Field

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting


@dataclass(kw_only=True)
class Numeric(Feature):
    kind = "numeric"
    made_from = "numeric"
    is_guarded = True
    shows_drift = True
    holds_numbers = True

    edges: list[float] = dataclasses.field(default_factory=list)

    @classmethod
    def plan(cls, name: str, options: Any, settings: "Settings") -> list[Self]:
        return [cls(name=name, columns=[name], table=name)]

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        return rounded(rows[self.columns[0]])

    def fit(self, fitting: "Fitting") -> Self:
        # A warm start's vectors belong to the parent's buckets.
        if inherited := fitting.inherited(self):
            return inherited
        edges = equal_count_edges(pl.concat(fitting.counts.totals(self.table)), fitting.numeric_buckets)
        return replace(self, edges=edges, size=RESERVED + fitting.numeric_buckets)

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets(self.edges)

    @property
    def stack(self) -> str | None:
        return "numbers"

    def encode(self, block: Block) -> Encoded:
        return Encoded(self._buckets.places(block.numbers[self.columns[0]]))

    def onnx(self, graph: "EncoderGraph") -> str:
        numbers = graph.input(self.columns[0], np.float32)
        # No number passes the NaN, which is there so that the edges are never empty.
        edges = np.array([*self.edges, np.nan], np.float32)
        passed = graph.op("GreaterOrEqual", graph.op("Unsqueeze", numbers, [1]), edges)
        bucket = graph.op("ReduceSum", graph.cast(passed, np.float32), [1], keepdims=0)
        return graph.place_unless_nan(numbers, graph.cast(bucket, np.int64))

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        bounds = [-np.inf, *self.edges, np.inf]
        return "range", pl.Series([f"[{low:.7g}, {high:.7g})" for low, high in pairwise(bounds)])

    def field(self, start: int) -> Field:
        return Field(self.name, "numeric", start, self.size, buckets=len(self.edges) + 1)
