"""kind: position"""

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from scipy.special import logit
from scipy.stats import spearmanr

import ctrflow
from ctrflow.config.sections.operation import Gate
from ctrflow.errors import UsageError
from ctrflow.evaluation.gate import objections
from ctrflow.evaluation.metrics import measure
from ctrflow.export.standalone import write_standalone
from ctrflow.features.dataset import held_out_rows
from ctrflow.layout import Layout
from ctrflow.onboarding.first_settings import first_settings
from ctrflow.report.explain import contributions
from ctrflow.training.architecture import Architecture
from ctrflow.training.network import Network, made_up_input
from tests.features.position_log import POSITION_BIAS, candidates, confounded_log
from tests.helpers import LAYOUT, change, keyed, make_project, report, run_stages, write

LOG, APPEAL = confounded_log(48_000, strength=3)
POSITION = {"features.position.kind": "position"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return run_stages(make_project(tmp_path_factory.mktemp("position"), LOG, POSITION))


@pytest.fixture(scope="module")
def scorer(project):
    return ctrflow.load(project.root)


def scores_at(scorer, position):
    return scorer.score(candidates().with_columns(position=pl.lit(position)))


def test_scores_follow_the_true_appeal_and_not_the_old_rankers_favour(scorer):
    click_rates = LOG.group_by("ad").agg(pl.col("click").mean())
    naive = candidates().join(click_rates, on="ad", maintain_order="left")["click"]
    assert spearmanr(naive, APPEAL).statistic < 0.8
    assert spearmanr(scorer.score(candidates()), APPEAL).statistic >= 0.95


def test_a_position_moves_every_logit_alike_and_is_optional(scorer, tmp_path):
    assert "position" not in scorer.columns
    without = scorer.score(candidates())
    gaps = logit(scores_at(scorer, 1)) - logit(scores_at(scorer, 6))
    assert np.ptp(gaps) < 1e-4
    assert gaps[0] == pytest.approx(POSITION_BIAS[0] - POSITION_BIAS[5], abs=0.3)
    for unknown in (None, 99):
        np.testing.assert_array_equal(scores_at(scorer, unknown), without)

    few = candidates().head(3).to_dicts()
    np.testing.assert_allclose(scorer.score(few), without[:3], atol=1e-6)
    np.testing.assert_allclose(scorer.score(few, context={"Position": 2.0}), scores_at(scorer, 2)[:3], atol=1e-6)
    path = write(candidates(), tmp_path / "candidates.csv")
    (parse,) = scorer.reader.blocks(path, path.name)
    np.testing.assert_array_equal(scorer.score_typed(parse().rows), without)
    # The guard judges only large batches.
    assert len(scorer.score(LOG.tail(5000).drop("position"))) == 5000


def test_the_standalone_file_takes_the_position_or_goes_without(scorer, tmp_path):
    write_standalone(scorer.bundle, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = candidates().cast({"time": pl.Float64})
    inputs = {spec.name: rows[spec.name].to_numpy() for spec in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0], scorer.score(candidates()), atol=1e-5)
    inputs["position"] = np.full(len(rows), "2", object)
    np.testing.assert_allclose(session.run(None, inputs)[0], scores_at(scorer, 2), atol=1e-5)


def test_the_model_is_calibrated_and_judged_as_served(project, scorer):
    rows = pl.concat(held_out_rows(project.encoded, "test"))
    as_logged = scorer.score_typed(scorer.reader.conform(rows))
    as_served = scorer.score_typed(scorer.reader.conform(rows.drop("position")))
    assert as_served.mean() == pytest.approx(as_logged.mean(), rel=0.02)
    served_auc = measure(rows["click"].to_numpy(), as_served, np.ones(len(rows)))["auc"]
    for figures in (report(project, "metrics"), report(project, "export")["metrics"]):
        assert figures["auc_without_position"] == pytest.approx(served_auc, abs=0.01)
        assert figures["auc"] > served_auc + 0.03
        (reason,) = objections(figures, Gate(min_auc=served_auc + 0.02))
        assert reason.startswith("Without the position, as served: AUC")


def test_an_explanation_gives_the_position_its_part(scorer):
    rows = scorer.reader.conform(LOG.head(600).cast({"position": pl.String}))
    top, bottom = (each["contributions"]["position"] for each in contributions(scorer, rows[[0, 5]], rows))
    assert top - bottom == pytest.approx(logit(scores_at(scorer, 1)[0]) - logit(scores_at(scorer, 6)[0]), abs=1e-3)


def test_the_bias_survives_distillation_and_a_warm_start_that_meets_a_new_position(tmp_path):
    old = LOG.head(12_000).filter(pl.col("position") < 6)
    lenient = {"gate.max_normalized_entropy": 2, "gate.max_calibration_error": 0.9, "encode.warm_start": True}
    project = run_stages(make_project(tmp_path, old, POSITION | lenient | {"train.search_trials": 2}))
    assert report(project, "train")["distilled"]
    write(LOG[12_000:24_000], tmp_path / "data/log/b.parquet")
    change(project, {"train.search_trials": 1})
    assert report(run_stages(project, "export"), "train")["warm_start"]
    for bundle in (project.root, project.candidate):
        scorer = ctrflow.load(bundle)
        assert logit(scores_at(scorer, 1)[0]) - logit(scores_at(scorer, 5)[0]) > 1
    assert scores_at(scorer, 6)[0] != scorer.score(candidates())[0]


@pytest.mark.parametrize("name", ["lr", "deepfm", "dcn_v2", "final_net"])
def test_no_model_sees_the_position(name):
    network = Network(Layout(LAYOUT.fields, dense=2, has_position=True), Architecture(name=name)).eval()
    network.position_bias.weight.data[3] = 0.01
    x = made_up_input(network.input_shape, 8)
    x.dense[:, -1] = 0
    before = network(x)
    x.dense[:, -1] = 3
    assert network.model.shape.dense == 2
    torch.testing.assert_close(network(x) - before, network.position_bias(x.dense[:, -1]))


@pytest.mark.parametrize(
    ("name", "values", "settings", "is_position"),
    [
        ("position", range(1, 11), {}, True),
        ("adSlot", range(4), {}, True),
        ("Rank", range(1, 51), {}, True),
        ("rank", range(1, 2000), {}, False),
        ("slot", [101, 205], {}, False),
        ("pos", ["noun", "verb"], {}, False),
        ("sales_rank", range(1, 11), {}, False),
        ("slot", range(4), {"features.pair": {"kind": "cross", "columns": ["ad", "slot"]}}, False),
    ],
)
def test_init_proposes_it_for_small_whole_numbers_with_such_a_name(tmp_path, name, values, settings, is_position):
    column = pl.Series(name, np.random.default_rng(0).choice(list(values), 600))
    path = write(LOG.head(600)["ad", "click"].with_columns(column), tmp_path / "log.csv")
    chosen, _ = first_settings(tmp_path, None, keyed({"data.path": str(path)} | settings))
    assert (chosen.features[name].kind == "position") == is_position


def test_a_position_can_reach_the_model_through_no_other_feature(tmp_path):
    with pytest.raises(UsageError, match="'position' is not a categorical or numeric"):
        make_project(
            tmp_path, LOG.head(600), POSITION | {"features.x": {"kind": "cross", "columns": ["ad", "position"]}}
        )
