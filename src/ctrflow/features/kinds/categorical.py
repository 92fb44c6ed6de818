"""An id or a keyword: a vector for each common value, or for each bucket of a hash."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from ctrflow.data.hashing import murmur32
from ctrflow.features.kinds.base import Block, Encoded, Feature, numbered
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array

if TYPE_CHECKING:
    from ctrflow.config.sections.features import CategoricalOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting


@dataclass(kw_only=True)
class Ids(Feature):
    """What single ids and lists of them have in common: a vocabulary or a hash, which they may share."""

    @classmethod
    def reading(cls, table: str, name: str, settings: "Settings", **attributes: Any) -> Self:
        """A feature on the vectors of the id column `table`, or of the one that it shares."""
        table = settings.table_of(table)
        buckets = settings.features[table].declared_rows
        size = RESERVED + buckets if buckets else 0
        return cls(name=name, columns=[name], table=table, size=size, hashed=bool(buckets), **attributes)

    @property
    def is_listed(self) -> bool:
        return self.owns_table and not self.hashed

    def fit(self, fitting: "Fitting") -> Self:
        if not self.is_listed:
            return self
        return replace(self, size=RESERVED + len(fitting.fit_vocabulary(self.table)))

    def places(self, ids: pl.Series, vocabularies: Vocabularies) -> Array:
        if self.hashed:
            buckets = murmur32(ids) % (self.size - RESERVED)
            return (RESERVED + buckets).fill_null(MISSING).to_numpy()
        return vocabularies.places(ids, vocabularies.numbers_of([self.table]), len(ids)).ravel()

    def onnx_places(self, graph: "EncoderGraph", text: str) -> str:
        if self.hashed:
            bucket = graph.op("Mod", graph.murmur32(text), self.size - RESERVED)
            return graph.op("Mul", graph.op("Add", bucket, RESERVED), graph.is_present(text))
        values = graph.vocabularies.values(self.table)
        places = {value: place for place, value in enumerate(values, RESERVED)}
        return graph.look_up(text, {"": MISSING} | places, default=UNKNOWN)

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        if self.hashed:
            return "hash bucket", numbered(self.size - RESERVED)
        return "value", vocabularies.values(self.table)


@dataclass(kw_only=True)
class Categorical(Ids):
    kind = "categorical"
    made_from = "categorical"
    is_guarded = True
    shows_drift = True
    holds_one_id = True

    @classmethod
    def plan(cls, name: str, options: "CategoricalOptions", settings: "Settings") -> list[Self]:
        return [cls.reading(name, name, settings)]

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series | None:
        return None if self.hashed else rows[self.columns[0]]

    def raw_ids(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.columns[0]].drop_nulls()

    @property
    def stack(self) -> str | None:
        return None if self.hashed else "text"

    def encode(self, block: Block) -> Encoded:
        return Encoded(self.places(block.column(self.columns[0]), block.vocabularies))

    def onnx(self, graph: "EncoderGraph") -> str:
        return self.onnx_places(graph, graph.input(self.columns[0], object))
