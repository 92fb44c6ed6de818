from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.embeddings.embedded import pair_sum
from ctrflow.evaluation.metrics import auc
from ctrflow.layout import Examples, Field, Layout
from ctrflow.models.layers import Dropout
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.network import Network, made_up_input
from ctrflow.training.recipe import Recipe
from tests.helpers import LAYOUT


@given(st.integers(1, 8), st.integers(1, 6), st.integers(0, 99))
def test_the_fm_term_is_the_double_sum_over_pairs(fields, k, seed):
    vectors = torch.randn(3, fields, k, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    pairs = [(vectors[:, i] * vectors[:, j]).sum(1) for i, j in combinations(range(fields), 2)]
    torch.testing.assert_close(pair_sum(vectors)[:, 0], sum(pairs, torch.zeros(3, dtype=torch.float64)))


def test_only_the_wide_part_of_wide_deep_sees_crosses():
    network = Network(LAYOUT, Architecture("wide_deep", 4))
    x = made_up_input(network.shape, 8)
    x.fields.requires_grad_()
    network(x).sum().backward()
    assert x.fields.grad[:, :4].any() and not x.fields.grad[:, 4].any()


def test_attention_finds_the_item_in_a_history_whose_mean_hides_it():
    items, length, rows = 40, 12, 24_000
    rng = np.random.default_rng(0)
    ids = rng.integers(2, items + 2, size=(rows, 1 + length), dtype=np.int32)
    seen_before = (ids[:, 1:] == ids[:, :1]).any(1)
    labels = (rng.random(rows) < np.where(seen_before, 0.9, 0.1)).astype(np.int8)
    log = Examples(ids, np.full((rows, length), 1 / length, np.float32), labels, np.ones(rows, np.float32))
    test, areas = log[-4000:], {}
    for query in (None, "item"):
        history = Field("history", "multi", 0, items + 2, length, query=query)
        job = Job(Layout((Field("item", "categorical", 0, items + 2), history)), log[:18_000], log[18_000:20_000])
        model = fit(job, Architecture("dnn", 10, (16,), batch_norm=True), Recipe(256, 5, 5, learning_rate=0.01))[0]
        areas[query] = auc(test.labels, model.logits(test), test.weights)
    assert areas["item"] > max(0.8, areas[None] + 0.05), areas


@given(st.integers(0, 99), st.floats(0.01, 0.9))
def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed(seed, share):
    layer, ones = Dropout(share), torch.ones(999, 101, requires_grad=True)
    torch.manual_seed(seed)
    first, second = layer(ones), layer(ones)
    torch.manual_seed(seed)
    assert layer(ones).equal(first) and not first.equal(second) and layer.eval()(ones).equal(ones)
    assert (first == 0).float().mean() == pytest.approx(share, abs=0.01) and abs(first.mean() - 1) < 0.05
    assert torch.autograd.grad(first.sum(), ones)[0].equal(first)
