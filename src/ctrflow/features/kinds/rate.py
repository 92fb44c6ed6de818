"""How often a key was shown and clicked before this row: a numeric field for each measure of that."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from ctrflow.data.times import DAY
from ctrflow.features.buckets import equal_count_edges, rounded
from ctrflow.features.kinds.base import Block, Encoded
from ctrflow.features.kinds.numeric import Numeric
from ctrflow.layout import MISSING, RESERVED
from ctrflow.past.definition import RATE_MEASURES, Definition

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings
    from ctrflow.export.encoder_graph import EncoderGraph
    from ctrflow.features.fitting import Fitting

# Finer buckets let the model tell one key from another by its exact counts, and it then overfits.
MOST_BUCKETS = 16
LEAST_ROWS_WITH_PAST = 200


@dataclass(kw_only=True)
class Rate(Numeric):
    kind = "rate"
    made_from = "rate"
    # Its numbers are the pipeline's own, and no column of the feed.
    is_guarded = False
    shows_drift = False
    holds_numbers = False

    definition: Definition
    measure: str
    learnt: bool = True
    """If too few training rows had a past, the model knows only "missing", and that is what it is given."""

    @classmethod
    def plan(cls, name: str, options: Any, settings: "Settings") -> list[Self]:
        by = options.by
        definition = Definition(
            by=tuple(by),
            period_seconds=settings.past.period_seconds,
            delay_seconds=settings.label_delay_seconds,
            half_life_seconds=settings.past.half_life_days * DAY,
            recent_half_life_seconds=settings.past.recent_half_life_days * DAY,
        )
        fields = {f"{name}:{measure}": (definition, measure) for measure in RATE_MEASURES}
        # Each other label gets its own rate too, but not by a pair of keys, which has too few rows for a rare label.
        if len(by) == 1:
            for label in settings.data.more_labels:
                of_label = replace(definition, label=label, given=settings.data.given_label(label))
                fields[f"{name}:{label}:rate"] = (of_label, "rate")
        return [
            cls(name=field, columns=by, table=field, definition=own, measure=measure)
            for field, (own, measure) in fields.items()
        ]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return super().from_json(saved | {"definition": Definition.from_json(saved["definition"])})

    @property
    def past(self) -> Definition:
        return self.definition

    @property
    def stack(self) -> None:
        return None

    def values_to_count(self, rows: pl.DataFrame) -> pl.Series:
        values = rows[self.definition.column].to_numpy()[:, RATE_MEASURES.index(self.measure)]
        return rounded(pl.Series(values, nan_to_null=True))

    def fit(self, fitting: "Fitting") -> Self:
        inherited = fitting.inherited(self)
        if inherited and inherited.learnt:
            return inherited
        rows_with_past = sum(totals["count"].sum() for totals in fitting.counts.totals(self.table))
        size = inherited.size if inherited else RESERVED + fitting.numeric_buckets
        if rows_with_past < LEAST_ROWS_WITH_PAST:
            return replace(self, size=size, learnt=False)
        buckets = min(MOST_BUCKETS, size - RESERVED)
        return replace(self, size=size, edges=equal_count_edges(pl.concat(fitting.counts.totals(self.table)), buckets))

    def encode(self, block: Block) -> Encoded:
        values = block.past[self.definition][:, RATE_MEASURES.index(self.measure)]
        if not self.learnt:
            return Encoded(np.full(len(values), MISSING))
        return Encoded(self._buckets.places(values.copy()))

    def onnx(self, graph: "EncoderGraph") -> str:
        return graph.from_past(self, self.definition)
