"""Rates and histories through the pipeline, from `init` to the bundle."""

import shutil

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Examples
from tests.helpers import change, clicks, make_project, report, run_stages, write

DAY = 86_400
START = 20_000 * DAY


def day(number, rows=3000):
    """Each user's appetite is drawn anew every third day, so only the recent past can tell it."""
    rng = np.random.default_rng(number)
    user = rng.integers(150, size=rows)
    tab = rng.integers(3, size=rows)
    logits = np.random.default_rng([number // 3, 1]).normal(0, 1.5, 150)[user] + 0.5 * tab - 1
    return pl.DataFrame(
        {
            "time": START + number * DAY + np.r_[np.sort(rng.integers(DAY, size=rows - 1)), DAY - 1],
            "user": [f"u{i}" for i in user],
            "age": [f"age{i % 5}" for i in user],
            "ad": [f"a{i}" for i in rng.integers(80, size=rows)],
            "tab": [f"tab{i}" for i in tab],
            "click": (rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(int),
        }
    )


def log_project(root, days, settings=None):
    for number in days:
        write(day(number), root / f"data/log/{number:02}.parquet")
    return make_project(root, None, {"data.path": str(root / "data/log"), "split.test_days": 1} | (settings or {}))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return run_stages(log_project(tmp_path_factory.mktemp("rates"), range(8)))


def past_features(project):
    return {name: feature.by for name, feature in project.settings.features.items() if feature.needs_time}


def test_init_proposes_the_user_the_item_and_what_a_user_may_have_a_taste_in(project):
    assert past_features(project) == {
        "user_rate": ["user"],
        "ad_rate": ["ad"],
        "user_tab_rate": ["user", "tab"],
        "user_history": ["user"],
    }
    assert "of the rows repeat one" in project.params.read_text()


def test_init_proposes_none_for_one_day_or_a_random_split(tmp_path):
    assert not past_features(log_project(tmp_path / "day", [0]))
    rows = pl.concat(map(day, range(4)))
    assert not past_features(make_project(tmp_path / "random", rows, {"split.method": "random"}))


def test_rates_learn_what_ids_cannot(project, tmp_path):
    plain = Project(shutil.copytree(project.root, tmp_path / "plain"))
    change(plain, {f"features.{name}.kind": "ignore" for name in past_features(project)})
    # The test day's AUC has a standard error of about 0.01.
    assert report(project, "metrics")["auc"] > report(run_stages(plain, "evaluate"), "metrics")["auc"] + 0.05


def test_a_bundle_gives_raw_rows_of_the_next_day_the_features_that_training_then_gives_them(project, tmp_path):
    scorer = ctrflow.load(project.root)
    later = Project(shutil.copytree(project.root, tmp_path / "later"))
    write(day(8), later.data / "log/08.parquet")
    in_training = pl.concat(held_out_rows(run_stages(later, "encode").encoded, "test"))
    raw = day(8).drop("click")
    np.testing.assert_array_equal(scorer.score(raw), scorer.score_typed(in_training))
    np.testing.assert_allclose(scorer.score(raw.head(3).to_dicts()), scorer.score(raw)[:3], atol=1e-6)


def test_the_shipped_figures_are_not_flattered_by_tables_that_know_the_test_rows(project):
    assert report(project, "export")["metrics"]["auc"] == pytest.approx(report(project, "metrics")["auc"], abs=0.002)


def test_files_outside_the_window_are_still_the_past_of_those_inside(project, tmp_path):
    windowed = run_stages(log_project(tmp_path, range(8), {"split.train_days": 3}), "encode")
    whole, short = (pl.concat(held_out_rows(each.encoded, "test")) for each in (project, windowed))
    for definition in Encoder.load(project.encoded).definitions:
        np.testing.assert_array_equal(whole[definition.column].to_numpy(), short[definition.column].to_numpy())


def test_own_test_files_count_for_later_test_rows_but_stay_out_of_the_tables(tmp_path):
    def encoded(root, test):
        splits = {"path": pl.concat(map(day, range(3))), "valid": day(3), "test": test}
        paths = {f"data.{key}": str(write(rows, root / f"{key}.parquet")) for key, rows in splits.items()}
        return run_stages(make_project(root, None, paths), "encode").encoded

    test = pl.concat([day(4), day(5)])
    first = encoded(tmp_path / "a", test)
    second = encoded(tmp_path / "b", test.with_columns(pl.col("click").shuffle(0)))
    assert all(path.read_bytes() == (second / path.name).read_bytes() for path in first.glob("past*"))
    same = (Examples.map(first / "test").ids == Examples.map(second / "test").ids).all(axis=1)
    assert same[:3000].all() and not same[3000:].any()


def test_a_model_that_never_saw_a_past_is_not_given_one(tmp_path):
    features = {
        "features.rate": {"kind": "rate", "by": ["user"]},
        "features.history": {"kind": "history", "by": ["user"], "of": "ad"},
        "features.user.kind": "ignore",
    }
    scorer = ctrflow.load(run_stages(make_project(tmp_path, clicks(), features)).root)
    rows = clicks(10)
    assert "user" in scorer.columns
    np.testing.assert_array_equal(scorer.score(rows), scorer.score(rows.with_columns(user=pl.lit("new"))))


def test_a_rate_needs_a_time(tmp_path):
    with pytest.raises(UsageError, match=r"features\.rate: kind rate needs data\.time"):
        make_project(tmp_path, clicks(200).drop("time"), {"features.rate": {"kind": "rate", "by": ["ad"]}})
