"""Decide between the champion and a challenger, on test rows that neither was trained on."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from ctrflow.bundle.contents import Lineage
from ctrflow.config.sections.operation import Promote
from ctrflow.errors import DataError
from ctrflow.evaluation.challenge import Challenge, Verdict, has_both_classes
from ctrflow.evaluation.evidence import Evidence
from ctrflow.evaluation.intervals import thinning
from ctrflow.layout import Array, Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.more_labels import CLICK
from ctrflow.registry.label_contest import Scores, other_labels_objection, with_other_labels
from ctrflow.registry.seen import unseen_by
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.scorer import Scorer

OVERRIDE = "`ctrflow promote` overrides this."
# The settings under `data` that say what a model's probability is the probability of.
_TARGET = ("label", "positive", "threshold")


def precedence(champion: Lineage, challenger: Lineage) -> list[str] | None:
    """The objections, where the two lineages alone settle it."""
    if champion.simulated and not challenger.simulated:
        return []
    if challenger.simulated and not champion.simulated:
        return [f"It was trained on simulated data, and the champion on real data. {OVERRIDE}"]
    for key in _TARGET:
        old = champion.data_setting(key)
        new = challenger.data_setting(key)
        if old != new:
            return [
                f"It predicts another label than the champion (data.{key} was {old!r}, and is {new!r}), "
                f"so the two can't be compared. {OVERRIDE}"
            ]
    if objection := other_labels_objection(champion, challenger):
        return [f"{objection} {OVERRIDE}"]
    if champion.samples_negatives != challenger.samples_negatives:
        return [f"Only one of the two has encode.sample_negatives, so their scores differ in meaning. {OVERRIDE}"]
    old_cuts = champion.splitter.cuts
    new_cuts = challenger.splitter.cuts
    if old_cuts and new_cuts and new_cuts[-1] < old_cuts[-1]:
        return [f"Its data ends before the champion's. {OVERRIDE}"]
    return None


def _unknown_to_tables(champion: Scorer, rows: pl.DataFrame, time: str | None) -> Array:
    """A rate that the rows do not carry as of their time comes from the champion's tables, which know some labels."""
    encoder = champion.encoder
    if all(definition.column in rows for definition in encoder.definitions):
        return np.ones(len(rows), bool)
    if not time:
        return np.zeros(len(rows), bool)
    return (rows[time] >= encoder.past_until).to_numpy()


def unseen_by_champion(champion: Scorer, challenger: Scorer, rows: pl.DataFrame, time: str | None) -> Array:
    """Which of the challenger's test rows neither the champion's weights nor its tables have learnt."""
    unseen = unseen_by(champion.bundle.manifest.lineage, rows, time, challenger.bundle.manifest.lineage)
    return np.asarray(unseen & _unknown_to_tables(champion, rows, time))


def contest(
    champion: Scorer,
    challenger: Scorer,
    blocks: Iterable[pl.DataFrame],
    test: Examples,
    rules: Promote,
    time: str | None,
    earlier: Sequence[Evidence] = (),
) -> Verdict:
    """`blocks` are the test rows as read, and `test` is the same rows encoded."""
    champion_lineage = champion.bundle.manifest.lineage
    challenger_lineage = challenger.bundle.manifest.lineage
    if (settled := precedence(champion_lineage, challenger_lineage)) is not None:
        return Verdict(settled)

    # A refit has learnt its own test rows, so both sides play with their weights from before it.
    champion_model = OnnxModel(champion.bundle.judged_model())
    challenger_model = OnnxModel(challenger.bundle.judged_model())

    def score(rows: pl.DataFrame) -> pl.DataFrame:
        unseen = unseen_by_champion(champion, challenger, rows, time)
        columns: dict[str, Any] = {
            "champion": champion_model.probabilities(*champion.encoder.encode(champion.reader.conform(rows))),
            "challenger": challenger_model.probabilities(*challenger.encoder.encode(rows)),
            "unseen": unseen,
        }
        if time:
            columns["time"] = rows[time]
        return pl.DataFrame(columns | {f"slice {name}": rows[name] for name in rules.slices})

    try:
        scored = pl.concat(ordered_map(score, blocks, cpu_count()))
    except DataError as error:
        return Verdict([f"The champion can't read the test rows, so the two can't be compared: {error} {OVERRIDE}"])
    unseen = np.flatnonzero(scored["unseen"].to_numpy())
    if not has_both_classes(test.clicks[unseen], test.weights[unseen]):
        return Verdict([f"The champion was trained on these test rows, so the two can't be compared. {OVERRIDE}"])
    unseen = unseen[thinning(len(unseen))]
    scored = scored[unseen]
    challenge = Challenge(
        labels=test.clicks[unseen],
        weights=test.weights[unseen],
        champion=scored["champion"].to_numpy()[:, CLICK],
        challenger=scored["challenger"].to_numpy()[:, CLICK],
        times=scored["time"].to_numpy() if time else None,
    )
    slice_columns = pl.DataFrame({name: scored[f"slice {name}"] for name in rules.slices})
    verdict = challenge.judge(rules, slice_columns, earlier)
    if not champion.bundle.manifest.more_labels:
        return verdict
    old = Scores(champion.bundle.manifest.more_labels, scored["champion"].to_numpy())
    new = Scores(challenger.bundle.manifest.more_labels, scored["challenger"].to_numpy())
    return with_other_labels(
        verdict, old, new, Examples.of_outcomes(test.labels, test.weights)[unseen], rules, slice_columns
    )
