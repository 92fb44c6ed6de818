"""Points of the ROC, precision-recall, calibration and lift curves, and AUC within each user."""

import numpy as np
import polars as pl

from ctrflow.evaluation.metrics import by_score
from ctrflow.layout import Array

POINTS = 200
CALIBRATION_BINS = 12


def curves(labels: Array, scores: Array, weights: Array) -> dict[str, list[dict[str, float]]]:
    places, positive, negative = by_score(labels, scores, weights)
    # Running totals, from the highest score down.
    clicks = np.cumsum(positive[::-1])
    others = np.cumsum(negative[::-1])
    predicted = np.cumsum(np.bincount(places, weights * scores)[::-1])
    shown = clicks + others

    def ends(count: int) -> Array:
        """Where each of `count` equal shares of the rows ends."""
        return np.unique(np.searchsorted(shown, np.linspace(0, shown[-1], count + 1)[1:]).clip(max=len(shown) - 1))

    def points(**columns: Array) -> list[dict[str, float]]:
        return pl.DataFrame(columns).with_columns(pl.all().round(6)).drop_nans().to_dicts()

    def per_row_in_bin(total: Array) -> Array:
        bins = ends(CALIBRATION_BINS)
        return np.asarray(np.diff(total[bins], prepend=0) / np.diff(shown[bins], prepend=0))

    at = ends(POINTS)
    recall = clicks[at] / clicks[-1]
    precision = clicks[at] / shown[at]
    return {
        "roc": points(false_positive_rate=np.r_[0, others[at] / others[-1]], true_positive_rate=np.r_[0, recall]),
        "precision_recall": points(recall=recall, precision=precision),
        "calibration": points(predicted=per_row_in_bin(predicted), observed=per_row_in_bin(clicks)),
        "lift": points(share=shown[at] / shown[-1], lift=precision * shown[-1] / clicks[-1]),
    }


def per_user_auc(users: pl.Series, labels: Array, scores: Array, weights: Array) -> dict[str, float] | None:
    """The mean AUC of the users who have both a click and a non-click, weighted by their rows."""
    rows = pl.DataFrame({"user": users, "score": scores, "click": weights * labels, "other": weights * (1 - labels)})
    click, other = pl.col("click"), pl.col("other")
    each = (
        rows.drop_nulls()
        .cast({"click": pl.Float64, "other": pl.Float64})
        .group_by("user", "score")
        .sum()
        .sort("user", "score")
        .with_columns(area=click * (other.cum_sum().over("user") - other / 2))
        .group_by("user", maintain_order=True)
        .sum()
        .select(auc=pl.col("area") / (click * other), weight=click + other)
    )
    judged = each.drop_nans()
    if judged.is_empty():
        return None
    return {
        "auc": float(np.average(judged["auc"], weights=judged["weight"])),
        "users": len(judged),
        "all_users": len(each),
        "share_of_rows": float(judged["weight"].sum()) / float(weights.sum(dtype=np.float64)),
    }
