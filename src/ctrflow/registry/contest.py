"""Decide between the champion and a challenger, on test rows that neither was trained on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from ctrflow.config.sections.operation import Promote
from ctrflow.errors import DataError
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.intervals import thinning
from ctrflow.layout import Examples
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.registry.seen import unseen_by
from ctrflow.scoring.scorer import Scorer

LEAST_OF_A_CLASS = 10
OVERRIDE = "`ctrflow promote` overrides this."


def precedence(champion: dict[str, Any], challenger: dict[str, Any]) -> list[str] | None:
    """The objections, where the two lineages alone settle it."""
    if champion["simulated"] != challenger["simulated"]:
        return [f"It was trained on simulated data, and the champion on real data. {OVERRIDE}"] * challenger[
            "simulated"
        ]
    old, new = champion["splitter"]["cuts"], challenger["splitter"]["cuts"]
    if old and new and new[-1] < old[-1]:
        return [f"Its data ends before the champion's. {OVERRIDE}"]
    return None


def contest(
    champion: Scorer,
    challenger: Scorer,
    blocks: Iterable[pl.DataFrame],
    test: Examples,
    rules: Promote,
    time: str | None,
) -> tuple[list[str], dict[str, Any] | None]:
    """The objections to the challenger, and the figures behind them."""
    lineage = champion.manifest["lineage"]
    if (settled := precedence(lineage, challenger.manifest["lineage"])) is not None:
        return settled, None

    def score(rows: pl.DataFrame) -> pl.DataFrame:
        scores = {
            "champion": champion.score_typed(champion.reader.conform(rows)),
            "challenger": challenger.score_typed(rows),
        }
        columns = {f"slice {name}": rows[name] for name in rules.slices}
        return pl.DataFrame(scores | columns | {"fair": unseen_by(lineage, rows, time)})

    try:
        scored = pl.concat(ordered_map(score, blocks, cpu_count()))
    except DataError as error:
        return [f"The champion can't read the test rows, so the two can't be compared: {error} {OVERRIDE}"], None
    fair = np.flatnonzero(scored["fair"].to_numpy())
    labels = test.labels[fair]
    if min(labels.sum(), len(labels) - labels.sum()) < LEAST_OF_A_CLASS:
        return [f"The champion was trained on these test rows, so the two can't be compared. {OVERRIDE}"], None
    fair = fair[thinning(len(fair))]
    scored = scored[fair]
    challenge = Challenge(
        test.labels[fair], test.weights[fair], scored["champion"].to_numpy(), scored["challenger"].to_numpy()
    )
    comparison = challenge.judge(rules, pl.DataFrame({name: scored[f"slice {name}"] for name in rules.slices}))
    return comparison.pop("reasons"), comparison
