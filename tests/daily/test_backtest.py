"""`ctrflow backtest`, against the champion that a real run made."""

import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.daily.evaluate import evaluate
from ctrflow.errors import UsageError
from ctrflow.experiments.backtest import backtest
from tests.daily.conftest import add_day
from tests.helpers import change, report


def test_a_backtest_gives_what_the_schedule_would_have_and_leaves_the_project_alone(project):
    def contents():
        return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}

    served = evaluate(ctrflow.load(project.root), [add_day(project, 8)]).figures
    add_day(project, 9)
    change(project, {"encode.warm_start": True, "promote.auc_margin": 0})
    project = Project(project.root)
    before = contents()
    result = backtest(project, 2, lambda line: None)
    assert (result.days[0].day, result.days[0].version) == ("2024-10-12", 1)
    assert result.days[0].metrics == pytest.approx(served)
    assert result.days[1].version > 1 and result.metrics["rows"] == 6000
    assert report(project, "backtest")["metrics"]["auc"] == result.metrics["auc"]
    changed = {path for path, content in contents().items() if before.get(path) != content}
    assert {path for path in changed if path.parent.name != "hashes"} == {project.report("backtest")}
    with pytest.raises(UsageError, match="settled rows on 10 days"):
        backtest(project, 10, print)
