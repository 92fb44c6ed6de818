"""Hold a model's figures to absolute thresholds. Every test is written so that NaN fails it."""

from collections.abc import Mapping

from ctrflow.config.sections.operation import Gate
from ctrflow.evaluation.as_served import WITHOUT_POSITION

STANDARD_ERRORS = 3
FEW_CLICKS = 100


def objections(figures: Mapping[str, float | None], gate: Gate) -> list[str]:
    """Why the model is rejected; empty if it passes. One with a position must also pass without it."""
    reasons = _objections(figures, gate)
    as_served = {
        name.removesuffix(WITHOUT_POSITION): value for name, value in figures.items() if name.endswith(WITHOUT_POSITION)
    }
    if reasons or not as_served:
        return reasons
    return [f"Without the position, as served: {reason}" for reason in _objections({**figures, **as_served}, gate)]


def _objections(figures: Mapping[str, float | None], gate: Gate) -> list[str]:
    values = {name: float("nan") if value is None else value for name, value in figures.items()}
    reasons = []

    auc = values["auc"]
    if not auc >= gate.min_auc:
        reasons.append(f"AUC {auc:.4f} is below gate.min_auc, {gate.min_auc}.")

    logloss = values["logloss"]
    if gate.max_logloss is not None and not logloss <= gate.max_logloss:
        reasons.append(f"Logloss {logloss:.4f} is above gate.max_logloss, {gate.max_logloss}.")

    entropy = values["normalized_entropy"]
    if not entropy <= gate.max_normalized_entropy:
        reasons.append(
            f"Logloss is {entropy:.4f} times that of predicting the average click rate; "
            f"gate.max_normalized_entropy is {gate.max_normalized_entropy}."
        )

    ratio = values["predicted_over_observed"]
    noise = STANDARD_ERRORS * values["predicted_over_observed_error"]
    if not abs(ratio - 1) <= gate.max_calibration_error + noise:
        reasons.append(
            f"Predicted clicks are {ratio:.2f} times the observed ones; "
            f"gate.max_calibration_error is {gate.max_calibration_error}."
        )

    chance = 0.5 + STANDARD_ERRORS * values["chance_auc_error"]
    if gate.significant and not auc > chance:
        reasons.append(
            f"AUC {auc:.4f} could be chance, which reaches {chance:.4f} on these test rows (gate.significant)."
        )

    if reasons and values["clicks"] < FEW_CLICKS:
        reasons.append(
            f"The test rows hold {values['clicks']:.0f} clicks, which may be too few to judge by. Add more data."
        )
    return reasons
