"""A vector for each combination of other features' values, by a hash."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from ctrflow.features.kinds.base import Block, Encoded, Feature, numbered
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import RESERVED, Array

if TYPE_CHECKING:
    from ctrflow.config.sections.features import CrossOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting

# With this many buckets for each combination, about one in eight shares its bucket.
BUCKETS_PER_COMBINATION = 8
# The training rows can't show more combinations than there are rows.
BUCKETS_PER_ROW = 2
# Of the "linear" hash, which bundles of format 1 were trained with.
LINEAR_FACTOR = 1_000_003


def _rotated(words: Array, bits: int) -> Array:
    return np.asarray(words << bits | words >> (32 - bits))


def murmur_of_words(words: Array) -> Array:
    """MurmurHash3 of each uint32's four bytes, with seed 0, as onnxruntime computes it."""
    mixed = _rotated(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    mixed = _rotated(mixed, 13) * np.uint32(5) + np.uint32(0xE6546B64)
    mixed ^= np.uint32(4)  # The length in bytes.
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(mixed ^ mixed >> 16)


@dataclass(kw_only=True)
class Cross(Feature):
    kind = "cross"
    made_from = "cross"

    hash: str = "murmur"

    @classmethod
    def plan(cls, name: str, options: "CrossOptions", settings: "Settings") -> list[Self]:
        size = RESERVED + options.hash_buckets if options.hash_buckets else 0
        return [cls(name=name, columns=options.columns, table=name, size=size)]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return super().from_json({"hash": "linear"} | saved)

    @property
    def raw_columns(self) -> list[str]:
        return []

    @property
    def buckets(self) -> int:
        return self.size - RESERVED

    def fit(self, fitting: "Fitting") -> Self:
        # A warm start's vectors belong to the parent's buckets.
        if inherited := fitting.inherited(self):
            return inherited
        if self.size:
            return self
        combinations = math.prod(fitting.size_of(member) for member in self.columns)
        enough = min(BUCKETS_PER_COMBINATION * combinations, BUCKETS_PER_ROW * fitting.rows)
        return replace(self, size=RESERVED + min(enough, fitting.max_vocabulary))

    def encode(self, block: Block) -> Encoded:
        members = [block.places_of(member) for member in self.columns]
        mixed: Array = np.zeros(len(members[0]), np.int64 if self.hash == "linear" else np.uint32)
        for places in members:
            if self.hash == "linear":
                mixed = (mixed * LINEAR_FACTOR + places) % self.buckets
            else:
                mixed = murmur_of_words(mixed + places.astype(np.uint32))
        return Encoded(RESERVED + mixed % self.buckets)

    def onnx(self, graph: "EncoderGraph") -> str:
        mixed: str | int = 0
        for member in self.columns:
            if self.hash == "linear":
                total = graph.op("Add", graph.op("Mul", mixed, LINEAR_FACTOR), graph.places[member])
                mixed = graph.op("Mod", total, self.buckets)
            else:
                total = graph.op("Mod", graph.op("Add", mixed, graph.places[member]), 2**32)
                mixed = graph.murmur32(graph.cast(total, np.uint32))
        return graph.op("Add", graph.op("Mod", mixed, self.buckets), RESERVED)

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        return "hash bucket", numbered(self.buckets)
