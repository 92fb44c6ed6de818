"""A time, as two fields: its hour and its weekday, in UTC."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import polars as pl

from ctrflow.data.times import DAY, HOUR
from ctrflow.features.kinds.base import Block, Encoded, Feature, numbered
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.layout import MISSING, RESERVED

if TYPE_CHECKING:
    from ctrflow.config.sections.features import TimeOptions
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph


@dataclass(kw_only=True)
class _Cycle(Feature):
    made_from = "time"
    step_seconds: ClassVar[int]
    steps: ClassVar[int]
    step_at_epoch: ClassVar[int]

    @classmethod
    def plan(cls, name: str, options: "TimeOptions", settings: "Settings") -> list[Self]:
        own_name = f"{name}:{cls.kind}"
        return [cls(name=own_name, columns=[name], table=own_name, size=RESERVED + cls.steps)]

    def encode(self, block: Block) -> Encoded:
        seconds = block.column(self.columns[0]).to_numpy()
        step = (seconds // self.step_seconds + self.step_at_epoch) % self.steps
        return Encoded(np.nan_to_num(RESERVED + step, nan=MISSING))

    def onnx(self, graph: "EncoderGraph") -> str:
        seconds = graph.input(self.columns[0], np.float64)
        elapsed = graph.op("Floor", graph.op("Div", seconds, np.array(self.step_seconds, np.float64)))
        step = graph.op("Mod", graph.op("Add", graph.cast(elapsed, np.int64), self.step_at_epoch), self.steps)
        return graph.place_unless_nan(seconds, step)

    def meanings(self, vocabularies: Vocabularies) -> tuple[str, pl.Series]:
        return "value", numbered(self.steps)


class Hour(_Cycle):
    kind = "hour"
    is_guarded = True  # It stands for the column. It shows no drift, since any feed's times differ from training's.
    step_seconds = HOUR
    steps = 24
    step_at_epoch = 0


class Weekday(_Cycle):
    kind = "weekday"
    step_seconds = DAY
    steps = 7
    step_at_epoch = 3  # 1970-01-01 was a Thursday.
