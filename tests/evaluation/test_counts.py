"""Rows of counts give the figures of the same rows written out."""

from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrflow.config.sections.operation import Gate, Promote
from ctrflow.evaluation.calibration import calibrate
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.curves import curves, per_user_auc
from ctrflow.evaluation.gate import objections
from ctrflow.evaluation.intervals import auc_estimate, logloss_estimate
from ctrflow.evaluation.metrics import measure, sigmoid


def figures(labels, weights, logits, rival_logits, users):
    scores = sigmoid(logits).astype(np.float32)
    rivals = sigmoid(rival_logits).astype(np.float32)
    measured = measure(labels, scores, weights)
    verdict = Challenge(labels, weights, scores, rivals, users).judge(Promote(), pl.DataFrame({"user": users}))
    numbers = {
        **measured,
        **{f"evidence {name}": value for name, value in asdict(verdict.evidence).items()},
        **{
            f"per user {name}": value for name, value in per_user_auc(pl.Series(users), labels, scores, weights).items()
        },
        **dict(zip(("scale", "shift"), calibrate(labels, logits, weights), strict=True)),
        "auc error": auc_estimate(labels, scores, weights).error,
        "logloss error": logloss_estimate(labels, scores, weights).error,
        "area under the ROC": np.trapezoid(*pl.DataFrame(curves(labels, scores, weights)["roc"]).to_numpy().T[::-1]),
    }
    return numbers, objections(measured, Gate()), verdict.reasons


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([5, 60, 400]), st.sampled_from([0.0, 0.1, 0.6]))
def test_counts_and_the_rows_written_out_give_the_same_figures_and_decisions(seed, most, miscalibration):
    rng = np.random.default_rng(seed)
    shown = rng.integers(1, most, size=150)
    truth = rng.normal(-1.5, 1, 150).round(1)
    clicks = rng.binomial(shown, sigmoid(truth))
    columns = truth + miscalibration, truth + rng.normal(0, 0.5, 150), rng.integers(4, size=150)

    counted = figures((clicks / np.maximum(shown, 1)).astype(np.float32), shown.astype(np.float32), *columns)
    labels = np.concatenate([np.arange(n) < k for n, k in zip(shown, clicks, strict=True)]).astype(np.int8)
    written_out = figures(labels, np.ones(len(labels), np.float32), *(column.repeat(shown) for column in columns))

    assert counted[0] == pytest.approx(written_out[0], rel=1e-4, abs=1e-6)
    assert counted[1:] == written_out[1:]
