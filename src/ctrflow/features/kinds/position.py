"""Where an item was shown. It has no field: it only picks a bias, which is added to the model's logit."""

import dataclasses
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.features.kinds.base import Block, DenseFeature
from ctrflow.layout import NO_POSITION, POSITION_PLACES, Array

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting

# A bias is not regularised, so a rarer position gets the average one.
LEAST_ROWS = 30


@dataclass(kw_only=True)
class Position(DenseFeature):
    kind = "position"
    made_from = "position"

    values: list[str] = dataclasses.field(default_factory=list)
    """The positions that have a bias of their own, in the order of their places."""

    @classmethod
    def plan(cls, name: str, options: Any, settings: "Settings") -> list[Self]:
        return [cls(name=name, columns=[name], table=name)]

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.columns[0]]

    def fit(self, fitting: "Fitting") -> Self:
        """A parent's positions keep their places, ahead of any new ones."""
        inherited = fitting.inherited(self)
        common = fitting.counts.commonest(self.table, LEAST_ROWS, POSITION_PLACES)["value"]
        values = dict.fromkeys([*(inherited.values if inherited else []), *common])
        return replace(self, values=list(values)[: POSITION_PLACES - 1])

    @cached_property
    def _known(self) -> pa.Array:
        # Through Polars, here and below: Arrow's own conversions import pandas, which delays every command.
        return pl.Series(self.values, dtype=pl.String).to_arrow()

    def numbers(self, block: Block) -> Array:
        index = pc.index_in(block.column(self.columns[0]).to_arrow(), self._known)
        return (1 + pl.Series(index)).fill_null(NO_POSITION).to_numpy()[:, None]

    def onnx(self, graph: "EncoderGraph") -> str:
        places = {"": NO_POSITION} | {value: place for place, value in enumerate(self.values, 1)}
        place = graph.look_up(graph.optional_text(self.columns[0]), places, default=NO_POSITION)
        return graph.op("Unsqueeze", graph.cast(place, np.float32), [1])
