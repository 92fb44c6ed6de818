"""What `init` makes of whole numbers, and what it shows and asks."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from click.testing import CliRunner

import ctrflow
from ctrflow.cli.pipeline import init
from ctrflow.cli.proposal import ask_for_outcomes
from ctrflow.errors import DataError, UsageError
from ctrflow.export.standalone import write_standalone
from tests.helpers import make_project, report, run_stages, write

ROWS = 20_000


def zipf(rng, count):
    weights = 1 / np.arange(1, count + 1)
    return rng.choice(count, ROWS, p=weights / weights.sum())


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    rng = np.random.default_rng(0)
    creative, size, by_frequency, video = zipf(rng, 400), zipf(rng, 8), zipf(rng, 1500), zipf(rng, 300)
    durations = rng.lognormal(10, 1, 300).astype(int)
    columns = {
        "hashed": rng.integers(10**6, size=3000)[zipf(rng, 3000)],
        "C14": np.where(creative, 15000 + rng.permutation(900)[creative], -1),
        "C15": np.array([320, 300, 216, 728, 120, 1024, 480, 768])[size],
        "by_frequency": by_frequency,
        "customer": rng.integers(250_000, size=ROWS),
        "duration": durations[video],
        "views": rng.lognormal(2, 1.5, ROWS).astype(int),
        "age": rng.normal(40, 12, ROWS).astype(int),
    }
    logit = rng.normal(0, 0.7, 400)[creative] + rng.normal(0, 0.9, 1500)[by_frequency]
    logit += 0.5 * np.log(durations[video] / 22_000) + 0.3 * np.log1p(columns["views"]) + 0.02 * columns["age"] - 2.5
    rows = pl.DataFrame(columns | {"click": rng.random(ROWS) < 1 / (1 + np.exp(-logit))})
    return make_project(tmp_path_factory.mktemp("integers"), rows).settings.features


@pytest.mark.parametrize("name", ["hashed", "C14", "C15", "by_frequency"])
def test_ids_with_no_telling_name_are_categorical(features, name):
    assert features[name].kind == "categorical"


def test_doubtful_columns_get_both_views_and_counts_only_one(features):
    numbers = {name: feature.also_id for name, feature in features.items() if feature.kind == "numeric"}
    assert numbers == {"customer": True, "duration": True, "views": False, "age": False}


def test_both_views_learn_what_buckets_lose_and_export_alike(tmp_path):
    rng = np.random.default_rng(0)
    ids = rng.integers(400, size=8000)
    rows = pl.DataFrame({"x": ids - 7.0, "click": rng.random(8000) < np.where(ids % 2, 0.7, 0.2)})
    settings = {"features.x.kind": "numeric", "features.x.also_id": True, "train.max_epochs": 6}
    project = run_stages(make_project(tmp_path, rows, settings))
    assert report(project, "metrics")["auc"] > 0.7
    scorer = ctrflow.load(project.root)
    write_standalone(scorer.bundle, tmp_path / "model.onnx")
    numbers = np.array([-7, 0, 1, 1.5, 1e30, np.inf, np.nan], np.float32)
    (standalone,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probability"], {"x": numbers})
    assert scorer.score({"x": 1}) == pytest.approx(standalone[2], abs=1e-5)
    assert standalone == pytest.approx(scorer.score({"x": numbers.tolist()}), abs=1e-5)


def test_init_shows_a_table_and_waits_for_no_answer_in_a_script(tmp_path):
    path = write(pl.DataFrame({"price": [1.5, 2.5] * 50, "click": [0, 1] * 50}), tmp_path / "log.csv")
    output = CliRunner().invoke(init, [str(tmp_path / "p"), "--data", str(path)], catch_exceptions=False).output
    assert output.splitlines()[1].split()[:3] == ["price", "numeric", "numbers"]
    assert "known when you score?" in output


def test_a_terminal_is_asked_until_it_names_columns(tmp_path, monkeypatch, capsys):
    settings = make_project(tmp_path, pl.DataFrame({"watched": [1.5], "site": "a", "click": [1]})).settings
    answers = iter(["wached", "watched, site"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert ask_for_outcomes(settings, no_input=True) == []
    assert ask_for_outcomes(settings, no_input=False) == ["watched", "site"]
    assert "Did you mean 'watched'?" in capsys.readouterr().out


def test_two_labels_and_three_classes_are_refused(tmp_path):
    with pytest.raises(UsageError, match="--label is given twice"):
        CliRunner().invoke(init, [str(tmp_path), "--label", "a", "--label", "b"], catch_exceptions=False)
    with pytest.raises(DataError, match="'-1' is a third label"):
        make_project(tmp_path, pl.DataFrame({"site": "a", "click": [-1, 0, 1] * 9}))
