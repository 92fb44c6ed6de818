import shutil

import pytest

from ctrflow.config.project import Project
from ctrflow.errors import RejectedError, UsageError
from tests.helpers import change, report, run_stages


def test_per_user_auc_can_gate(trained, tmp_path):
    shutil.copytree(trained.reports, tmp_path / "reports")
    project = Project(shutil.copy(trained.params, tmp_path / "params.yaml").parent)
    auc = report(project, "evaluation")["per_user"]["auc"]
    change(project, {"gate.min_user_auc": auc - 0.01})
    assert report(run_stages(project, "gate", "gate"), "gate")["passed"]
    change(project, {"gate.min_user_auc": auc + 0.01})
    with pytest.raises(RejectedError, match=f"Per-user AUC {auc:.4f} is below gate.min_user_auc"):
        run_stages(project, "gate", "gate")
    with pytest.raises(UsageError, match=r"needs report\.user"):
        change(project, {"report.user": None})
        run_stages(project, "gate", "gate")
