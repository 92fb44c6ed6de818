from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from ctrflow.bundle.manifest import MODEL
from ctrflow.export import bundling
from ctrflow.more_labels import MoreLabel
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.split_model import SplitModel
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from tests.models.inputs import RICH, rich_examples

POOLED = replace(RICH, fields=tuple(replace(field, query=None) for field in RICH.fields))
ROWS = rich_examples(600)


def trained(name, layout):
    job = Job(layout, ROWS, ROWS[:200], more_labels=(MoreLabel("like", 1),))
    recipe = Recipe(batch_size=128, max_epochs=2, table_learning_rate=0.1)
    return fit(job, Architecture(name, 4, (16, 8), batch_norm=True), recipe)[0]


def assert_every_split_scores_as_the_whole(folder):
    whole = OnnxModel(folder / MODEL)
    model = SplitModel.load(folder, POOLED, "cpu")
    names = [field.name for field in POOLED.fields]
    for of_user in (*combinations(names, 1), *combinations(names, 4), *combinations(names, 5)):
        ids, values = ROWS.ids.copy(), ROWS.values.copy()
        for name in of_user:
            ids[:, POOLED.id_columns(name)] = ids[0, POOLED.id_columns(name)]
            if name in ("history", "tags"):
                values[:, POOLED.value_columns_of(name)] = values[0, POOLED.value_columns_of(name)]
        np.testing.assert_allclose(model.split(of_user).predict(ids, values), whole.predict(ids, values), atol=1e-6)


@pytest.mark.parametrize("name", ["deepfm", "dnn", "fm", "lr"])
def test_the_split_scores_as_the_whole_in_float32_and_int8(name, tmp_path, monkeypatch):
    model = trained(name, POOLED)
    network = bundling.write_float_model(model, tmp_path)
    assert_every_split_scores_as_the_whole(tmp_path)
    monkeypatch.setattr(bundling, "INT8_LIMITS", {})
    bundling.try_int8(model, network, tmp_path, ROWS, ROWS)
    assert_every_split_scores_as_the_whole(tmp_path)


@pytest.mark.parametrize(("name", "layout"), [("dcn_v2", POOLED), ("deepfm", RICH)])
def test_a_model_that_multiplies_vectors_of_both_sides_is_left_whole(name, layout, tmp_path):
    bundling.write_float_model(trained(name, layout), tmp_path)
    assert SplitModel.load(tmp_path, layout, "cpu") is None
