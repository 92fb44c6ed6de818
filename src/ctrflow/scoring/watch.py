"""Hold the rows that a model is given against those it was trained on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ctrflow.errors import DataError
from ctrflow.features.drift import UNKNOWN_VALUES, Drift, Histogram
from ctrflow.features.encoder import list_items
from ctrflow.layout import RESERVED, UNKNOWN, Array
from ctrflow.scoring.scorer import Scorer

SAMPLE_ROWS = 2000


@dataclass
class Seen:
    counts: Array
    strangers: dict[str, set[str]]
    """Some values of the fields that are mostly unknown."""


class Watch:
    def __init__(self, scorer: Scorer) -> None:
        self.features, self.profile = scorer.encoder.features, scorer.manifest["profile"]
        self.histogram = Histogram(scorer.encoder.layout)
        self.total = Seen(self.histogram.empty(), {})

    def look(self, rows: pl.DataFrame, ids: Array, values: Array) -> Seen:
        """Changes nothing, so any thread may call it. A large block is judged by every nth row."""
        step = max(1, len(ids) // SAMPLE_ROWS)
        counts, strangers = self.histogram.count(ids[::step], values[::step]) * step, {}
        for index in np.flatnonzero(counts[:, UNKNOWN] > counts[:, RESERVED:].sum(1)):
            feature = self.features[index]
            column = rows[feature.columns[0]]
            text = list_items(column, feature.weighted)[0] if feature.kind == "multi" else column
            strangers[feature.name] = set(text.drop_nulls().unique().head(UNKNOWN_VALUES))
        return Seen(counts, strangers)

    def add(self, seen: Seen) -> None:
        self.total.counts += seen.counts
        for name, values in seen.strangers.items():
            if len(known := self.total.strangers.setdefault(name, set())) < UNKNOWN_VALUES:
                known |= values

    def drifts(self) -> list[Drift]:
        return [
            Drift(feature.name, np.array(self.profile[feature.name]), counts)
            for feature, counts in zip(self.features, self.total.counts, strict=True)
            if feature.kind in ("numeric", "categorical", "multi")
        ]

    def broken_fields(self) -> list[str]:
        return [
            f"column '{drift.field}' was well known in training, but is now all unknown, with values such as "
            f"{min(self.total.strangers[drift.field])[:60]!r}. Check how its ids are written"
            for drift in self.drifts()
            if drift.became_unknown and len(self.total.strangers.get(drift.field, ())) >= UNKNOWN_VALUES
        ]

    def refuse_broken_feed(self, source: str, cure: str) -> None:
        if broken := self.broken_fields():
            raise DataError("\n".join([*(f"{source}: {problem}." for problem in broken), cure]))
