import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ctrflow.config.sections.model import built_in_models
from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.identity import row_hashes
from ctrflow.data.schema import Column
from ctrflow.embeddings.embedded import pair_sum
from ctrflow.errors import DataError
from ctrflow.evaluation.metrics import auc
from ctrflow.export.bundling import write_float_model
from ctrflow.features.kinds.vector import FURTHEST, Vector, moments
from ctrflow.layout import RESERVED, Examples, Field, Layout
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.training.architecture import Architecture, model_class
from ctrflow.training.loop import Job, fit
from ctrflow.training.network import Network, made_up_input
from ctrflow.training.recipe import Recipe
from tests.features.content_log import content_log
from tests.helpers import make_project, run_stages

SPELLINGS = [
    lambda numbers: json.dumps(numbers),
    lambda numbers: json.dumps(list(map(str, numbers))),
    lambda numbers: "[ " + "\n  ".join(map(str, numbers)) + "]",
    lambda numbers: "{" + ",".join(map(str, numbers)) + "}",
    lambda numbers: "|".join(map(str, numbers)),
    lambda numbers: ";".join(map(str, numbers)).replace(".", ","),
]


def typed(cells, length=3):
    problems = {}
    return convert(RawColumn(cells, Column("v", "vector", length=length)), problems), problems


@given(arrays(np.float32, (6, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_every_spelling_gives_the_same_vectors_and_identity(vectors):
    lists = [*vectors.tolist(), None]
    text = ["skipped", *(spell(numbers) for spell, numbers in zip(SPELLINGS, lists, strict=False)), ""]
    ways = [pa.array(text)[1:], pa.array(lists), pa.array([[0, 0, 0], *lists], pa.list_(pa.float32(), 3))[1:]]
    columns = [typed(cells) for cells in ways]
    assert all(column.to_list() == lists and not problems for column, problems in columns)
    assert len({row_hashes(column.to_frame(), ["v"]).tobytes() for column, _ in columns}) == 1


def test_a_vector_is_whole_or_missing_or_makes_its_row_bad():
    missing = [None, "", "[]", "NA", "[nan, nan, nan]"]
    bad = ["[1, 2]", "1 2 3 4", "[1, null, 3]", "[1, inf, 3]", "[1, 1e39, 3]", "a|b|c", "7"]
    column, problems = typed(pa.array([*missing, *bad, "[3, 2, 1]"]))
    assert column.to_list() == [None] * (len(missing) + len(bad)) + [[3, 2, 1]]
    assert sorted(problems) == list(range(len(missing), len(missing) + len(bad)))
    assert typed(pa.array([[[1.0]], None]))[1] and typed(pa.nulls(2))[0].to_list() == [None, None]


def test_the_order_of_the_entries_is_part_of_a_rows_identity():
    hashes = row_hashes(typed(pa.array([[1, 2, 3], [3, 2, 1], [1, 2, 3], None]))[0].to_frame(), ["v"])
    assert hashes[0] == hashes[2] != hashes[1] and hashes[3] == 0


def test_entries_are_standardised_but_noise_is_not_blown_up():
    vectors = (np.random.default_rng(0).normal(size=(500, 5)) * [1, 2, 300, 0, 1e-9] + [0, 50, 0, 7, 0]).astype("f4")
    feature = Vector(name="v", columns=["v"], table="v", length=5).standardising(moments(vectors))
    x = feature.encoded(np.ones(500, bool), vectors).x
    np.testing.assert_allclose(x.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(x.std(0), [1, 1, 1, 0, 0], atol=1e-4)
    wild = feature.encoded(np.array([False, True]), np.full((1, 5), 3e38, np.float32)).x
    assert wild.tolist() == [[0] * 5, [FURTHEST] * 3 + [0, 0]]


def test_with_no_length_set_a_rare_length_is_the_bad_one_even_in_the_first_row(tmp_path):
    rows = content_log(300).with_columns(pl.col("picture").list.head(pl.int_range(pl.len()).clip(0, 1) * 4 + 2))
    project = make_project(tmp_path, rows, {"features.picture": {"kind": "vector", "length": None}})
    with pytest.raises(DataError, match=r"a\.parquet, row 1: column 'picture'.* a length of 2.* have 6"):
        run_stages(project, "validate")


LAYOUT = Layout(
    (
        Field("user", "categorical", 0, 4),
        Field("a", "vector", 4, 3, projected=5),
        Field("b", "vector", 7, 3, projected=2),
    )
)


def test_a_projected_field_is_in_the_pair_sum_and_in_no_dense_input():
    network = Network(LAYOUT, Architecture("deepfm", 4, (8,)))
    for weights in network.projection.weights:
        torch.nn.init.normal_(weights)
    x = made_up_input(network.input_shape, 3)
    projected = network.projection(x)
    assert (projected.fields != x.fields).any(2).all(0).tolist() == [False, True, True]
    assert torch.equal(projected.pairs, pair_sum(projected.fields)) and projected.dense.shape == (3, 0)


def examples(rows, seed):
    rng = np.random.default_rng(seed)
    ids = np.stack([RESERVED + rng.integers(2, size=rows), *np.full((2, rows), [[6], [9]])], 1).astype(np.int32)
    values = rng.normal(size=(rows, 7)).astype(np.float32)
    labels = rng.random(rows) < 1 / (1 + np.exp(-2 * values[:, 1] + 2 * values[:, 6]))
    return Examples(ids, values, labels.astype(np.int8), np.ones(rows, np.float32))


@pytest.mark.parametrize("name", built_in_models())
def test_every_model_learns_from_vectors_and_is_exported(name, tmp_path):
    dim = 4 // max(model_class(name).vectors_per_field, 1)
    recipe = Recipe(batch_size=128, max_epochs=2, learning_rate=0.02, precision="bfloat16")
    model, _ = fit(Job(LAYOUT, examples(1500, 0), examples(300, 1)), Architecture(name, dim, (16, 8)), recipe)
    test = examples(500, 2)
    write_float_model(model, tmp_path)
    logits = OnnxModel(tmp_path / "model.onnx").predict(test.ids, test.values, "logit")
    np.testing.assert_allclose(logits, model.logits(test), atol=1e-4)
    assert auc(test.labels, logits, test.weights) > 0.85
