"""The contest in each label beside the click."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from ctrflow.bundle.contents import Lineage
from ctrflow.config.sections.operation import Promote
from ctrflow.evaluation.challenge import Challenge, Verdict, has_both_classes
from ctrflow.layout import Array, Examples
from ctrflow.more_labels import MoreLabels, judged_rows

# The options that say what a label's probability is the probability of.
_MEANING = ("given", "positive", "threshold")


class Scores(NamedTuple):
    more_labels: MoreLabels
    probabilities: Array
    """(rows, labels)"""


def other_labels_objection(champion: Lineage, challenger: Lineage) -> str | None:
    """A challenger may add a label. Whoever reads the champion's scores relies on those that it has."""
    new_labels = challenger.data_setting("more_labels") or {}
    for name, old in (champion.data_setting("more_labels") or {}).items():
        if name not in new_labels:
            return f"It does not predict '{name}', as the champion does."
        for key in _MEANING:
            if old[key] != new_labels[name][key]:
                return (
                    f"Its '{name}' is another label than the champion's (data.more_labels.{name}.{key} was "
                    f"{old[key]!r}, and is {new_labels[name][key]!r}), so the two can't be compared."
                )
    return None


def with_other_labels(
    verdict: Verdict, champion: Scores, challenger: Scores, test: Examples, rules: Promote, slices: pl.DataFrame
) -> Verdict:
    """`verdict` is the click's. Adds that of each label that both models have, and that these rows can judge."""
    assert verdict.comparison
    champion_columns = {label.name: label.column for label in champion.more_labels}
    reasons = list(verdict.reasons)
    comparisons = {}
    for label in challenger.more_labels:
        rows, labels, weights = judged_rows(test, label, challenger.more_labels)
        if label.name not in champion_columns or not has_both_classes(labels, weights):
            continue
        old = champion.probabilities[rows, champion_columns[label.name]]
        new = challenger.probabilities[rows, label.column]
        own = Challenge(labels, weights, old, new).judge_leniently(rules, slices.select(pl.all().filter(rows)))
        assert own.comparison
        reasons += [f"For {label.name}: {reason}" for reason in own.reasons]
        comparisons[label.name] = own.comparison
    return replace(verdict, reasons=reasons, comparison=replace(verdict.comparison, more_labels=comparisons))
