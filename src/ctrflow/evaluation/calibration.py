"""Platt scaling of the logit, used only where the validation rows show a need."""

import numpy as np

from ctrflow.evaluation.metrics import sigmoid, squared_errors, squared_weights
from ctrflow.layout import Array

# Chi-squared at 95%, for one and for two degrees of freedom.
_SIGNIFICANT = {1: 3.84, 2: 5.99}


def _fit(inputs: Array, logits: Array, labels: Array, weights: Array) -> tuple[Array, float]:
    """Newton's method for the correction `inputs @ theta`, and the Wald statistic of theta."""
    theta = np.zeros(inputs.shape[1])
    for _ in range(25):
        scores = sigmoid(logits + inputs @ theta)
        inverse = np.linalg.pinv((inputs.T * weights * scores * (1 - scores)) @ inputs)
        step = inverse @ (inputs.T @ (weights * (labels - scores)))
        theta += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-7:
            break
    gradient_variance = (inputs.T * squared_weights(labels, weights) * squared_errors(labels, scores)) @ inputs
    return theta, float(theta @ np.linalg.pinv(inverse @ gradient_variance @ inverse) @ theta)


def calibrated_shift(labels: Array, logits: Array, weights: Array) -> float:
    """What to add to the logit, or 0 where the rows show no significant need."""
    (shift,), statistic = _fit(np.ones((len(logits), 1)), logits.astype(np.float64), labels, weights)
    return float(shift) if statistic > _SIGNIFICANT[1] else 0.0


def calibrate(labels: Array, logits: Array, weights: Array) -> tuple[float, float]:
    """(scale, shift) for the logit: both, a shift alone, or neither, whichever is the first significant."""
    logits = logits.astype(np.float64)
    inputs = np.stack([np.ones(len(logits)), logits], 1)
    (shift, extra_scale), both = _fit(inputs, logits, labels, weights)
    (shift_alone,), alone = _fit(inputs[:, :1], logits, labels, weights)
    # A scale near or below zero would erase or reverse the ranking.
    if both > _SIGNIFICANT[2] and both - alone > _SIGNIFICANT[1] and extra_scale > -0.75:
        return 1 + float(extra_scale), float(shift)
    return 1.0, float(shift_alone) if alone > _SIGNIFICANT[1] else 0.0
