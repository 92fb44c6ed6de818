"""The labels beside the click, and which rows count for each.

A model has a head for each label, in the order of `Examples.label_columns`, where the click is column 0.
The head of a label that is `given` another is conditional, as in ESMM (Ma et al., SIGIR 2018):
P(conversion) = P(click) * P(conversion | click).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctrflow.layout import Array, Examples

if TYPE_CHECKING:
    import polars as pl

    from ctrflow.config.settings import Settings

CLICK = 0
NO_LABEL = -1
"""Marks a label that is missing on its row."""


@dataclass(frozen=True)
class MoreLabel:
    name: str
    column: int
    given: int | None = None
    """The column of the label that must come first. It is an earlier one."""
    loss_weight: float = 1.0


MoreLabels = tuple[MoreLabel, ...]


def score_names(more_labels: MoreLabels) -> list[str]:
    """What each label's probability is called, wherever scores go."""
    return ["probability", *(f"probability_{label.name}" for label in more_labels)]


def more_labels_of(settings: "Settings") -> MoreLabels:
    """Without their loss weights, which follow the data."""
    data = settings.data
    names = [data.label, *data.more_labels]
    labels = []
    for name in data.more_labels:
        given = data.given_label(name)
        labels.append(MoreLabel(name, names.index(name), names.index(given) if given else None))
    return tuple(labels)


def more_labels_from_json(saved: Iterable[dict[str, Any]]) -> MoreLabels:
    return tuple(MoreLabel(**label) for label in saved)


def with_more_labels(clicks: Array, rows: "pl.DataFrame", more_labels: MoreLabels) -> Array:
    """-> `Examples.labels` of typed rows. Whatever they say, there is no conversion without its click."""
    if not more_labels:
        return clicks
    labels = np.full((len(rows), 1 + len(more_labels)), NO_LABEL, np.int8)
    labels[:, CLICK] = clicks
    for label in more_labels:
        if label.name in rows and rows[label.name].count():
            labels[:, label.column] = rows[label.name].fill_null(NO_LABEL).to_numpy()
        if label.given is not None:
            given = labels[:, label.given]
            labels[:, label.column] = np.where(given == 1, labels[:, label.column], given)
    return labels


def chained(head_probabilities: Array, more_labels: MoreLabels) -> Array:
    """(rows, labels): each label's probability for an impression."""
    probabilities = head_probabilities.copy()
    for label in more_labels:
        if label.given is not None:
            probabilities[:, label.column] *= probabilities[:, label.given]
    return probabilities


def first_of_chain(label: MoreLabel, more_labels: MoreLabels) -> int:
    """The column at which this label's `given`s end: its own, if it has none."""
    if label.given is None:
        return label.column
    if label.given == CLICK:
        return CLICK
    return first_of_chain(more_labels[label.given - 1], more_labels)


class LabelRows(NamedTuple):
    """Some of the rows, with one label's values and weights."""

    rows: Array
    """bool, for each of all the rows"""
    labels: Array
    weights: Array


def head_rows(examples: Examples, label: MoreLabel) -> LabelRows:
    """The rows that the label's head describes: a conversion's are the clicks."""
    labels = examples.label_columns
    rows = labels[:, label.column] != NO_LABEL
    if label.given is not None:
        rows &= labels[:, label.given] == 1
    return LabelRows(rows, labels[rows, label.column], examples.weights[rows])


def judged_rows(examples: Examples, label: MoreLabel, more_labels: MoreLabels) -> LabelRows:
    """The impressions on which the label is known, weighted to stand for all of them."""
    labels = examples.label_columns[:, label.column]
    rows = labels != NO_LABEL
    return LabelRows(rows, labels[rows], _judged_weights(examples, label, more_labels)[rows])


def _judged_weights(examples: Examples, label: MoreLabel, more_labels: MoreLabels) -> Array:
    if label.given is None:
        return examples.weights
    weights = examples.weights
    if label.given != CLICK:
        weights = _judged_weights(examples, more_labels[label.given - 1], more_labels)
    # A conversion can be missing only on a click, so the clicks that have one stand for those that lack it.
    clicked = examples.label_columns[:, label.given] == 1
    known = weights.sum(where=head_rows(examples, label).rows, dtype=np.float64)
    factor = weights.sum(where=clicked, dtype=np.float64) / known if known else 1.0
    return np.where(clicked, np.float32(factor) * weights, weights)
