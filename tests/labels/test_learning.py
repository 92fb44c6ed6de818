"""Several labels, from the settings to the contest."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctrflow
from benchmarks.funnel import funnel
from ctrflow.config.loading import changed
from ctrflow.config.project import Project
from ctrflow.config.sections.operation import Promote
from ctrflow.daily.evaluate import evaluate
from ctrflow.errors import DataError, RejectedError, UsageError
from ctrflow.estimator import CTRClassifier
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.metrics import sigmoid
from ctrflow.layout import Examples
from ctrflow.more_labels import NO_LABEL, MoreLabel, chained, judged_rows, with_more_labels
from ctrflow.pipeline.runner import STAGES
from ctrflow.report.explain import contributions
from ctrflow.report.page import write_report
from ctrflow.stages.train import load_job
from ctrflow.training.batches import Batch
from ctrflow.training.distillation import distillation_set
from ctrflow.training.loop import RunState, Validation
from ctrflow.training.losses import Loss
from ctrflow.training.trained import Trained
from tests.helpers import change, keyed, report, run_stages, write
from tests.labels.conftest import LABELS, funnel_project, logged

CHAIN = (MoreLabel("cart", 1, given=0), MoreLabel("sale", 2, given=1), MoreLabel("like", 3))


def probabilities(scorer, rows):
    return scorer.model.probabilities(*scorer.encode(rows))


def copied(project, folder):
    shutil.copytree(project.root, folder, dirs_exist_ok=True)
    return Project(folder)


def test_sampling_and_missing_labels_leave_each_label_calibrated_over_all_impressions(scorer):
    rows = funnel(20_000, seed=1)
    click, like, conversion = probabilities(scorer, rows).T
    assert (conversion <= click).all()
    for scores, truth in ((like, rows["true_like"].to_numpy()), (conversion, rows["true_conversion"].to_numpy())):
        assert np.corrcoef(scores, truth)[0, 1] > 0.85
        assert scores.mean() / truth.mean() == pytest.approx(1, abs=0.07)


def test_each_label_has_its_figures_checks_and_section(project):
    figures = report(project, "metrics")["more_labels"]
    assert list(figures) == list(LABELS)
    for name, own in figures.items():
        assert own["auc"] > 0.65 and own["predicted_over_observed"] == pytest.approx(1, abs=0.15)
        assert report(project, "export")["metrics"]["more_labels"][name]["auc"] == pytest.approx(own["auc"], abs=1e-3)
    assert figures["like"]["rows"] == pytest.approx(0.7 * report(project, "metrics")["rows"], rel=0.05)
    checks = {check["name"]: check["status"] for check in report(project, "validation")["checks"]}
    assert checks["leaks of 'like'"] == checks["leaks of 'conversion'"] == "passed"
    write_report(project, STAGES, None)
    page = (project.reports / "index.html").read_text()
    assert (
        "<h2>Label: like</h2>" in page
        and f"{report(project, 'evaluation')['more_labels']['like']['auc']['low']:.4f}" in page
    )


def test_evaluate_measures_the_labels_that_a_file_has(scorer, tmp_path):
    rows = funnel(3000, seed=2)
    figures = evaluate(scorer, [write(rows.drop("like"), tmp_path / "day.csv")]).figures["more_labels"]
    assert list(figures) == ["conversion"]
    expected = probabilities(scorer, rows)[:, 2].sum() / rows["conversion"].sum()
    assert figures["conversion"]["predicted_over_observed"] == pytest.approx(expected, rel=1e-5)


def test_a_conversions_contributions_add_up_to_its_logit(scorer):
    rows = funnel(100, seed=3).select(scorer.columns)
    (explained,) = contributions(scorer, rows[:1], rows, label=2)
    total = np.array(explained["base"] + sum(explained["contributions"].values()))
    assert sigmoid(total) == pytest.approx(probabilities(scorer, rows[:1])[0, 2], rel=1e-4)


def test_a_student_is_taught_each_label_over_all_impressions(project):
    job = load_job(project)
    teacher = Trained.load(project.weights, job.layout)
    taught = distillation_set(replace(job, train=job.train[:2000]), [teacher], 0).labels[:2000]
    assert (taught[:, 2] <= taught[:, 0]).all()
    assert taught[:, 0].mean() == pytest.approx(job.train.clicks[:2000].mean(), rel=0.1)
    np.testing.assert_allclose(taught[:, 1], teacher.probabilities(job.train[:2000])[:, 1], atol=1e-5)


def test_one_label_can_fail_the_gate_by_its_own_threshold(project, tmp_path):
    copy = copied(project, tmp_path)
    change(copy, {"gate.more_labels": {"like": {"min_auc": 0.99}}, "gate.max_logloss": 0.6})
    with pytest.raises(RejectedError, match=r"For like: AUC 0.\d+ is below gate.more_labels.like.min_auc") as error:
        run_stages(copy, "gate", "gate")
    assert "conversion" not in str(error.value)


def test_a_challenger_is_held_if_it_has_learnt_one_label_badly_or_drops_it(project, tmp_path):
    copy = copied(project, tmp_path)
    lenient = {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}
    lenient |= {"gate.max_calibration_error": 9, "promote.auc_margin": 0.02, "promote.logloss_margin": 0.03}
    change(copy, lenient | {"data.more_labels.like.loss_weight": 1e-9, "train.max_epochs": 2})
    (event,) = report(run_stages(copy), "promotion")["events"]
    assert event["outcome"] == "held" and all(reason.startswith("For like: ") for reason in event["reasons"])
    assert list(event["comparison"]["more_labels"]) == list(LABELS)

    change(copy, {"data.more_labels": {"like": {}}, "train.max_epochs": 1})
    (event,) = report(run_stages(copy), "promotion")["events"]
    assert event["outcome"] == "held" and "does not predict 'conversion'" in event["reasons"][0]


def test_a_rare_label_does_not_hold_an_equal_challenger():
    rng = np.random.default_rng(0)
    logits = rng.normal(-5, 1, 8000)
    labels = (rng.random(8000) < sigmoid(logits)).astype(np.int8)
    challenge = Challenge(labels, np.ones(8000), *sigmoid(logits + rng.normal(0, 0.3, (2, 8000))))
    assert challenge.judge(Promote(), pl.DataFrame()).reasons
    assert not challenge.judge_leniently(Promote(), pl.DataFrame()).reasons


def test_a_daily_run_counts_each_labels_rate_and_refits_and_warm_starts(tmp_path):
    def day(number):
        rows = logged(3000, seed=number)
        seconds = (20_000 + number) * 86_400 + 28 * pl.int_range(pl.len())
        return rows.with_columns(time=seconds, slot=pl.int_range(pl.len()) % 3)

    settings = {"data.time": "time", "split.test_days": 1, "encode.warm_start": True, "features.slot.kind": "position"}
    settings |= {"features.ad_rate": {"kind": "rate", "by": ["ad"]}, "past.half_life_days": 3000}
    # Enough steps for the rare label to be learnt, whatever the processor's rounding.
    settings |= {"train.max_epochs": 12, "train.patience": 12, "train.learning_rate": 0.005}
    log = pl.concat(map(day, range(6)))
    project = run_stages(funnel_project(tmp_path, log, settings))
    encoder = ctrflow.load(project.candidate).encoder
    (of_conversion,) = (definition for definition in encoder.definitions if definition.label == "conversion")
    known = log.filter(click=1).drop_nulls("conversion").group_by("ad").agg(pl.len(), pl.mean("conversion"))
    count, rate = encoder.look_up_past([of_conversion], known.get_column)[of_conversion].T[:2]
    np.testing.assert_allclose(count, known["len"], rtol=0.01)
    assert np.corrcoef(rate, known["conversion"])[0, 1] > 0.9
    assert report(project, "export")["refitted"]
    assert report(project, "metrics")["more_labels"]["like"]["auc_without_position"] > 0.65
    write(day(6), tmp_path / "data/log/b.parquet")
    assert report(run_stages(project), "train")["warm_start"]
    rows = funnel(5000, seed=9).with_columns(time=day(7)["time"][0])
    assert probabilities(ctrflow.load(project.candidate), rows)[:, 2].mean() == pytest.approx(
        rows["true_conversion"].mean(), rel=0.15
    )


def test_a_column_that_gives_one_label_away_is_stopped(tmp_path):
    rows = logged(4000).with_columns(
        basket=pl.when(pl.col("like") == 1).then(pl.lit("full")).otherwise(pl.lit("empty"))
    )
    project = funnel_project(tmp_path, rows, {"features.basket.kind": "categorical"})
    with pytest.raises(DataError, match=r"column 'basket' .* only on rows with 'like'"):
        run_stages(project, "validate")


def test_conversions_without_a_click_are_named_and_a_label_that_is_too_rare_is_refused(tmp_path):
    rows = logged(4000).with_columns(conversion=(pl.int_range(pl.len()) < 12).cast(pl.Int8))
    project = funnel_project(tmp_path, rows)
    with pytest.raises(DataError, match="too few rows to learn the label 'conversion'"):
        run_stages(project, "encode")
    assert "of the 12 rows with 'conversion' have no 'click'" in report(project, "validation")["notes"][-1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.like": {"kind": "numeric"}}, "features.like: a label can't be a feature"),
        ({"features.like": {"kind": "ignore"}, "report.user": "like"}, "report.user names this column too"),
        ({"data.more_labels.click": {}}, "data.label names this column too"),
        ({"data.more_labels.like.given": "conversion"}, "neither data.label nor a label listed before"),
        ({"data.more_labels.like.givne": "click"}, "Did you mean 'given'"),
        ({"gate.more_labels.liek": {}}, "'liek' is not in data.more_labels"),
        ({"data.impressions": "shown", "encode.keep_negatives": 1}, "data.more_labels is for rows of single"),
    ],
)
def test_settings_that_misuse_a_label_are_refused(project, changes, message):
    with pytest.raises(UsageError, match=message):
        changed(project.settings, keyed(changes))


def test_patience_runs_out_with_the_click_even_while_the_mean_improves():
    history = [Validation(n, n, 0, mean, click, 0, []) for n, (mean, click) in enumerate([(5, 5), (4, 3), (3, 4)])]
    state = RunState(history=history)
    assert (state.best.epoch, state.last_gain) == (2, 1)


def test_init_takes_a_given_that_names_the_label_which_it_finds(tmp_path):
    labels = {"data.more_labels": {"like": None, "conversion": {"given": "is_click"}}}
    settings = funnel_project(tmp_path, logged(500).rename({"click": "is_click"}), labels).settings
    assert settings.data.label == "is_click" and list(settings.features) == ["user", "ad", "site"]


def test_the_estimator_refuses_them_by_name():
    rows = funnel(100)
    with pytest.raises(UsageError, match=r"data\.more_labels: CTRClassifier"):
        CTRClassifier(settings={"data.more_labels.like": {}}).fit(rows.drop("click"), rows["click"])


@given(st.integers(0, 10_000))
def test_the_loss_is_the_logloss_of_the_chained_probabilities(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 4, (20, 4))
    rows = pl.DataFrame({label.name: rng.integers(2, size=20) for label in CHAIN})
    labels = with_more_labels(rng.integers(2, size=20), rows, CHAIN)
    assert (labels[:, 2] <= labels[:, 1]).all() and (labels[:, 1] <= labels[:, 0]).all()
    labels[:5, 3] = NO_LABEL
    scores = chained(sigmoid(logits), CHAIN)
    expected = (-np.log(np.where(labels, scores, 1 - scores)) * (labels != NO_LABEL)).mean()
    batch = Batch(None, None, torch.tensor(labels).double(), torch.ones(20).double())
    assert Loss(CHAIN)([torch.tensor(logits)], batch)[0].item() == pytest.approx(expected)


def test_the_clicks_with_a_known_conversion_stand_for_those_without():
    labels = np.array([[0, 0]] * 6 + [[1, NO_LABEL]] * 2 + [[1, 0], [1, 1]], np.int8)
    _, known, weights = judged_rows(Examples.of_outcomes(labels, np.ones(10)), CHAIN[0], CHAIN[:1])
    assert np.average(known, weights=weights) == pytest.approx(0.4 * 0.5)
