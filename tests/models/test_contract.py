"""What every built-in model must do. A new file in ctrflow/models is picked up by itself."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from ctrflow.bundle.manifest import MODEL
from ctrflow.config.sections.model import built_in_models
from ctrflow.evaluation.metrics import auc, sigmoid
from ctrflow.export import bundling
from ctrflow.more_labels import MoreLabel
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.architecture import Architecture, model_class
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from ctrflow.training.trained import Trained
from tests.models.inputs import RICH, rich_examples

JOB = Job(RICH, rich_examples(2000), rich_examples(400, 1), logit_offset=-0.3, more_labels=(MoreLabel("like", 1),))
RECIPE = Recipe(batch_size=128, max_epochs=5, patience=5, learning_rate=0.02, table_learning_rate=0.1, table_decay=0.2)
TEST = rich_examples(1000, 2)


def assert_keeps_the_contract(architecture, folder, monkeypatch):
    """It learns both labels, is saved, exported and quantised, and goes on from its own weights in bfloat16."""
    fit(JOB, architecture, RECIPE)[0].save(folder)
    model = Trained.load(folder, RICH)
    logits = model.all_logits(TEST)
    # The item or the dense input alone gives about 0.76.
    assert auc(TEST.clicks, logits[:, 0], TEST.weights) > 0.79
    assert auc(TEST.labels[:, 1], logits[:, 1], TEST.weights) > 0.79
    np.testing.assert_allclose(model.reference_logits(TEST), logits[:, 0], atol=1e-4)

    network = bundling.write_float_model(model, folder)
    session = onnxruntime.InferenceSession(folder / MODEL)
    for rows in (slice(1), slice(None)):
        click, heads = session.run(["logit", "logits"], {"ids": TEST.ids[rows], "values": TEST.values[rows]})
        np.testing.assert_allclose(heads, logits[rows], atol=1e-4)
        np.testing.assert_array_equal(click, heads[:, 0])

    monkeypatch.setattr(bundling, "INT8_LIMITS", {})
    shipped = bundling.try_int8(model, network, folder, JOB.train, JOB.valid)
    moves = OnnxModel(folder / MODEL).predict(TEST.ids, TEST.values) - sigmoid(logits[:, 0])
    assert np.abs(moves).mean() < 0.015

    warm = replace(JOB, train=JOB.train[:256], parent=model, window_rows=len(JOB.train))
    child = fit(warm, architecture, replace(RECIPE, max_epochs=1, precision="bfloat16"))[0]
    assert 0.98 < np.corrcoef(child.logits(TEST), logits[:, 0])[0, 1] < 1
    return network, shipped["precision"]


@pytest.mark.parametrize("name", built_in_models())
def test_a_built_in_model_keeps_the_contract(name, tmp_path, monkeypatch):
    activation = {"ipnn": "tanh", "dnn": "sigmoid"}.get(name, "relu")
    # The kernels are compiled for each width of the table, so all models share one.
    dim = 4 // max(model_class(name).vectors_per_field, 1)
    architecture = Architecture(name, dim, (16, 8), activation, dropout=0.1, batch_norm=name != "lr_dnn")
    network, precision = assert_keeps_the_contract(architecture, tmp_path, monkeypatch)
    assert network.fixed_rows is None
    assert "BatchNormalization" not in {node.op_type for node in network.model.graph.node}
    assert precision == ("int8" if architecture.model_class.is_deep else "float32")


def test_reading_the_settings_does_not_import_torch():
    program = "import sys, ctrflow.config.sections.model as m; m.Model(name='fm'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
