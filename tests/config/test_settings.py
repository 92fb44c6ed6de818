import re

import pytest

from ctrflow.config.loading import check_settings, load_settings, parse_assignment, parse_yaml
from ctrflow.config.rendering import params_text, settings_page
from ctrflow.errors import UsageError
from ctrflow.machine import cpu_count
from ctrflow.onboarding.first_settings import first_settings
from tests.helpers import ROOT

FEATURES = {"features": {"a": {"kind": "numeric"}}}


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"train": {"batchsize": 5}}, "train.batchsize: unknown setting. Did you mean 'batch_size'?"),
        ({"gaet": {}}, "Did you mean 'gate'?"),
        ({"model": {"name": "deep_fm"}}, "no model 'deep_fm'. Did you mean 'deepfm'?"),
        ({"features": {"a": {"kind": "numerical"}}}, "Did you mean 'numeric'?"),
        ({"features": {"a": {"kind": "numeric", "pooling": "sum"}}}, "'pooling' is only for kind multi"),
        ({"train": {"batch_size": -1}}, "train.batch_size: Input should be greater"),
        ({"gate": {"min_auc": float("nan")}}, "gate.min_auc"),
        ({"split": {"test_days": 1}}, "need a split by time"),
        ({"features": {"x": {"kind": "cross", "columns": ["a", "b"]}}}, "features.x.columns: 'a' is not"),
    ],
)
def test_a_mistake_is_refused_by_name(raw, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        check_settings(FEATURES | raw)


def test_assignments_take_quoted_names_and_yaml_values():
    assert parse_assignment('features."ad.id=1".kind=ignore') == (("features", "ad.id=1", "kind"), "ignore")
    assert parse_assignment("train.learning_rate=1e-5")[1] == 1e-5


def test_awkward_names_survive_the_file():
    names = ["no", "1", "null", "a: b", "# c", '"', "${x}", "名", "a\nb"]
    settings = check_settings({"features": {name: {"kind": "numeric"} for name in names}})
    assert list(check_settings(parse_yaml(params_text(settings, {"no": "a\nb"}), "")).features) == names


def test_the_generated_files_are_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()
    assert load_settings(ROOT / "params.yaml").model_dump() == first_settings(ROOT, None, {})[0].model_dump()


def test_a_container_quota_limits_the_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    (tmp_path / "cpu.max").write_text("200000 100000\n")
    assert cpu_count(tmp_path) == 2
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert cpu_count(tmp_path) == 64
