"""`data.impressions`: a log of counts behaves as the same log written out."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import ctrflow
from ctrflow.cli.scoring import explain
from ctrflow.daily.evaluate import evaluate
from ctrflow.errors import DataError, UsageError
from ctrflow.evaluation.metrics import measure, sigmoid
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import Encoder
from tests.helpers import change, make_project, report, run_stages, write

DAY = 86_400
RATE = {"features.ad_rate": {"kind": "rate", "by": ["ad"]}}
WHOLE_DAYS = {"data.time": "day", "split.test_days": 2, "split.valid": 0.2}


def counts(days=10, seed=0):
    """A row for each day, ad and site. A few rows have no impressions, and a few have hundreds."""
    effects, rng = np.random.default_rng(0), np.random.default_rng(seed)
    day, ad, site = np.indices((days, 40, 4)).reshape(3, -1)
    rate = sigmoid(effects.normal(-2, 0.8, 40)[ad] + effects.normal(0, 0.5, 4)[site])
    shown = rng.lognormal(2.2, 1.3, len(day)).astype(int)
    rows = pl.DataFrame({"day": 1_700_006_400 + day * DAY, "ad": ad, "site": site, "impressions": shown})
    return rows.with_columns(ad=pl.format("a{}", "ad"), site=pl.format("s{}", "site"), clicks=rng.binomial(shown, rate))


def written_out(rows):
    numbered = rows.filter(pl.col("impressions") > 0).with_columns(n=pl.int_ranges("impressions")).explode("n")
    return numbered.with_columns(click=(pl.col("n") < pl.col("clicks")).cast(pl.Int8)).drop(
        "n", "impressions", "clicks"
    )


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two trained projects: on the counts, and on the same rows written out."""
    folder = tmp_path_factory.mktemp("counts")
    settings = WHOLE_DAYS | RATE | {"train.max_epochs": 4}
    rows = counts()
    return [
        run_stages(make_project(folder / name, log, settings))
        for name, log in (("counts", rows), ("rows", written_out(rows)))
    ]


def test_the_reported_figures_are_those_of_the_rows_written_out(twins):
    counted, single = twins
    test = pl.concat(held_out_rows(counted.encoded, "test")).cast({"impressions": int})
    rows = written_out(test)
    scorer = ctrflow.load(counted.root)
    scorer.model = type(scorer.model)(scorer.bundle.judged_model())
    expected = measure(rows["click"].to_numpy(), scorer.score_typed(rows), np.ones(len(rows)))
    assert report(counted, "export")["metrics"] == pytest.approx(expected, rel=1e-4)
    assert report(counted, "metrics")["rows"] == report(single, "metrics")["rows"]


def test_evaluate_reads_a_file_of_counts(twins, tmp_path):
    rows = counts(2, seed=1)
    scorer = ctrflow.load(twins[0].root)
    single = written_out(rows)
    expected = measure(single["click"].to_numpy(), scorer.score(single), np.ones(len(single)))
    found = evaluate(scorer, [write(rows, tmp_path / "new.csv")])
    assert found.figures == pytest.approx(expected, rel=1e-4)


def test_explain_weighs_the_rows_by_their_impressions(twins, monkeypatch):
    rises = []
    for project in twins:
        monkeypatch.chdir(project.root)
        assert CliRunner().invoke(explain).exit_code == 0
        rises.append({entry["column"]: entry["logloss_rise"] for entry in report(project, "explain")["importance"]})
    assert rises[0]["site"] == pytest.approx(rises[1]["site"], rel=0.5)


def test_the_two_models_are_equally_good(twins):
    counted, single = (report(project, "metrics") for project in twins)
    assert counted["auc"] > max(0.68, single["auc"] - 0.004)
    assert counted["logloss"] < single["logloss"] * 1.004
    assert counted["predicted_over_observed"] == pytest.approx(1, abs=0.08)


def test_rates_and_vocabularies_count_impressions(twins):
    counted, single = (Encoder.load(project.encoded) for project in twins)
    (definition,) = counted.definitions
    assert np.allclose(counted.past_tables[definition].values, single.past_tables[definition].values, atol=1e-4)
    assert counted.vocabulary("ad").to_list() == single.vocabulary("ad").to_list()


def test_a_warm_start_on_a_new_day_meets_the_champion_on_its_impressions(tmp_path):
    rows = counts(days=9)
    last_day = pl.col("day") == rows["day"].max()
    settings = WHOLE_DAYS | {"split.test_days": 1, "encode.warm_start": True, "promote.slices": ["site"]}
    project = run_stages(make_project(tmp_path, rows.filter(~last_day), settings))
    write(rows.filter(last_day), tmp_path / "data/log/b.parquet")
    run_stages(project)
    assert report(project, "train")["warm_start"]
    refit = report(project, "train")["refit"]
    assert refit["logloss_after"] == pytest.approx(refit["logloss_before"], rel=0.03)
    comparison = report(project, "promotion")["events"][-1]["comparison"]
    assert comparison["champion_metrics"]["rows"] == rows.filter(last_day)["impressions"].sum()
    assert comparison["challenger_metrics"]["auc"] > 0.66


def test_init_finds_the_counts_and_sets_aside_what_follows_from_the_clicks(tmp_path):
    rows = counts().with_columns(
        ctr=pl.col("clicks") / pl.col("impressions"),
        spend=pl.col("clicks") * np.random.default_rng(0).lognormal(0, 1, 1600),
        bid=np.random.default_rng(1).random(1600),
    )
    project = make_project(tmp_path, rows.rename({"impressions": "Impr", "clicks": "Clicks"}))
    settings = project.settings
    assert (settings.data.label, settings.data.impressions) == ("Clicks", "Impr")
    assert [settings.features[name].kind for name in ("ctr", "spend", "bid")] == ["ignore", "ignore", "numeric"]

    change(project, {"features.ctr.kind": "numeric", "features.spend.kind": "numeric"})
    with pytest.raises(DataError, match=r"(?s)leak: column 'ctr'.*leak: column 'spend'"):
        run_stages(project, "validate")


def test_a_rows_own_click_rate_is_a_leak_even_if_every_row_has_clicks(tmp_path):
    rows = counts().filter(pl.col("clicks") > 0).with_columns(ctr=pl.col("clicks") / pl.col("impressions"))
    with pytest.raises(DataError, match="'ctr' follows each row's rate of clicks"):
        run_stages(make_project(tmp_path, rows, {"features.ctr.kind": "numeric"}), "validate")


def test_totals_beside_a_plain_label_stay_features(tmp_path):
    rows = counts().with_columns(click=pl.col("clicks") % 2)
    assert make_project(tmp_path, rows).settings.data.impressions is None


def test_a_value_whose_impressions_are_all_clicked_is_a_leak(tmp_path):
    rows = counts()
    sold = rows.filter(pl.col("clicks") > 3).with_columns(impressions="clicks", page=pl.lit("thanks"))
    project = make_project(tmp_path, pl.concat([rows.with_columns(page=pl.lit("home")), sold]))
    with pytest.raises(DataError, match=f"'page' .* click \\({sold['clicks'].sum():,} of its"):
        run_stages(project, "validate")


def test_test_files_that_copy_the_training_rows_are_refused(tmp_path):
    files = {"valid": counts(2, seed=1), "test": counts()}
    settings = {f"data.{name}": str(write(rows, tmp_path / f"{name}.parquet")) for name, rows in files.items()}
    with pytest.raises(DataError, match="test rows look like copies"):
        run_stages(make_project(tmp_path, counts(), settings), "validate")


@pytest.mark.parametrize(
    ("clicks", "message"), [(9999, "9,999 clicks, more than the"), (1.5, "not a whole number"), (-1, "not a whole")]
)
def test_a_count_that_can_not_be_is_a_bad_row(tmp_path, clicks, message):
    rows = counts().cast({"clicks": float})
    rows[7, "clicks"] = clicks
    with pytest.raises(DataError, match=f"row 8: column 'clicks'.* {message}"):
        run_stages(make_project(tmp_path, rows), "validate")


@pytest.mark.parametrize("option", ["data.negatives_kept", "encode.keep_negatives", "data.threshold"])
def test_options_for_single_impressions_are_refused(tmp_path, option):
    with pytest.raises(UsageError, match=f"{option} is for rows of single impressions"):
        make_project(tmp_path, counts(), {option: 0.5, "data.impressions": "impressions"})
