import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from ctrflow.evaluation.top_k import Pairs, top_k


@given(st.integers(0, 999), st.sampled_from([1, 5, 40]), st.sampled_from([30, 10**6]))
def test_ndcg_is_scikit_learns_without_the_items_that_are_left_out(seed, k, block):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(9, 20))
    wanted = rng.random((9, 20)) < 0.2
    wanted[np.arange(9), rng.integers(20, size=9)] = True
    left_out = (rng.random((9, 20)) < 0.3) & ~wanted
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctrflow.evaluation.top_k.BLOCK_PAIRS", block)
        found = top_k(scores.__getitem__, Pairs(*wanted.nonzero()), Pairs(*left_out.nonzero()), 20, k)
    assert found.ndcg.mean() == pytest.approx(ndcg_score(wanted, np.where(left_out, -99, scores), k=k))


def test_a_click_on_an_item_outside_the_catalogue_is_a_miss():
    nothing = Pairs(np.zeros(0, int), np.zeros(0, int))
    found = top_k(lambda queries: np.array([[1.0, 2.0]]), Pairs(np.array([0, 0]), np.array([1, -1])), nothing, 2, 2)
    assert (found.recall[0], found.ndcg[0]) == pytest.approx((0.5, 1 / (1 + 1 / np.log2(3))))
