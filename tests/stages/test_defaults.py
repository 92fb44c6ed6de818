import ctrflow
from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.onboarding.first_settings import first_settings
from tests.helpers import POSITION_AS_INPUT, clicks, keyed, report, run_stages, write


def test_the_default_settings_search_distil_and_promote(tmp_path):
    log = write(clicks(3000).select("click", "position", "site", "device", "user", "ad"), tmp_path / "data/log.csv")
    settings, draft = first_settings(tmp_path, None, keyed({"data.path": str(log)} | POSITION_AS_INPUT))
    (tmp_path / "params.yaml").write_text(params_text(settings, draft.reasons))
    project = run_stages(Project(tmp_path))
    trained = report(project, "train")
    assert len(trained["search"]) > 1 and trained["distilled"]
    assert report(project, "promotion")["champion"] == 1 and report(project, "metrics")["auc"] > 0.75
    rows = clicks(500, seed=1)
    assert abs(ctrflow.load(tmp_path).score(rows).mean() - rows["click"].mean()) < 0.06
