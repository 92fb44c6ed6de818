import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrflow.bundle.manifest import MODEL
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.export import bundling
from ctrflow.export.folding import Layer, through
from ctrflow.export.slimming import USUAL_MOVE, factored, without_dead_units
from ctrflow.models.architecture import Architecture
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from tests.helpers import LAYOUT, examples


def random_mlp(seed, activation="relu", width=96):
    torch.manual_seed(seed)
    hidden = Layer(torch.randn(width, width) / width**0.5, torch.randn(width) / 3, activation)
    return [hidden, Layer(torch.randn(width, 1) / width**0.5, torch.zeros(1))]


@given(st.integers(0, 99), st.integers(0, 96))
def test_leaving_out_dead_units_changes_no_logit(seed, dead):
    layers, inputs = random_mlp(seed), torch.randn(200, 96)
    layers[0].bias[:dead] = -99
    smaller = without_dead_units(layers, inputs)
    assert len(smaller[0].bias) == max(96 - dead, 1)
    torch.testing.assert_close(through(smaller, inputs), through(layers, inputs))


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(0, 32), st.sampled_from(["relu", "tanh", "sigmoid"]))
def test_inputs_of_few_directions_get_a_thin_layer_that_holds_on_new_rows(seed, rank, activation):
    layers = random_mlp(seed, activation)
    sample, new = (torch.randn(2000, rank) @ torch.randn(rank, 96) / 4 + 1).chunk(2)
    thin = factored(layers, sample)
    assert len(thin) == 3 and len(thin[0].bias) <= max(rank + -rank % 16, 16)
    assert (through(thin, new) - through(layers, new)).square().mean().sqrt() < 1.5 * USUAL_MOVE


@pytest.mark.parametrize("rows", [4, 20, 2000])
def test_a_layer_that_uses_all_its_directions_stays_whole(rows):
    assert len(factored(random_mlp(0), torch.randn(rows, 96))) == 2


@pytest.fixture(scope="module")
def wide_model():
    return fit(
        Job(LAYOUT, examples(3000), examples(500, 1)), Architecture("deepfm", 4, (128, 128)), Recipe(batch_size=128)
    )[0]


@pytest.mark.parametrize(
    ("worst_move", "auc_move", "precision", "layers"),
    [(0.25, 0.01, "int8", 4), (0, 0.01, "int8", 3), (1, -1, "float32", 3)],
)
def test_the_smallest_graph_within_the_limits_ships(
    wide_model, worst_move, auc_move, precision, layers, tmp_path, monkeypatch
):
    monkeypatch.setattr(bundling, "FACTORED_WORST_MOVE", worst_move)
    monkeypatch.setitem(bundling.INT8_LIMITS, "auc", auc_move)
    bundling.write_float_model(wide_model, tmp_path)
    shipped, test = bundling.try_int8(wide_model, tmp_path, examples(3000), examples(5000, 1)), examples(5000, 2)
    assert (shipped["precision"], len(shipped["int8_widths"])) == (precision, layers)
    assert [path.name for path in tmp_path.glob("*.onnx")] == [MODEL]
    moves = OnnxModel(tmp_path / MODEL).predict(test.ids, test.values) - sigmoid(wide_model.logits(test))
    assert np.abs(moves).mean() < (0.004 if precision == "int8" else 1e-6) and abs(moves.mean()) < 2e-4
