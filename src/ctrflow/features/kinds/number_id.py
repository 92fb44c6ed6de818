"""A number that may be an id: beside its bucket, a field with a vector for each common value."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from ctrflow.features.buckets import as_float32
from ctrflow.features.kinds.base import Block, Encoded
from ctrflow.features.kinds.categorical import Ids
from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array, Field

if TYPE_CHECKING:
    from ctrflow.config.sections.features import NumericOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph

LARGEST = np.float32(2**62)


def _as_ids(numbers: Array) -> pl.Series:
    """float32, as every number reaches the model -> its whole part as text"""
    return pl.Series(numbers.clip(-LARGEST, LARGEST)).cast(pl.Int64, strict=False).cast(pl.String)


@dataclass(kw_only=True)
class NumberId(Ids):
    kind = "number_id"
    made_from = "numeric"

    @classmethod
    def plan(cls, name: str, options: "NumericOptions", settings: "Settings") -> list[Self]:
        own_name = f"{name}:id"
        return [cls(name=own_name, columns=[name], table=own_name)] if options.also_id else []

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        return _as_ids(as_float32(rows[self.columns[0]].to_numpy()))

    def encode(self, block: Block) -> Encoded:
        return Encoded(self.places(_as_ids(block.numbers[self.columns[0]]), block.vocabularies))

    def onnx(self, graph: "EncoderGraph") -> str:
        numbers = graph.input(self.columns[0], np.float32)
        whole = graph.cast(graph.op("Clip", numbers, np.array(-LARGEST), np.array(LARGEST)), np.int64)
        places = {value: place for place, value in enumerate(graph.vocabularies.values(self.table), RESERVED)}
        found = graph.look_up(graph.cast(whole, object), {"": MISSING} | places, default=UNKNOWN)
        return graph.op("Where", graph.op("IsNaN", numbers), MISSING, found)

    def field(self, start: int) -> Field:
        """To the model it is an id like any other."""
        return Field(self.name, "categorical", start, self.size)
