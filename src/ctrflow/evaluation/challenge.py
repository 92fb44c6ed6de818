"""Champion against challenger, on the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ctrflow.config.sections.operation import Promote
from ctrflow.evaluation.intervals import ONE_SIDED_95, auc_estimate, logloss_estimate
from ctrflow.evaluation.metrics import measure
from ctrflow.layout import Array

SLICE_VALUES, SLICE_ROWS = 20, 200
# Many slices are tested at once, so each needs stronger evidence.
SLICE_ERRORS = 3


def slices(columns: pl.DataFrame) -> Iterator[tuple[str, str, Array]]:
    """(column, value, which rows) for each column's commonest values."""
    for column in columns:
        text = column.cast(pl.String).fill_null("(missing)").rename("value")
        common = (
            text.value_counts().filter(pl.col("count") >= SLICE_ROWS).sort("count", "value", descending=[True, False])
        )
        for value in common["value"].head(SLICE_VALUES):
            yield column.name, value, (text == value).to_numpy()


@dataclass(frozen=True)
class Challenge:
    labels: Array
    weights: Array
    champion: Array
    challenger: Array

    def judge(self, rules: Promote, columns: pl.DataFrame) -> dict[str, Any]:
        """The challenger wins if it is, with 95% confidence, worse by less than the margins."""
        old, new = ((self.labels, scores, self.weights) for scores in (self.champion, self.challenger))
        before, after = measure(*old), measure(*new)
        auc, logloss = auc_estimate(*new) - auc_estimate(*old), logloss_estimate(*new) - logloss_estimate(*old)
        reasons = []
        if not (worst := auc.value - ONE_SIDED_95 * auc.error) >= -rules.auc_margin:
            reasons.append(
                f"Its AUC differs by {auc.value:+.4f} and may be {-worst:.4f} lower; "
                f"promote.auc_margin is {rules.auc_margin}."
            )
        if not (worst := (logloss.value + ONE_SIDED_95 * logloss.error) / before["logloss"]) <= rules.logloss_margin:
            reasons.append(f"Its logloss may be {worst:.2%} higher; promote.logloss_margin is {rules.logloss_margin}.")
        was, now = before["predicted_over_observed"], after["predicted_over_observed"]
        if not abs(now - 1) <= abs(was - 1) + rules.calibration_margin:
            reasons.append(
                f"It predicts {now:.3f} times the observed clicks, "
                f"and the champion {was:.3f} (promote.calibration_margin)."
            )
        reasons += self._slice_objections(rules.slice_margin, columns)
        differences = {"auc_difference": auc.summary(), "logloss_difference": logloss.summary()}
        return {"reasons": reasons, "champion_metrics": before, "challenger_metrics": after, **differences}

    def _slice_objections(self, margin: float, columns: pl.DataFrame) -> Iterator[str]:
        for name, value, rows in slices(columns):
            with np.errstate(all="ignore"):
                old, new = (
                    logloss_estimate(self.labels[rows], s[rows], self.weights[rows])
                    for s in (self.champion, self.challenger)
                )
            rise = new - old
            if rise.value - SLICE_ERRORS * rise.error > margin * old.value:
                yield (
                    f"Where {name} is {value!r}, "
                    f"its logloss is {rise.value / old.value:.1%} higher (promote.slice_margin)."
                )
