import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ctrflow.errors import UsageError
from ctrflow.layout import Layout
from ctrflow.training.architecture import Architecture
from ctrflow.training.loop import Job, fit
from ctrflow.training.recipe import Recipe
from ctrflow.training.trained import Trained
from tests.helpers import LAYOUT, examples

JOB = Job(LAYOUT, examples(256, 3), examples(300, 1), logit_offset=-0.3, window_rows=2000)
OF_FORMAT_1 = ["lr", "fm", "dnn", "fnn", "ipnn", "opnn", "pnn", "lr_dnn", "wide_deep", "fm_dnn", "deepfm"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", OF_FORMAT_1)
def test_format_1_weights_score_as_they_did_and_train_on_with_their_moments(name, stored):
    parent, test = Trained.load(stored / name, LAYOUT), examples(50, 2)
    expected = np.load(stored / name / "logits.npy")
    np.testing.assert_allclose(parent.reference_logits(test), expected, atol=1e-5)
    child, state = fit(replace(JOB, parent=parent), parent.architecture, replace(parent.recipe, max_epochs=1))
    assert np.corrcoef(child.logits(test), expected)[0, 1] > 0.99
    assert child.moments.keys() == parent.moments.keys()
    # A bias that batch norm takes away again is not stepped.
    steps = {key: child.moments[key] - parent.moments[key] for key in child.moments if key.endswith(".step")}
    assert all(
        count == state.step or (count == 0 and ".mlp." in key and ".bias" in key) for key, count in steps.items()
    )


def test_fields_never_get_each_others_weights(stored):
    parent = Trained.load(stored / "deepfm", LAYOUT)
    number, item, site, *rest = LAYOUT.fields
    for fields, reason in {
        (number, site, item, *rest): "the field 'item' where this run has 'site'",
        (number, item, replace(site, size=5), *rest): "'site' was encoded in another way",
    }.items():
        with pytest.raises(UsageError, match=reason):
            fit(replace(JOB, layout=Layout(fields), parent=parent), parent.architecture, Recipe())
    with pytest.raises(UsageError, match="other layers"):
        fit(replace(JOB, parent=parent), Architecture("deepfm", 4, (5,)), Recipe())
