"""What a model relies on: its columns, its pairs of fields, and each column's part in one score."""

from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.export.embeddings import mapped_vectors
from ctrflow.layout import Array
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.more_labels import CLICK, chained
from ctrflow.scoring.scorer import Scorer

PAIR_ROWS = 2000
PAIR_FIELDS = 64
BACKGROUND_ROWS = 64
# The models whose logit holds the FM's pair sum, over the first `embedding_dim` entries of each vector.
MODELS_WITH_PAIRS = ("fm", "deepfm", "fm_dnn")


def importance(
    scorer: Scorer, rows: pl.DataFrame, labels: Array, weights: Array, label: int = CLICK
) -> list[dict[str, Any]]:
    """How much worse the model gets when one column is shuffled among the rows."""

    def figures_of(changed: pl.DataFrame) -> dict[str, float]:
        return measure(labels, scorer.model.probabilities(*scorer.encoder.encode(changed))[:, label], weights)

    intact = figures_of(rows)
    order = np.random.default_rng(0).permutation(len(rows))

    # A held-out row carries its rates and histories as of its time, each in a column of its own.
    past = {}
    for feature in scorer.encoder.features:
        if feature.past and feature.past.column in rows:
            # A rate is several fields, named such as ad_rate:count.
            past[feature.past.column] = feature.name if feature.past.of else feature.name.rpartition(":")[0]

    def shuffled(column: str) -> dict[str, Any]:
        figures = figures_of(rows.with_columns(rows[column].gather(order)))
        return {
            "column": past.get(column, column),
            "logloss_rise": figures["logloss"] - intact["logloss"],
            "auc_fall": intact["auc"] - figures["auc"],
        }

    entries = ordered_map(shuffled, [*scorer.encoder.columns, *past], worker_threads())
    return sorted(entries, key=lambda entry: -entry["logloss_rise"])


def pair_strengths(scorer: Scorer, rows: pl.DataFrame) -> list[dict[str, Any]]:
    """How far each pair's <v_i, v_j> varies over the rows, once what either field does alone is taken out.

    A product can vary only as far as its factors do, so only the fields whose vectors vary most are paired.
    """
    model = scorer.manifest["model"]
    if model["name"] not in MODELS_WITH_PAIRS:
        return []
    layout = scorer.encoder.layout
    ids, values = scorer.encoder.encode(rows.gather_every(-(-len(rows) // PAIR_ROWS)))
    table = mapped_vectors(scorer.bundle, layout)[:, : model["embedding_dim"]]
    first_slots = np.searchsorted(layout.slot_field, np.arange(len(layout.fields) + 1))

    def centred_vectors(place: int) -> Array:
        """-> (rows, dim)"""
        slots = slice(first_slots[place], first_slots[place + 1])
        vectors = table[ids[:, slots]]
        if layout.slot_value[slots.start] >= 0:
            vectors *= values[:, layout.slot_value[slots], None]
        pooled = vectors.sum(1)
        return np.asarray(pooled - pooled.mean(0))

    # A projected field's vector is not in the table.
    in_table = [place for place, field in enumerate(layout.fields) if not field.projected]
    by_spread = sorted(in_table, key=lambda place: -np.square(centred_vectors(place)).sum())
    vectors = {layout.fields[place].name: centred_vectors(place) for place in sorted(by_spread[:PAIR_FIELDS])}
    pairs: list[dict[str, Any]] = [
        {"fields": [first, second], "strength": float(np.einsum("nk,nk->n", vectors[first], vectors[second]).std())}
        for first, second in combinations(vectors, 2)
    ]
    return sorted(pairs, key=lambda pair: -pair["strength"])


def _logits(scorer: Scorer, rows: pl.DataFrame, label: int) -> Array:
    """Of the label's probability for an impression, which for a conversion is not its head's logit."""
    logits = scorer.model.logits(*scorer.encoder.encode(rows)).astype(np.float64)
    if label == CLICK:
        return logits[:, CLICK]
    probabilities = chained(sigmoid(logits), scorer.bundle.manifest.more_labels)[:, label]
    return np.asarray(np.log(probabilities) - np.log1p(-probabilities))


def contributions(
    scorer: Scorer, rows: pl.DataFrame, background: pl.DataFrame, label: int = CLICK
) -> list[dict[str, Any]]:
    """Sampled Shapley values: columns change from a background row's to the row's own, in random orders.

    The steps of each order add up to the whole change, so `base` and the contributions add up to the logit.
    """
    names = scorer.encoder.columns
    rng = np.random.default_rng(0)
    background = background[rng.permutation(len(background))[:BACKGROUND_ROWS]]
    count = len(background)
    turn = np.stack([rng.permutation(len(names)) for _ in range(count)])
    # For each column: which row of [background, the row] to read at each step of each order.
    sources = [
        np.where(turn[:, [i]] < np.arange(len(names) + 1), count, np.arange(count)[:, None]).ravel()
        for i in range(len(names))
    ]

    def explain(row: pl.DataFrame) -> dict[str, Any]:
        mixed = pl.DataFrame(
            [
                pl.concat([background[name], row[name]]).gather(source)
                for name, source in zip(names, sources, strict=True)
            ]
        )
        logits = _logits(scorer, mixed, label).reshape(count, -1)
        parts = np.take_along_axis(np.diff(logits), turn, 1).mean(0)
        return {
            "logit": logits[0, -1],
            "base": logits[:, 0].mean(),
            "contributions": dict(zip(names, parts.tolist(), strict=True)),
        }

    return list(ordered_map(explain, rows.iter_slices(1), worker_threads()))
