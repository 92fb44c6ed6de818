"""Champion against challenger, by NDCG on the same queries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ctrflow.config.sections.operation import Promote
from ctrflow.errors import DataError
from ctrflow.evaluation.challenge import SLICE_ERRORS, Comparison, Verdict, slices
from ctrflow.evaluation.evidence import Evidence, pool
from ctrflow.evaluation.intervals import ONE_SIDED_95
from ctrflow.evaluation.metrics import LEAST_OF_A_CLASS
from ctrflow.evaluation.top_k import mean_estimate
from ctrflow.layout import Array
from ctrflow.negatives.rankings import Rankings
from ctrflow.registry.contest import OVERRIDE, precedence, unseen_by_champion
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.scorer import Scorer


def _evidence(before: Array, after: Array) -> Evidence:
    gain = mean_estimate(after - before)
    return Evidence(rows=len(before), ndcg=gain.value, ndcg_error=gain.error)


def _uncounted_evidence(before: Array, after: Array, times: Array, earlier: Sequence[Evidence]) -> Evidence | None:
    newer = times > max((part.until for part in earlier if part.until is not None), default=-np.inf)
    if newer.sum() < LEAST_OF_A_CLASS:
        return None
    return replace(_evidence(before[newer], after[newer]), until=int(times.max()))


def _slice_objections(before: Array, after: Array, columns: pl.DataFrame, margin: float) -> Iterator[str]:
    for name, value, queries in slices(columns, np.ones(len(before))):
        loss = mean_estimate(before[queries] - after[queries])
        if loss.value - SLICE_ERRORS * loss.error > margin * before[queries].mean():
            yield f"Where {name} is {value!r}, its NDCG is {loss.value:.4f} lower (promote.slice_margin)."


def contest_by_ndcg(
    champion: Scorer,
    challenger: Scorer,
    rankings: Rankings,
    rules: Promote,
    time: str | None,
    earlier: Sequence[Evidence] = (),
) -> Verdict:
    """The challenger wins if it is, with 95% confidence, worse by less than the margin."""
    if (settled := precedence(champion.bundle.manifest.lineage, challenger.bundle.manifest.lineage)) is not None:
        return Verdict(settled)
    of_champion = champion.bundle.manifest.lineage.settings["encode"]["sample_negatives"]["item"]
    lacking = [name for name in of_champion if name in champion.columns and name not in rankings.sampling.item_columns]
    if lacking:
        return Verdict([f"The champion needs the item's '{lacking[0]}', which the catalogue no longer has. {OVERRIDE}"])
    rankings = rankings.only(unseen_by_champion(champion, challenger, rankings.clicks, time))
    queries = rankings.queries
    if len(queries) < LEAST_OF_A_CLASS:
        return Verdict([f"The champion was trained on these test rows, so the two can't be compared. {OVERRIDE}"])
    try:
        # A refit has learnt its own test rows, so both sides play with their weights from before it.
        old, new = (
            rankings.by_bundle(scorer, OnnxModel(scorer.bundle.judged_model())) for scorer in (champion, challenger)
        )
    except DataError as error:
        return Verdict([f"The champion can't read the test rows, so the two can't be compared: {error} {OVERRIDE}"])

    margin = rules.ndcg_margin * old.ndcg.mean()
    evidence = _evidence(old.ndcg, new.ndcg)
    uncounted = _uncounted_evidence(old.ndcg, new.ndcg, queries[time].to_numpy(), earlier) if time else None
    pooled_rows = None
    # Earlier days can settle a doubt, but can't carry a challenger whose own figure misses the margin.
    if earlier and evidence.ndcg - ONE_SIDED_95 * evidence.ndcg_error < -margin <= evidence.ndcg:
        evidence = pool([*earlier, uncounted] if uncounted else earlier)
        pooled_rows = evidence.rows
    reasons = []
    lowest = evidence.ndcg - ONE_SIDED_95 * evidence.ndcg_error
    if not lowest >= -margin:
        reasons.append(
            f"On {evidence.rows:,} rankings its NDCG differs by {evidence.ndcg:+.4f} and may be {-lowest:.4f} lower "
            f"than the champion's {old.ndcg.mean():.4f}; promote.ndcg_margin is {rules.ndcg_margin} of that."
        )
    reasons += _slice_objections(old.ndcg, new.ndcg, queries.select(rules.slices), rules.slice_margin)
    comparison = Comparison(
        champion_metrics=rankings.figures(old),
        challenger_metrics=rankings.figures(new),
        ndcg_difference=mean_estimate(new.ndcg - old.ndcg).summary(),
        pooled_rows=pooled_rows,
    )
    return Verdict(reasons, comparison, uncounted)
