"""Hold the rows that a model is given against those it was trained on."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl

from ctrflow.errors import DataError
from ctrflow.features.drift import UNKNOWN_VALUES, Drift, Histogram
from ctrflow.features.encoder import list_items
from ctrflow.layout import RESERVED, UNKNOWN, Array
from ctrflow.scoring.scorer import Scorer

SAMPLE_ROWS, KEYWORDS = 2000, 300


def _loosely(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().rstrip(".")


@dataclass
class Seen:
    counts: Array
    strangers: dict[str, set[str]]
    """Some values of the fields that are mostly unknown."""
    lookalikes: dict[str, str] = field(default_factory=dict)
    """For each field, a note on an unknown value that is nearly a known one."""


class DriftMonitor:
    def __init__(self, scorer: Scorer) -> None:
        self.encoder = scorer.encoder
        self.features, self.profile = scorer.encoder.features, scorer.manifest["profile"]
        self.histogram = Histogram(scorer.encoder.layout)
        self.total = Seen(self.histogram.empty(), {})
        self._keywords = cache(lambda table: {_loosely(value): value for value in self.encoder.vocabulary(table)})

    def look(self, rows: pl.DataFrame, ids: Array, values: Array) -> Seen:
        """Changes nothing, so any thread may call it. A large block is judged by every nth row."""
        step = max(1, len(ids) // SAMPLE_ROWS)
        counts, strangers = self.histogram.count(ids[::step], values[::step]) * step, {}
        for index in np.flatnonzero(counts[:, UNKNOWN] > counts[:, RESERVED:].sum(1)):
            feature = self.features[index]
            column = rows[feature.columns[0]]
            text = list_items(column, feature.weighted)[0] if feature.kind == "multi" else column
            strangers[feature.name] = set(text.drop_nulls().unique().head(UNKNOWN_VALUES))
        return Seen(counts, strangers, dict(self._lookalikes(rows, ids, counts)))

    def _lookalikes(self, rows: pl.DataFrame, ids: Array, counts: Array) -> Iterator[tuple[str, str]]:
        """Ids are exact, so 'Phone' is not 'phone'. In a column of a few keywords, that is worth saying."""
        layout = self.encoder.layout
        for index in np.flatnonzero(counts[:, UNKNOWN]):
            feature = self.features[index]
            if feature.kind != "categorical" or feature.hashed or feature.size > KEYWORDS:
                continue
            unknown = ids[:, layout.slot_field.searchsorted(index)] == layout.fields[index].start + UNKNOWN
            for value in rows[feature.columns[0]].filter(unknown).head(20):
                if twin := self._keywords(feature.table).get(_loosely(value)):
                    yield (
                        feature.name,
                        f"Column '{feature.name}': {value!r} is scored as unknown, though {twin!r} is known.",
                    )

    def add(self, seen: Seen) -> None:
        self.total.counts += seen.counts
        self.total.lookalikes |= seen.lookalikes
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
