"""From the settings and the training rows' counts to an encoder."""

import math
from dataclasses import dataclass, field, replace
from typing import TypeVar

import polars as pl

from ctrflow.config.sections.features import Encode
from ctrflow.config.settings import Settings
from ctrflow.errors import UsageError
from ctrflow.features.counting import Counts
from ctrflow.features.encoder import Encoder
from ctrflow.features.kinds import KINDS
from ctrflow.features.kinds.base import Feature
from ctrflow.features.sentences.embedder import Embedder

MAX_TABLE_ROWS = 2**31 - 1
SomeFeature = TypeVar("SomeFeature", bound=Feature)


def planned_features(settings: Settings) -> list[Feature]:
    """The fields, before any data is seen."""
    features: list[Feature] = []
    for kind in KINDS:
        for name, options in settings.features.items():
            if options.kind == kind.made_from:
                features += kind.plan(name, options, settings)
    return features


def chosen(encode: Encode, rows: int) -> dict[str, int]:
    """The settings that follow the number of training rows."""
    min_count = max(2, round(math.sqrt(rows) / 1000))
    numeric_buckets = min(255, max(16, round(math.sqrt(rows))))
    return {
        "min_count": min_count if encode.min_count == "auto" else encode.min_count,
        "numeric_buckets": numeric_buckets if encode.numeric_buckets == "auto" else encode.numeric_buckets,
    }


@dataclass
class Fitting:
    """What a feature is fitted from."""

    counts: Counts
    longest: dict[str, int]
    """The longest list of each feature."""
    rows: int
    min_count: int
    numeric_buckets: int
    max_vocabulary: int
    parent: Encoder | None
    """The encoder of the model that a warm start goes on from."""
    embedders: dict[str, Embedder]
    """For each column of text that has an encoder."""
    fitted: dict[str, Feature] = field(default_factory=dict)
    vocabularies: dict[str, pl.Series] = field(default_factory=dict)

    def inherited(self, feature: SomeFeature) -> SomeFeature | None:
        for old in self.parent.features if self.parent else ():
            if old.name == feature.name and isinstance(old, type(feature)):
                return old
        return None

    def size_of(self, name: str) -> int:
        """Of a feature that is fitted already."""
        return self.fitted[self.fitted[name].table].size

    def fit_vocabulary(self, table: str) -> pl.Series:
        self.fit_counted_vocabulary(table, self.counts)
        return self.vocabularies[table]

    def fit_counted_vocabulary(self, table: str, counts: Counts) -> pl.Series:
        """A parent's values keep their places, ahead of any new ones. Returns the counts of the new ones."""
        new = counts.commonest(table, self.min_count, self.max_vocabulary)
        values = new["value"]
        if self.parent:
            old = self.parent.vocabulary(table)
            new = new.filter(~values.is_in(old.implode())).head(max(0, self.max_vocabulary - len(old)))
            values = pl.concat([old, new["value"]])
        self.vocabularies[table] = values
        return new["count"]


def fit_encoder(
    counts: Counts,
    longest: dict[str, int],
    encode: Encode,
    rows: int,
    parent: Encoder | None,
    embedders: dict[str, Embedder] | None = None,
) -> Encoder:
    rules = chosen(encode, rows)
    fitting = Fitting(
        counts,
        longest,
        rows,
        rules["min_count"],
        rules["numeric_buckets"],
        encode.max_vocabulary,
        parent,
        embedders or {},
    )
    for planned in counts.features:
        fitting.fitted[planned.name] = planned.fit(fitting)
    # A feature that shares vectors may come before their owner.
    features = [replace(feature, size=fitting.size_of(name)) for name, feature in fitting.fitted.items()]
    if sum(feature.size for feature in features if feature.owns_table) > MAX_TABLE_ROWS:
        raise UsageError(f"The table would pass the limit of {MAX_TABLE_ROWS:,} rows. Lower hash_buckets.")
    return Encoder(features, fitting.vocabularies.__getitem__)
