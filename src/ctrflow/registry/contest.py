"""Decide between the champion and a challenger, on test rows that neither was trained on."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from ctrflow.config.sections.operation import Promote
from ctrflow.errors import DataError
from ctrflow.evaluation.challenge import Challenge, Verdict, has_both_classes
from ctrflow.evaluation.evidence import Evidence
from ctrflow.evaluation.intervals import thinning
from ctrflow.layout import Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.registry.seen import unseen_by
from ctrflow.scoring.scorer import Scorer

OVERRIDE = "`ctrflow promote` overrides this."
# The settings under `data` that say what a model's probability is the probability of.
_TARGET = ("label", "positive", "threshold")


def _precedence(champion: dict[str, Any], challenger: dict[str, Any]) -> list[str] | None:
    """The objections, where the two lineages alone settle it."""
    if champion["simulated"] and not challenger["simulated"]:
        return []
    if challenger["simulated"] and not champion["simulated"]:
        return [f"It was trained on simulated data, and the champion on real data. {OVERRIDE}"]
    for key in _TARGET:
        old = champion["settings"]["data"].get(key)
        new = challenger["settings"]["data"].get(key)
        if old != new:
            return [
                f"It predicts another label than the champion (data.{key} was {old!r}, and is {new!r}), "
                f"so the two can't be compared. {OVERRIDE}"
            ]
    old_cuts = champion["splitter"]["cuts"]
    new_cuts = challenger["splitter"]["cuts"]
    if old_cuts and new_cuts and new_cuts[-1] < old_cuts[-1]:
        return [f"Its data ends before the champion's. {OVERRIDE}"]
    return None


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
    champion_lineage = champion.manifest["lineage"]
    challenger_lineage = challenger.manifest["lineage"]
    if (settled := _precedence(champion_lineage, challenger_lineage)) is not None:
        return Verdict(settled)

    def score(rows: pl.DataFrame) -> pl.DataFrame:
        columns: dict[str, Any] = {
            "champion": champion.score_typed(champion.reader.conform(rows)),
            "challenger": challenger.score_typed(rows),
            "unseen": unseen_by(champion_lineage, rows, time, challenger_lineage),
        }
        if time:
            columns["time"] = rows[time]
        return pl.DataFrame(columns | {f"slice {name}": rows[name] for name in rules.slices})

    try:
        scored = pl.concat(ordered_map(score, blocks, cpu_count()))
    except DataError as error:
        return Verdict([f"The champion can't read the test rows, so the two can't be compared: {error} {OVERRIDE}"])
    unseen = np.flatnonzero(scored["unseen"].to_numpy())
    if not has_both_classes(test.labels[unseen]):
        return Verdict([f"The champion was trained on these test rows, so the two can't be compared. {OVERRIDE}"])
    unseen = unseen[thinning(len(unseen))]
    scored = scored[unseen]
    challenge = Challenge(
        labels=test.labels[unseen],
        weights=test.weights[unseen],
        champion=scored["champion"].to_numpy(),
        challenger=scored["challenger"].to_numpy(),
        times=scored["time"].to_numpy() if time else None,
    )
    slice_columns = pl.DataFrame({name: scored[f"slice {name}"] for name in rules.slices})
    return challenge.judge(rules, slice_columns, earlier)
