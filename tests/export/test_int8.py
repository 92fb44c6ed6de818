from dataclasses import replace

import numpy as np
import onnx
import pytest

from ctrflow.bundle.manifest import LOOKUP_MODEL, MODEL, PAIRS_MODEL
from ctrflow.errors import CtrflowError
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.export import bundling
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from tests.helpers import LAYOUT, examples

TRAIN, VALID, TEST = examples(3000), examples(5000, 1), examples(5000, 2)


@pytest.fixture(scope="module")
def model():
    architecture = Architecture("dnn", 4, (64, 64), batch_norm=True)
    return fit(Job(LAYOUT, TRAIN, VALID[:500]), architecture, Recipe(batch_size=128, max_epochs=2))[0]


@pytest.mark.parametrize(("auc_move", "precision"), [(0.01, "int8"), (-1, "float32")])
def test_int8_ships_only_within_the_limits(model, auc_move, precision, tmp_path, monkeypatch):
    monkeypatch.setitem(bundling.INT8_LIMITS, "auc", auc_move)
    shipped = bundling.try_int8(model, bundling.write_float_model(model, tmp_path), tmp_path, TRAIN, VALID)
    assert shipped["precision"] == precision
    assert {path.name for path in tmp_path.glob("*.onnx")} == {MODEL, LOOKUP_MODEL, PAIRS_MODEL}
    operators = [node.op_type for node in onnx.load(tmp_path / MODEL).graph.node]
    assert (operators.count("QGemm"), operators.count("QuantizeLinear")) == ((2, 1) if precision == "int8" else (0, 0))
    moves = OnnxModel(tmp_path / MODEL).predict(TEST.ids, TEST.values) - sigmoid(model.logits(TEST))
    assert np.abs(moves).mean() < (0.004 if precision == "int8" else 1e-6) and abs(moves.mean()) < 2e-4


def test_one_row_that_int8_moves_far_keeps_float32(model, tmp_path, monkeypatch):
    for name in ("auc", "logloss", "predicted_over_observed"):
        monkeypatch.setitem(bundling.INT8_LIMITS, name, 1)
    valid = replace(VALID, values=VALID.values.copy())
    valid.values[17] = 100  # Far outside the range that the training rows fix.
    shipped = bundling.try_int8(model, bundling.write_float_model(model, tmp_path), tmp_path, TRAIN, valid)
    assert shipped["precision"] == "float32" and shipped["int8_moves"]["worst_logit"] > 0.25


def test_parity_is_as_strict_at_a_low_click_rate(model):
    rare = replace(model, shift=-12.0)
    logits = rare.all_logits(TEST)
    assert bundling.check_parity(rare, TEST, logits) < 1e-5
    logits[17] += 0.01  # Less than 1e-6 in probability.
    with pytest.raises(CtrflowError, match="differs from the torch model"):
        bundling.check_parity(rare, TEST, logits)


def test_a_rows_score_has_the_same_bits_wherever_it_stands(tmp_path):
    architecture = Architecture("deepfm", 4, (24, 24), batch_norm=True)
    model = fit(Job(LAYOUT, TRAIN[:500], VALID[:200]), architecture, Recipe(batch_size=128))[0]
    bundling.write_float_model(model, tmp_path)
    graph = OnnxModel(tmp_path / MODEL)
    whole = graph.predict(TEST.ids[:63], TEST.values[:63])
    for size in (1, 3, 7):
        parts = [graph.predict(TEST.ids[at : at + size], TEST.values[at : at + size]) for at in range(0, 63, size)]
        np.testing.assert_array_equal(np.concatenate(parts), whole)
