"""Hold the figures to the thresholds, and write the verdict that export needs."""

import logging

from ctrflow.config.project import Project
from ctrflow.errors import RejectedError
from ctrflow.evaluation.gate import objections
from ctrflow.files import read_json, write_json

logger = logging.getLogger(__name__)


def reject(reasons: list[str]) -> RejectedError:
    return RejectedError("\n".join(["The gate rejected this model, so nothing is exported or promoted.", *reasons]))


def _per_user_objections(per_user: dict[str, float] | None, lowest: float | None) -> list[str]:
    if lowest is None:
        return []
    if per_user is None:
        return ["No user has both a click and a non-click in the test rows, so gate.min_user_auc can't be checked."]
    if not per_user["auc"] >= lowest:
        return [f"Per-user AUC {per_user['auc']:.4f} is below gate.min_user_auc, {lowest}."]
    return []


def run(project: Project) -> None:
    reasons = objections(read_json(project.report("metrics")), project.settings.gate)
    evaluation = read_json(project.report("evaluation"))
    reasons += _per_user_objections(evaluation.get("per_user"), project.settings.gate.min_user_auc)
    weights = evaluation["weights"]
    write_json(project.report("gate"), {"passed": not reasons, "reasons": reasons, "weights": weights})
    if reasons:
        raise reject(reasons)
    logger.info("The model passed the gate.")
