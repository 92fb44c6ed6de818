"""A model is loaded as one whole, and outlives its folder and its process."""

import copy
import os
import pickle
import shutil
import signal
import sys
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ctrflow
from ctrflow.bundle.manifest import Bundle
from ctrflow.errors import UsageError
from ctrflow.features.encoder import Encoder
from tests.helpers import QUICK, clicks, shell

ROWS = clicks(5)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_loads_during_exports_give_one_model_or_the_other(trained, joined, bundle, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr("ctrflow.files._exchange", lambda first, second: False)
    sources = [Bundle.open(project.candidate) for project in (joined, trained)]
    fields = {source.id: Encoder.load(source.folder).layout.fields for source in sources}

    def export():
        for source in sources * 10:
            source.copy_to(bundle)

    exporter = threading.Thread(target=export)
    exporter.start()
    while exporter.is_alive():
        scorer = ctrflow.load(bundle)
        assert scorer.encoder.layout.fields == fields[scorer.bundle.id]
    assert [path.name for path in bundle.parent.iterdir()] == ["bundle"]


def test_a_bundle_that_is_replaced_in_mid_load_is_loaded_again(joined, bundle, monkeypatch):
    load_encoder = Encoder.load

    def load_then_replace(folder):
        monkeypatch.undo()
        encoder = load_encoder(folder)
        shutil.rmtree(bundle)
        shutil.copytree(joined.candidate, bundle)
        return encoder

    monkeypatch.setattr(Encoder, "load", load_then_replace)
    scorer = ctrflow.load(bundle)
    assert scorer.bundle.id == Bundle.open(joined.candidate).id and "tags" in scorer.encoder.columns


def test_a_scorer_outlives_its_folder_and_round_trips(scorer, bundle):
    loaded = ctrflow.load(bundle)
    shutil.rmtree(bundle)
    for twin in (loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(copy.copy(loaded)))):
        np.testing.assert_array_equal(twin.score(ROWS), scorer.score(ROWS))


def test_a_file_overwritten_in_place_never_changes_a_score(bundle):
    loaded, vectors = ctrflow.load(bundle), bundle / "vectors.bin"
    os.utime(vectors, (1, 1))
    assert len(loaded.score(ROWS)) == 5
    vectors.write_bytes(bytes(vectors.stat().st_size))
    with pytest.raises(UsageError, match="overwritten while its model was in use"):
        loaded.score(ROWS)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fails_at_once_with_the_cure(scorer):
    rows = ROWS.to_dicts()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(10)
        try:
            scorer.score(rows)
        except UsageError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_fitted_estimator_keeps_categoricals_and_works_in_another_process(tmp_path):
    rng = np.random.default_rng(0)
    codes = np.minimum(rng.geometric(0.05, 4000), 60)
    labels = rng.random(4000) < np.where(codes % 2, 0.8, 0.2)
    table = pd.DataFrame({"shop": pd.Categorical(codes), "views": codes // 2, "band": pd.cut(codes, 3)})
    model = ctrflow.CTRClassifier(settings=QUICK).fit(table, labels)
    assert model.feature_kinds_ == {"shop": "categorical", "views": "numeric", "band": "categorical"}

    rows = pl.DataFrame({"shop": [1, 2], "views": [0, 1], "band": None})
    joblib.dump((copy.deepcopy(model), rows), tmp_path / "model.joblib")
    program = "import joblib; model, rows = joblib.load('model.joblib'); "
    program += "model.save('saved'); joblib.dump(model.predict_proba(rows), 'p')"
    shell(tmp_path, sys.executable, "-c", program)
    np.testing.assert_array_equal(joblib.load(tmp_path / "p"), model.predict_proba(rows))
    assert ctrflow.load(tmp_path / "saved").bundle.id == model.scorer_.bundle.id
