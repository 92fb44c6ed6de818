"""From the settings and the training rows' counts to an encoder."""

import math
from dataclasses import replace

import polars as pl

from ctrflow.config.sections.features import Encode
from ctrflow.config.settings import Settings
from ctrflow.errors import UsageError
from ctrflow.features.counting import Counts
from ctrflow.features.encoder import CALENDAR, KIND_ORDER, Encoder, Feature
from ctrflow.layout import RESERVED

MAX_TABLE_ROWS = 2**31 - 1


def planned_features(settings: Settings) -> list[Feature]:
    """The fields, before any data is seen. Sizes that depend on the data are 0."""
    features = []
    for name, spec in settings.features.items():
        if spec.kind == "time":
            for kind, (_, cycle, _) in CALENDAR.items():
                features.append(Feature(f"{name}:{kind}", kind, [name], f"{name}:{kind}", RESERVED + cycle))
        elif spec.kind != "ignore":
            table = spec.share or name
            buckets = settings.features[table].hash_buckets
            features.append(
                Feature(
                    name, spec.kind, spec.columns or [name], table,
                    size=RESERVED + buckets if buckets else 0,
                    hashed=bool(buckets),
                    slots=spec.max_length if spec.kind == "multi" else 1,
                    mean=spec.pooling == "mean",
                    weighted=spec.weighted,
                )
            )  # fmt: skip
    return sorted(features, key=lambda feature: KIND_ORDER.index(feature.kind))


def chosen(encode: Encode, rows: int) -> dict[str, int]:
    """The settings that follow the number of training rows."""
    rules = {
        "min_count": max(2, round(math.sqrt(rows) / 1000)),
        "numeric_buckets": min(255, max(16, round(math.sqrt(rows)))),
    }
    return {key: rule if getattr(encode, key) == "auto" else getattr(encode, key) for key, rule in rules.items()}


def fit_encoder(counts: Counts, longest: dict[str, int], encode: Encode, rows: int, parent: Encoder | None) -> Encoder:
    """With a `parent`, its buckets stay, and its values keep their places ahead of any new ones."""
    rules = chosen(encode, rows)
    inherited = {feature.name: feature for feature in parent.features} if parent else {}
    fitted, vocabularies = {}, {}
    for planned in counts.features:
        name = planned.name
        feature = fitted[name] = replace(planned, slots=longest.get(name, 1))
        if feature.kind in ("numeric", "cross") and parent:
            fitted[name] = inherited[name]
        elif feature.kind == "numeric":
            feature.edges = counts.edges(name, rules["numeric_buckets"])
            feature.size = RESERVED + rules["numeric_buckets"]
        elif feature.is_listed:
            values = counts.vocabulary(name, rules["min_count"], encode.max_vocabulary)
            if parent:
                old = parent.vocabulary(name)
                values = pl.concat([old, values.filter(~values.is_in(old.implode()))]).head(
                    max(len(old), encode.max_vocabulary)
                )
            vocabularies[name], feature.size = values, RESERVED + len(values)
        elif feature.kind == "cross" and not feature.size:
            combinations = math.prod(fitted[fitted[member].table].size for member in feature.columns)
            feature.size = RESERVED + min(8 * combinations, 2 * rows, encode.max_vocabulary) | 1
    for feature in fitted.values():
        feature.size = fitted[feature.table].size
    if sum(f.size for f in fitted.values() if f.table == f.name) > MAX_TABLE_ROWS:
        raise UsageError(f"The table would pass the limit of {MAX_TABLE_ROWS:,} rows. Lower hash_buckets.")
    return Encoder(list(fitted.values()), vocabularies.__getitem__)
