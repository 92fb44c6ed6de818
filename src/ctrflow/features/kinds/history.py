"""The last items that a key clicked before this row, as a list on the items' own vectors."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from ctrflow.features.kinds.base import Block, Encoded
from ctrflow.features.kinds.categorical import Ids
from ctrflow.features.kinds.multi import pooled
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import MISSING, RESERVED, Array, Field
from ctrflow.past.definition import NO_ITEM, Definition

if TYPE_CHECKING:
    from ctrflow.config.sections.features import HistoryOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting


@dataclass(kw_only=True)
class History(Ids):
    kind = "history"
    made_from = "history"

    definition: Definition
    pooling: str
    learnt: bool = True
    """If no training row had a history, the model knows only the empty one, and that is what it is given."""

    @classmethod
    def plan(cls, name: str, options: "HistoryOptions", settings: "Settings") -> list[Self]:
        definition = Definition(
            by=tuple(options.by),
            of=options.of,
            length=options.max_length,
            period_seconds=settings.past.period_seconds,
            delay_seconds=settings.label_delay_seconds,
        )
        feature = cls.reading(options.of, name, settings, definition=definition, pooling=options.pooling)
        return [replace(feature, columns=options.by, slots=options.max_length)]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return super().from_json(saved | {"definition": Definition.from_json(saved["definition"])})

    @property
    def past(self) -> Definition:
        return self.definition

    def slots_needed(self, rows: pl.DataFrame) -> int:
        return int((rows[self.definition.column].to_numpy() != NO_ITEM).any(axis=0).sum())

    def fit(self, fitting: "Fitting") -> Self:
        return replace(self, learnt=fitting.longest[self.name] > 0)

    def places_of_items(self, items: Array, vocabularies: Vocabularies) -> Array:
        # Items are kept as their MurmurHash3, which is a hashed feature's own hash.
        if self.hashed:
            return np.asarray(RESERVED + items % (self.size - RESERVED))
        return vocabularies.places_of_hashes(items, self.table)

    def encode(self, block: Block) -> Encoded:
        items = block.past[self.definition]
        filled = (items != NO_ITEM) & self.learnt
        places = np.full(items.shape, MISSING, np.int32)
        places[filled] = self.places_of_items(items[filled], block.vocabularies)
        return pooled(places, filled.astype(np.float32), filled.sum(1), mean=self.pooling != "sum")

    def onnx(self, graph: "EncoderGraph") -> str:
        return graph.from_past(self, self.definition)

    def field(self, start: int) -> Field:
        query = self.definition.of if self.pooling == "attention" else None
        return Field(self.name, "multi", start, self.size, self.slots, buckets=1, query=query)
