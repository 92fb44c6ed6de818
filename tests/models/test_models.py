from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.bundle.manifest import MODEL
from ctrflow.evaluation.metrics import auc, sigmoid
from ctrflow.export.bundling import write_float_model
from ctrflow.export.folding import folded_layers
from ctrflow.export.graph import write_graph
from ctrflow.export.mlp import Int8
from ctrflow.models.architecture import WIRINGS, Architecture
from ctrflow.models.layers import Dropout, Linear
from ctrflow.models.network import Network, Pooling, pair_sum
from ctrflow.scoring.scorer import OnnxModel
from ctrflow.training.live_units import LiveMlp
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from ctrflow.training.trained import Trained
from tests.helpers import LAYOUT, examples


@given(st.integers(1, 8), st.integers(1, 6), st.integers(0, 99))
def test_the_fm_term_is_the_double_sum_over_pairs(fields, k, seed):
    vectors = torch.randn(3, fields, k, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    pairs = [(vectors[:, i] * vectors[:, j]).sum(1) for i, j in combinations(range(fields), 2)]
    torch.testing.assert_close(pair_sum(vectors), sum(pairs, torch.zeros(3, dtype=torch.float64)))


def test_pooling_worked_out_by_hand():
    # w is 1 and v is 2 in every slot. The list's x add up to 1.5, so the field vectors are 2, 2, 2, 3, 2.
    rows = torch.tensor([1.0, 2.0]).expand(1, LAYOUT.slots, 2)
    vectors, low_order = Pooling(LAYOUT, Architecture("fm", 1))(rows, torch.tensor([[1, 0.5, 0]]))
    assert vectors.flatten().tolist() == [2, 2, 2, 3, 2]
    assert low_order.item() == 5.5 + 6 * 4 + 4 * 6


def test_only_the_wide_part_of_wide_deep_sees_crosses():
    network, vectors = Network(LAYOUT, Architecture("wide_deep", 4)), torch.randn(8, 5, 4, requires_grad=True)
    network(vectors, torch.zeros(8)).sum().backward()
    assert vectors.grad[:, :4].any() and not vectors.grad[:, 4].any()


@pytest.mark.parametrize("name", WIRINGS)
def test_every_model_learns_saves_exports_and_scores(name, tmp_path):
    activation = {"ipnn": "tanh", "dnn": "sigmoid"}.get(name, "relu")
    architecture, test = Architecture(name, 4, (16, 8), activation, 0.1, batch_norm=name != "lr_dnn"), examples(1000, 2)
    recipe = Recipe(batch_size=128, max_epochs=5, patience=5, learning_rate=0.01, table_learning_rate=0.03)
    fit(Job(LAYOUT, examples(3000), examples(500, 1), logit_offset=-0.3), architecture, recipe)[0].save(tmp_path)
    model = Trained.load(tmp_path, LAYOUT)
    scores = sigmoid(model.reference_logits(test))
    assert auc(test.labels, scores, test.weights) > 0.73
    np.testing.assert_allclose(sigmoid(model.logits(test)), scores, atol=1e-5)
    write_float_model(model, tmp_path)
    np.testing.assert_allclose(OnnxModel(tmp_path / MODEL).predict(test.ids, test.values), scores, atol=1e-5)
    if model.network.mlp:
        write_graph(model, tmp_path, Int8(folded_layers(model.network.mlp, activation), model.deep_input(test)))
        assert np.abs(OnnxModel(tmp_path / MODEL).predict(test.ids, test.values) - scores).mean() < 0.005


@pytest.mark.parametrize("onednn", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize(("batch_norm", "dead"), [(True, 0), (False, 0), (False, 40), (False, 64)])
def test_the_fast_layers_have_autograds_results(onednn, batch_norm, dead, monkeypatch):
    torch.manual_seed(0)
    mlp = Network(LAYOUT, Architecture("dnn", 4, (64, 64, 64), batch_norm=batch_norm)).mlp
    for layer in [module for module in mlp if isinstance(module, Linear)][1:]:
        layer.bias.data[torch.randperm(64)[:dead]] = -99
    inputs = torch.randn(33, 20, requires_grad=True)

    def results(network):
        outputs = network(inputs)
        return outputs, *torch.autograd.grad((outputs - 1).square().sum(), [inputs, *mlp.parameters()])

    monkeypatch.setattr("ctrflow.models.layers.PREFERS_ONEDNN", False)
    plain = results(torch.nn.Sequential(*mlp))
    monkeypatch.setattr("ctrflow.models.layers.PREFERS_ONEDNN", onednn)
    torch.testing.assert_close(results(mlp if batch_norm else LiveMlp(*mlp)), plain, atol=1e-3, rtol=1e-4)


@given(st.integers(0, 99), st.floats(0.01, 0.9))
def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed(seed, share):
    layer, ones = Dropout(share), torch.ones(999, 101, requires_grad=True)
    torch.manual_seed(seed)
    first, second = layer(ones), layer(ones)
    torch.manual_seed(seed)
    assert layer(ones).equal(first) and not first.equal(second) and layer.eval()(ones).equal(ones)
    assert abs((first == 0).float().mean() - share) < 0.01 and abs(first.mean() - 1) < 0.05
    assert torch.autograd.grad(first.sum(), ones)[0].equal(first)
