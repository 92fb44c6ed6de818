"""A list of floats, such as a picture's embedding. The network projects it into a field."""

import dataclasses
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from ctrflow.data.vectors import filled_vectors
from ctrflow.features.kinds.base import Block, Encoded, Feature
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import MISSING, RESERVED, Array, Field

if TYPE_CHECKING:
    from ctrflow.config.sections.features import VectorOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting

# Its field has one row of the table besides "missing" and "unknown".
PRESENT = RESERVED
# In standard deviations. One wild number must not decide a score.
FURTHEST = 10.0
# An entry is constant if its spread is below this share of its mean, which is float32's rounding,
LEAST_OF_MEAN = 1e-6
# or below this share of the usual spread. Embeddings have such dead entries, whose noise must not be blown up.
LEAST_OF_USUAL = 1e-4


def moments(vectors: Array) -> Array:
    """(3, length): for each entry, the count, the sum and the sum of squares. Those of several blocks add up."""
    counts = np.full(vectors.shape[1], len(vectors))
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
    return np.stack([counts, vectors.sum(0, dtype=np.float64), squares])


@dataclass(kw_only=True)
class Projected(Feature):
    """A field whose row has a vector of its own. Each entry is standardised, and a missing vector is the mean."""

    is_guarded = True
    shows_drift = True

    size: int = PRESENT + 1
    length: int = 0
    means: list[float] = dataclasses.field(default_factory=list)
    scales: list[float] = dataclasses.field(default_factory=list)
    """1 / standard deviation, or 0 for an entry that never varied."""

    def standardising(self, totals: Array) -> Self:
        """`totals` are the `moments` of the training rows' vectors."""
        counts, sums, squares = totals
        counts = counts.clip(min=1)
        means = sums / counts
        spreads = np.sqrt(np.maximum(squares / counts - means**2, 0))
        varies = spreads > np.maximum(LEAST_OF_MEAN * np.abs(means), LEAST_OF_USUAL * np.median(spreads)) + 1e-30
        scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=varies)
        return replace(self, means=_as_float32(means), scales=_as_float32(scales))

    @cached_property
    def _means_and_scales(self) -> Array:
        return np.array([self.means, self.scales], np.float32)

    def encoded(self, is_present: Array, vectors: Array) -> Encoded:
        """`vectors` has a row for each row that `is_present`."""
        means, scales = self._means_and_scales
        x = vectors - means
        with np.errstate(over="ignore"):
            x *= scales
        x.clip(-FURTHEST, FURTHEST, out=x)
        if not is_present.all():
            filled = x
            x = np.zeros((len(is_present), self.length), np.float32)
            x[is_present] = filled
        return Encoded(np.where(is_present, PRESENT, MISSING), x)

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        return "value", pl.Series(["present"])

    def field(self, start: int) -> Field:
        return Field(self.name, "vector", start, self.size, buckets=1, projected=self.length)


def _as_float32(numbers: Array) -> list[float]:
    """With no more digits than a float32 needs, since they are saved as text."""
    return [float(str(number)) for number in numbers.astype(np.float32)]


@dataclass(kw_only=True)
class Vector(Projected):
    kind = "vector"
    made_from = "vector"

    @classmethod
    def plan(cls, name: str, options: "VectorOptions", settings: "Settings") -> list[Self]:
        return [cls(name=name, columns=[name], table=name, length=options.length or 0)]

    def sums(self, rows: pl.DataFrame) -> Array:
        return moments(filled_vectors(rows[self.columns[0]], self.length))

    def fit(self, fitting: "Fitting") -> Self:
        # A warm start's projection was learnt on the parent's scales.
        inherited = fitting.inherited(self)
        if inherited and inherited.length == self.length and any(inherited.scales):
            return inherited
        return self.standardising(fitting.counts.total_sums(self.table))

    def encode(self, block: Block) -> Encoded:
        column = block.column(self.columns[0])
        return self.encoded(column.is_not_null().to_numpy(), filled_vectors(column, self.length))

    def onnx(self, graph: "EncoderGraph") -> str:
        vectors = graph.input(self.columns[0], np.float32, self.length)
        means, scales = self._means_and_scales
        x = graph.op("Clip", graph.op("Mul", graph.op("Sub", vectors, means), scales), -FURTHEST, FURTHEST)
        total = graph.op("ReduceSum", vectors, [1], keepdims=0)
        is_missing = graph.op("IsNaN", total)
        graph.projected.append(graph.op("Where", graph.op("Unsqueeze", is_missing, [1]), 0.0, x))
        return graph.op("Where", is_missing, MISSING, PRESENT)
