"""Champion against challenger, on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from ctrflow.config.sections.operation import Promote
from ctrflow.evaluation.evidence import Evidence, pool
from ctrflow.evaluation.intervals import ONE_SIDED_95, TWO_SIDED_95, Estimate, auc_estimate, logloss_estimate
from ctrflow.evaluation.metrics import LEAST_OF_A_CLASS, impressions, measure
from ctrflow.layout import Array

SLICE_VALUES = 20
SLICE_ROWS = 200
# Many slices are tested at once, so each needs stronger evidence.
SLICE_ERRORS = 3


def slices(columns: pl.DataFrame, shown: Array) -> Iterator[tuple[str, str, Array]]:
    """(column, value, which rows) for each column's commonest values. `shown` is each row's impressions."""
    for column in columns:
        text = column.cast(pl.String).fill_null("(missing)").rename("value")
        counts = pl.DataFrame({"value": text, "count": shown}).group_by("value").sum()
        common = counts.filter(pl.col("count") >= SLICE_ROWS).sort("count", "value", descending=[True, False])
        for value in common["value"].head(SLICE_VALUES):
            yield column.name, value, (text == value).to_numpy()


def has_both_classes(labels: Array, weights: Array) -> bool:
    shown = impressions(labels, weights)
    clicks = round(float(shown @ labels))
    return min(clicks, round(float(shown.sum())) - clicks) >= LEAST_OF_A_CLASS


@dataclass(frozen=True)
class Comparison:
    """Both models' figures, and their differences with 95% intervals."""

    champion_metrics: dict[str, float]
    challenger_metrics: dict[str, float]
    auc_difference: dict[str, float] | None = None
    logloss_difference: dict[str, float] | None = None
    pooled_rows: int | None = None
    """Where the rows of earlier days were needed to decide: how many there were in all."""
    ndcg_difference: dict[str, float] | None = None
    """In place of the other two, for models of clicks alone."""
    more_labels: dict[str, "Comparison"] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]
    """Why the challenger is held. Empty if it wins."""
    comparison: Comparison | None = None
    evidence: Evidence | None = None
    """From the rows that no earlier contest counted."""


def _margin_objections(evidence: Evidence, rules: Promote, errors: float = ONE_SIDED_95) -> list[str]:
    """Each test is written so that NaN fails it."""
    reasons = []
    lowest_auc = evidence.auc - errors * evidence.auc_error
    if not lowest_auc >= -rules.auc_margin:
        reasons.append(
            f"Its AUC differs by {evidence.auc:+.4f} and may be {-lowest_auc:.4f} lower; "
            f"promote.auc_margin is {rules.auc_margin}."
        )
    highest_logloss = evidence.logloss + errors * evidence.logloss_error
    if not highest_logloss <= rules.logloss_margin:
        reasons.append(
            f"Its logloss may be {highest_logloss:.2%} higher; promote.logloss_margin is {rules.logloss_margin}."
        )
    return reasons


def _calibration_objections(before: dict[str, float], after: dict[str, float], margin: float, what: str) -> list[str]:
    was = before["predicted_over_observed"]
    now = after["predicted_over_observed"]
    if abs(now - 1) <= abs(was - 1) + margin:
        return []
    return [
        f"It predicts {now:.3f} times the observed {what}, and the champion {was:.3f} (promote.calibration_margin)."
    ]


@dataclass(frozen=True)
class Challenge:
    """Each array has one entry for each test row."""

    labels: Array
    weights: Array
    champion: Array
    challenger: Array
    times: Array | None = None

    def __getitem__(self, rows: Array) -> "Challenge":
        return Challenge(self.labels[rows], self.weights[rows], self.champion[rows], self.challenger[rows])

    def judge(self, rules: Promote, columns: pl.DataFrame, earlier: Sequence[Evidence] = ()) -> Verdict:
        """The challenger wins if it is, with 95% confidence, worse by less than the margins.

        `earlier` is what challengers with the same settings showed against this champion on earlier days.
        """
        before = measure(self.labels, self.champion, self.weights)
        after = measure(self.labels, self.challenger, self.weights)
        today = self._evidence()
        uncounted = self._uncounted_evidence(earlier)
        reasons = _margin_objections(today, rules)
        pooled_rows = None
        # Earlier days can settle a doubt, but can't carry a challenger whose own figures miss the margins.
        if reasons and earlier and not _margin_objections(today, rules, errors=0):
            pooled = pool([*earlier, uncounted] if uncounted else earlier)
            pooled_rows = pooled.rows
            reasons = [
                f"{reason} That counts {pooled.rows:,} test rows, with those of earlier days."
                for reason in _margin_objections(pooled, rules)
            ]
        reasons += _calibration_objections(before, after, rules.calibration_margin, "clicks")
        reasons += self._slice_objections(rules.slice_margin, columns)
        return Verdict(reasons, self._comparison(before, after, pooled_rows), uncounted)

    def judge_leniently(self, rules: Promote, columns: pl.DataFrame) -> Verdict:
        """For a label beside the click: the challenger wins unless it is clearly worse by more than the margins.

        A rare label's intervals are wider than the margins, so an equal challenger could never prove itself.
        """
        before = measure(self.labels, self.champion, self.weights)
        after = measure(self.labels, self.challenger, self.weights)
        today = self._evidence()
        reasons = []
        if not today.auc + TWO_SIDED_95 * today.auc_error >= -rules.auc_margin:
            reasons.append(f"Its AUC is {-today.auc:.4f} lower; promote.auc_margin is {rules.auc_margin}.")
        if not today.logloss - TWO_SIDED_95 * today.logloss_error <= rules.logloss_margin:
            reasons.append(
                f"Its logloss is {today.logloss:.2%} higher; promote.logloss_margin is {rules.logloss_margin}."
            )
        margin = rules.calibration_margin + TWO_SIDED_95 * after["predicted_over_observed_error"]
        reasons += _calibration_objections(before, after, margin, "positives")
        reasons += self._slice_objections(rules.slice_margin, columns)
        return Verdict(reasons, self._comparison(before, after, None))

    def _comparison(self, before: dict[str, float], after: dict[str, float], pooled_rows: int | None) -> Comparison:
        _, logloss_rise = self._logloss()
        return Comparison(before, after, self._auc_gain().summary(), logloss_rise.summary(), pooled_rows)

    def _auc_gain(self) -> Estimate:
        before = auc_estimate(self.labels, self.champion, self.weights)
        return auc_estimate(self.labels, self.challenger, self.weights) - before

    def _logloss(self) -> tuple[float, Estimate]:
        """-> the champion's logloss, and how much higher the challenger's is"""
        before = logloss_estimate(self.labels, self.champion, self.weights)
        return before.value, logloss_estimate(self.labels, self.challenger, self.weights) - before

    def _evidence(self) -> Evidence:
        gain = self._auc_gain()
        logloss, rise = self._logloss()
        rows = round(impressions(self.labels, self.weights).sum())
        return Evidence(rows, gain.value, gain.error, rise.value / logloss, rise.error / logloss)

    def _uncounted_evidence(self, earlier: Sequence[Evidence]) -> Evidence | None:
        if self.times is None:
            return None
        counted_until = max((part.until for part in earlier if part.until is not None), default=-np.inf)
        newer = self.times > counted_until
        if not has_both_classes(self.labels[newer], self.weights[newer]):
            return None
        return replace(self[newer]._evidence(), until=int(self.times[newer].max()))

    def _slice_objections(self, margin: float, columns: pl.DataFrame) -> Iterator[str]:
        for name, value, rows in slices(columns, impressions(self.labels, self.weights)):
            with np.errstate(all="ignore"):
                logloss, rise = self[rows]._logloss()
            if rise.value - SLICE_ERRORS * rise.error > margin * logloss:
                yield (
                    f"Where {name} is {value!r}, "
                    f"its logloss is {rise.value / logloss:.1%} higher (promote.slice_margin)."
                )
