import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.decisions import promotion_rate
from ctrflow.config.sections.operation import Gate, Promote
from ctrflow.evaluation.calibration import calibrate
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.curves import per_user_auc
from ctrflow.evaluation.gate import objections
from ctrflow.evaluation.intervals import auc_estimate
from ctrflow.evaluation.metrics import measure, sigmoid


def draw(rows, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1.5, 1, rows)
    return (rng.random(rows) < sigmoid(logits)).astype(np.int8), logits, np.ones(rows)


@given(st.integers(0, 999), st.sampled_from([1, 3, 1000]), st.sampled_from([0.9, 0.004]), st.sampled_from([20, 10**6]))
def test_metrics_match_scikit_learn_with_ties_weights_and_chunks(seed, levels, top, chunk):
    rng = np.random.default_rng(seed)
    labels, weights = np.r_[0, 1, rng.integers(2, size=300)], (rng.random(302) * 1e6).astype(np.float32)
    scores = ((1 + rng.integers(levels, size=302)) / levels * top).astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctrflow.evaluation.metrics.CHUNK_ROWS", chunk)
        figures = measure(labels, scores, weights)
    assert figures["auc"] == pytest.approx(
        roc_auc_score(labels, scores, sample_weight=weights.astype(float)), abs=1e-12
    )
    assert figures["auc"] == pytest.approx(auc_estimate(labels, scores, weights).value, abs=1e-12)
    assert figures["logloss"] == pytest.approx(
        log_loss(labels, scores.astype(float), sample_weight=weights.astype(float)), rel=1e-10
    )


def test_the_auc_error_is_the_spread_over_samples():
    estimates = [auc_estimate(*draw(2000, seed)) for seed in range(300)]
    assert estimates[0].error == pytest.approx(np.std([estimate.value for estimate in estimates]), rel=0.15)


def test_the_default_gate_passes_a_real_model_and_no_other():
    labels, logits, weights = draw(5000)

    def reasons(scores):
        return " ".join(objections(measure(labels, scores, weights), Gate()))

    assert not reasons(sigmoid(logits))
    assert "average rate of clicks" in reasons(np.full(5000, labels.mean()))
    assert "could be chance" in reasons(sigmoid(logits[::-1]))
    assert "observed" in reasons(sigmoid(logits + 0.7))
    with np.errstate(invalid="ignore"):
        assert "AUC nan" in reasons(np.full(5000, np.nan))


def test_calibration_acts_only_where_it_helps():
    labels, logits, weights = draw(50_000)
    assert calibrate(labels, logits, weights) == (1, 0)
    assert calibrate(labels, logits + 0.5, weights) == pytest.approx((1, -0.5), abs=0.03)
    assert calibrate(labels, 2 * logits + 1, weights) == pytest.approx((0.5, -0.5), abs=0.04)


def test_per_user_auc_leaves_out_users_with_one_class():
    users, labels = pl.Series([*"aabbbc"]), np.array([1, 0, 1, 0, 0, 1])
    found = per_user_auc(users, labels, np.array([0.9, 0.1, 0.5, 0.5, 0.9, 0.2]), np.ones(6))
    assert found == pytest.approx({"auc": (2 * 1 + 3 * 0.25) / 5, "users": 2, "all_users": 3, "share_of_rows": 5 / 6})


def test_worse_challengers_lose_and_equal_ones_win():
    assert [promotion_rate(gap, trials=5) for gap in (-0.005, 0, 0.005)] == [0, 1, 1]


def test_a_slice_guard_catches_what_the_average_hides():
    labels, logits, weights = draw(200_000)
    small = np.arange(len(labels)) < 1500
    challenge = Challenge(labels, weights, sigmoid(logits), sigmoid(np.where(small, -1.3, logits)))
    assert not challenge.judge(Promote(), pl.DataFrame()).reasons
    (reason,) = challenge.judge(Promote(), pl.DataFrame({"country": np.where(small, "NZ", "US")})).reasons
    assert "country is 'NZ'" in reason
