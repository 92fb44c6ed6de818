"""Users' own models, named `module:Class`."""

import re
import sys

import numpy as np
import pytest

import ctrflow
from ctrflow.config.loading import check_settings
from ctrflow.errors import UsageError
from ctrflow.experiments import compare, tune
from ctrflow.export.standalone import write_standalone
from ctrflow.training.architecture import Architecture
from ctrflow.training.network import Network
from tests.helpers import LAYOUT, ROOT, change, clicks, make_project, report, run_stages
from tests.models.test_contract import assert_keeps_the_contract

OWN = "tests.models.own"


@pytest.mark.parametrize(
    ("name", "in_blocks"), [("Attentive", False), ("Transformer", True), ("BeyondTheTracer", True)]
)
def test_a_users_model_keeps_the_contract(name, in_blocks, tmp_path, monkeypatch):
    options = {"heads": 4, "widths": [12]} if name == "Attentive" else {}
    architecture = Architecture(f"{OWN}:{name}", 4, options=options)
    network, precision = assert_keeps_the_contract(architecture, tmp_path, monkeypatch)
    assert bool(network.fixed_rows) == in_blocks and precision == "int8"
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent:Mine", {}, "there is no src/absent.py"),
        (f"{OWN}:Atentive", {}, "Did you mean 'Attentive'"),
        (f"{OWN}:Flat", {}, r"shape \(rows, labels\)"),
        (f"{OWN}:Attentive", {"head": 2}, "model.options.head: .* Did you mean 'heads'"),
        (f"{OWN}:Attentive", {"heads": "2"}, "model.options.heads: .*integer"),
        (f"{OWN}:Attentive", {"heads": 3}, "failed on .* divisible"),
        ("deepfm", {"heads": 2}, "It has none"),
    ],
)
def test_a_mistake_is_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        Network(LAYOUT, Architecture(name, options=options))


def test_a_misspelt_model_is_refused_with_the_settings():
    with pytest.raises(UsageError, match=r"model\.name: .*Did you mean 'deepfm'"):
        check_settings({"features": {"a": {"kind": "categorical"}}, "model": {"name": "DeepFN"}})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project with the manual's examples in its src/."""
    project = make_project(tmp_path_factory.mktemp("own"), clicks(), {"train.max_epochs": 4})
    (project.root / "src").mkdir()
    examples = re.findall(r"```python\n# (src/\w+\.py)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    for path, source in examples:
        (project.root / path).write_text(source)
    yield run_stages(project, "encode")
    sys.path.remove(str(project.root / "src"))


@pytest.mark.parametrize("name", ["mine:Mine", "attentive:Attentive", f"{OWN}:Transformer"])
def test_the_manuals_models_train_pass_the_gate_and_score(name, project, tmp_path):
    change(project, {"model.name": name, "train.search_trials": 2 if name == "mine:Mine" else 1})
    run_stages(project, "export", first="train")
    scorer = ctrflow.load(project.candidate)
    assert scorer.manifest["model"]["name"] == name and report(project, "export")["metrics"]["auc"] > 0.6
    assert np.isfinite(scorer.score(clicks(3, seed=1))).all()
    write_standalone(scorer.bundle, tmp_path / "standalone.onnx")
    ctrflow.scoring.scorer.OnnxModel(tmp_path / "standalone.onnx")


@pytest.mark.parametrize(("name", "message"), [("MixesRows", "beside other rows"), ("NotInOnnx", "can't be exported")])
def test_a_model_that_cannot_ship_is_refused_before_training(name, message, project, monkeypatch):
    monkeypatch.delattr("ctrflow.stages.train.search_and_distill")
    change(project, {"model.name": f"{OWN}:{name}"})
    with pytest.raises(UsageError, match=message):
        run_stages(project, "train", first="train")


def test_compare_and_tune_take_a_users_model_with_its_options(project, monkeypatch):
    for module in (compare, tune):
        monkeypatch.setattr(module, "bring_up_to", lambda project, stage: None)
    change(project, {"model.name": "attentive:Attentive", "model.options": {"heads": 1}, "train.max_epochs": 1})
    project = type(project)(project.root)
    assert list(compare.compare(project, ["attentive:Attentive"], 1, print)) == ["attentive:Attentive", "lr", "deepfm"]
    assert ("train", "learning_rate") in tune.tune(project, 60, 2, print)
