"""Hold the figures to the thresholds, and write the verdict that export needs."""

import logging

from ctrflow.config.project import Project
from ctrflow.errors import RejectedError
from ctrflow.evaluation.gate import objections
from ctrflow.files import read_json, write_json

logger = logging.getLogger(__name__)


def reject(reasons: list[str]) -> RejectedError:
    return RejectedError("\n".join(["The gate rejected this model, so nothing is exported or promoted.", *reasons]))


def run(project: Project) -> None:
    reasons = objections(read_json(project.report("metrics")), project.settings.gate)
    weights = read_json(project.report("evaluation"))["weights"]
    write_json(project.report("gate"), {"passed": not reasons, "reasons": reasons, "weights": weights})
    if reasons:
        raise reject(reasons)
    logger.info("The model passed the gate.")
