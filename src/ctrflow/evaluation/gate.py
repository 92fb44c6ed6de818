"""Hold a model's figures to absolute thresholds. Every test is written so that NaN fails it."""

from typing import NamedTuple

from ctrflow.config.sections.operation import Gate
from ctrflow.evaluation.as_served import WITHOUT_POSITION
from ctrflow.evaluation.by_label import MORE_LABELS, Figures

STANDARD_ERRORS = 3
FEW_CLICKS = 100


class _Wording(NamedTuple):
    section: str = "gate"
    positives: str = "clicks"


def objections(figures: Figures, gate: Gate) -> list[str]:
    """Why the model is rejected; empty if it passes. Every label must pass."""
    reasons = _with_and_without_position(figures, gate, _Wording())
    for name, own in figures.get(MORE_LABELS, {}).items():
        wording = _Wording(f"gate.more_labels.{name}", "positives")
        reasons += [f"For {name}: {reason}" for reason in _with_and_without_position(own, gate.of_label(name), wording)]
    return reasons


def _with_and_without_position(figures: Figures, gate: Gate, wording: _Wording) -> list[str]:
    reasons = _objections(figures, gate, wording)
    as_served = {
        name.removesuffix(WITHOUT_POSITION): value for name, value in figures.items() if name.endswith(WITHOUT_POSITION)
    }
    if reasons or not as_served:
        return reasons
    return [f"Without the position, as served: {reason}" for reason in _objections(figures | as_served, gate, wording)]


def _objections(figures: Figures, gate: Gate, wording: _Wording) -> list[str]:
    section, positives = wording
    values = {name: float("nan") if value is None else value for name, value in figures.items()}
    reasons = []

    auc = values["auc"]
    if not auc >= gate.min_auc:
        reasons.append(f"AUC {auc:.4f} is below {section}.min_auc, {gate.min_auc}.")

    logloss = values["logloss"]
    if gate.max_logloss is not None and not logloss <= gate.max_logloss:
        reasons.append(f"Logloss {logloss:.4f} is above {section}.max_logloss, {gate.max_logloss}.")

    if "ndcg" in values:
        # Scores learnt from clicks alone are no probabilities, so their calibration is not judged.
        return [*_top_k_objections(values, gate), *reasons]

    entropy = values["normalized_entropy"]
    if not entropy <= gate.max_normalized_entropy:
        reasons.append(
            f"Logloss is {entropy:.4f} times that of predicting the average rate of {positives}; "
            f"{section}.max_normalized_entropy is {gate.max_normalized_entropy}."
        )

    ratio = values["predicted_over_observed"]
    noise = STANDARD_ERRORS * values["predicted_over_observed_error"]
    if not abs(ratio - 1) <= gate.max_calibration_error + noise:
        reasons.append(
            f"Predicted {positives} are {ratio:.2f} times the observed ones; "
            f"{section}.max_calibration_error is {gate.max_calibration_error}."
        )

    chance = 0.5 + STANDARD_ERRORS * values["chance_auc_error"]
    if gate.significant and not auc > chance:
        reasons.append(
            f"AUC {auc:.4f} could be chance, which reaches {chance:.4f} on these test rows ({section}.significant)."
        )

    if reasons and values["clicks"] < FEW_CLICKS:
        reasons.append(
            f"The test rows hold {values['clicks']:.0f} {positives}, which may be too few to judge by. Add more data."
        )
    return reasons


def _top_k_objections(values: dict[str, float], gate: Gate) -> list[str]:
    reasons = []
    ndcg, popularity = values["ndcg"], values["popularity_ndcg"]
    figure = f"NDCG@{values['k']:.0f} {ndcg:.4f}"
    if not ndcg >= gate.min_ndcg:
        reasons.append(f"{figure} is below gate.min_ndcg, {gate.min_ndcg}.")
    least = gate.min_ndcg_over_popularity * popularity
    if not ndcg >= least:
        reasons.append(
            f"{figure} is too low beside the {popularity:.4f} of ranking by popularity; "
            f"gate.min_ndcg_over_popularity is {gate.min_ndcg_over_popularity}."
        )
    elif gate.significant and not ndcg > least + STANDARD_ERRORS * values["ndcg_over_popularity_error"]:
        reasons.append(
            f"{figure} could be chance beside the {popularity:.4f} of ranking by popularity, "
            f"on {values['queries']:,.0f} test rankings (gate.significant)."
        )
    return reasons
