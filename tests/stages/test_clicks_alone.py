"""`encode.sample_negatives`: a log of clicks alone, from `init` to the contest."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import ctrflow
from ctrflow.cli.rank import rank
from ctrflow.cli.scoring import explain
from ctrflow.daily.evaluate import evaluate
from ctrflow.errors import DataError, RejectedError, UsageError
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Examples
from ctrflow.negatives.sampler import NEGATIVES_WEIGHT
from ctrflow.report.page import write_report
from ctrflow.stages.train import load_job
from ctrflow.training.batches import Batches
from ctrflow.training.recipe import Recipe
from tests.helpers import STAGES, change, make_project, report, run_stages, write

USERS, ITEMS, TASTES = 300, 120, 6
DAY = 86_400
SMALL = {"model.embedding_dim": 10, "train.max_epochs": 5, "encode.sample_negatives.per_click": 5}
ITEMS_TABLE = pl.DataFrame(
    {
        "item": [f"i{item}" for item in range(ITEMS)],
        "tags": [f"t{item % 7}|u{item % 5}" for item in range(ITEMS)],
        "price": np.arange(ITEMS) * 7 % 23 + 0.5,
        "picture": np.random.default_rng(0).normal(size=(ITEMS, 4)).astype(np.float32).tolist(),
        "brand": [f"b{item % 9}" for item in range(ITEMS)],
    }
)


def log(taste=2.5, each=16):
    """Each user clicks `each` different items, mostly of one kind. No column tells the kind."""
    rng = np.random.default_rng(0)
    liked = np.arange(USERS)[:, None] % TASTES == np.arange(ITEMS) % TASTES
    logits = taste * liked + rng.normal(0, 0.7, ITEMS) + rng.gumbel(size=(USERS, ITEMS))
    users = np.arange(USERS).repeat(each)
    rows = ITEMS_TABLE.drop("brand")[np.argsort(-logits)[:, :each].ravel()]
    rows = rows.with_columns(user=pl.Series([f"u{user}" for user in users]), country=pl.Series(users % 5).cast(str))
    return rows.sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("clicks_alone")
    brands = write(ITEMS_TABLE["item", "brand"], root / "brands.csv")
    settings = SMALL | {
        "data.side_tables": [{"path": str(brands), "key": "item"}],
        "features.country_brand": {"kind": "cross", "columns": ["country", "brand"]},
    }
    return run_stages(make_project(root, log(), settings))


def clicks_of(project, split):
    return pl.concat(held_out_rows(project.encoded, split)).filter(click=1)


def test_init_finds_the_item_and_its_columns_in_a_log_with_no_label(project):
    assert project.settings.encode.sample_negatives.item == ["item", "tags", "price", "picture"]


def test_init_does_so_where_all_labels_are_1_and_no_name_tells(tmp_path):
    rows = log().rename({"user": "a", "item": "b"}).with_columns(label=1, position=pl.int_range(pl.len()) % 5)
    settings = make_project(tmp_path, rows).settings
    assert settings.encode.sample_negatives.item == ["b", "tags", "price", "picture"]
    assert settings.features["position"].kind == "ignore"


def test_a_log_that_is_sorted_by_its_label_is_not_taken_for_clicks_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("ctrflow.onboarding.sample.SAMPLE_BYTES", 20_000)
    path = write(log().drop("picture").with_columns(label=pl.int_range(pl.len()) < 4000), tmp_path / "log.csv")
    assert make_project(tmp_path, None, {"data.path": str(path)}).settings.encode.sample_negatives is None


@pytest.mark.parametrize("name, values", [("converted", 2), ("rating", 5)])
def test_init_takes_no_label_of_an_unusual_name_for_a_feature(tmp_path, name, values):
    with pytest.raises(UsageError, match="name the label"):
        make_project(tmp_path, log().with_columns((pl.int_range(pl.len()) % values).alias(name)))


def test_a_negative_is_the_row_that_scoring_would_make_of_its_user_and_item(project):
    job = load_job(project)
    scorer = ctrflow.load(project.root)
    pairs = log().select("user", "country").unique().join(ITEMS_TABLE.drop("brand"), how="cross")
    possible = {(ids.tobytes(), values.tobytes()) for ids, values in zip(*scorer.encode(pairs), strict=True)}
    drawn = job.negatives.beside(job.train[:200], np.random.default_rng(0))
    assert all(
        (ids.tobytes(), values.tobytes()) in possible for ids, values in zip(drawn.ids, drawn.values, strict=True)
    )
    assert np.array_equal(drawn.ids[drawn.labels == 1], job.train.ids[:200])
    user = job.layout.id_columns("user")
    assert np.array_equal(drawn.ids[:, user], job.train.ids[:200, user].repeat(6, axis=0))


def test_every_item_weighs_alike_except_for_users_who_clicked_it(project):
    job = load_job(project)
    user, item = (job.layout.id_columns(name).start for name in ("user", "item"))
    one_click = job.train[np.zeros(40_000, int)]
    drawn = job.negatives.beside(one_click, np.random.default_rng(0))
    negatives = drawn[np.flatnonzero(drawn.labels == 0)]
    totals = np.bincount(negatives.ids[:, item], negatives.weights) / drawn.weights[drawn.labels == 1].sum()
    clicked = job.train.ids[job.train.ids[:, user] == one_click.ids[0, user], item]
    assert not totals[clicked].any()
    assert totals[totals > 0] == pytest.approx(NEGATIVES_WEIGHT / len(job.negatives.items), rel=0.15)
    assert (totals > 0).sum() >= ITEMS - len(clicked) - 4


def test_negatives_are_fresh_in_each_epoch_and_the_same_after_a_resume(project):
    job = load_job(project)
    batches = Batches(job.train[:1], job.layout, Recipe(batch_size=2, max_epochs=3), negatives=job.negatives)
    epochs = [batch.ids.tolist() for batch in batches.starting_at(0)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert [batch.ids.tolist() for batch in batches.starting_at(1)] == epochs[1:]


def test_held_out_rows_and_their_arrays_agree(project):
    test = Examples.map(project.encoded / "test")
    rows = pl.concat(held_out_rows(project.encoded, "test"))
    assert np.array_equal(Encoder.load(project.encoded).encode(rows)[0], test.ids)
    assert np.array_equal(rows["click"], test.labels)
    assert test.labels.mean() == pytest.approx(1 / 6)


def test_the_reported_figures_are_those_of_the_lists_that_rank_writes(project, tmp_path):
    test = clicks_of(project, "test")
    files = {
        "users": test.select("user", "country").unique(),
        "items": ITEMS_TABLE.drop("brand"),
        "exclude": log().join(test, ["user", "item"], "anti"),
    }
    options = [f"--{name}={write(rows, tmp_path / f'{name}.parquet')}" for name, rows in files.items()]
    options += ["--top=10", "--keep=user", "--keep=item", f"--model={project.root}", f"--out={tmp_path}/top.csv"]
    assert "are not click probabilities" in CliRunner().invoke(rank, options).output
    hits = pl.read_csv(tmp_path / "top.csv").join(test, ["user", "item"], "semi")
    ndcg, recall = [], []
    for (user,), wanted in test.group_by("user"):
        ranks = hits.filter(user=user)["rank"].to_numpy()
        ndcg.append((1 / np.log2(ranks + 1)).sum() / (1 / np.log2(np.arange(len(wanted))[:10] + 2)).sum())
        recall.append(len(ranks) / len(wanted))
    figures = report(project, "export")["metrics"]
    assert (figures["ndcg"], figures["recall"]) == pytest.approx((np.mean(ndcg), np.mean(recall)), abs=0.003)
    assert report(project, "metrics")["ndcg"] == pytest.approx(figures["ndcg"], abs=0.01)
    assert figures["ndcg"] > 1.5 * figures["popularity_ndcg"] > 0


def test_the_report_leads_with_ndcg_and_evaluate_refuses_by_name(project):
    write_report(project, STAGES, None)
    page = (project.reports / "index.html").read_text()
    assert all(words in page for words in ("NDCG@10", "Recall@10", "Popularity", "not click probabilities"))
    with pytest.raises(UsageError, match=r"encode\.sample_negatives"):
        evaluate(ctrflow.load(project.root), [project.root / "data/log/a.parquet"])


def test_explain_finds_the_users_taste_in_its_id(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert CliRunner().invoke(explain).exit_code == 0
    rises = {entry["column"]: entry["logloss_rise"] for entry in report(project, "explain")["importance"]}
    assert rises["user"] > max(rises["country"], 0)


def test_the_gate_rejects_a_model_that_is_no_better_than_popularity(tmp_path):
    with pytest.raises(RejectedError, match="ranking by popularity"):
        run_stages(make_project(tmp_path, log(taste=0), SMALL | {"train.max_epochs": 1}))


def test_day_by_day_with_a_history_a_refit_a_warm_start_and_a_worse_challenger(tmp_path):
    rows = log(each=18).with_columns(time=1_700_006_400 + pl.int_range(pl.len()) % 9 * DAY)
    last_day = pl.col("time") == rows["time"].max()
    settings = SMALL | {"data.time": "time", "split.test_days": 1, "encode.warm_start": True}
    project = run_stages(make_project(tmp_path, rows.filter(~last_day), settings))
    assert [f.kind for f in project.settings.features.values() if f.needs_time] == ["history"]
    assert report(project, "train")["refit"]["rows"] < 1200

    write(rows.filter(last_day), tmp_path / "data/log/b.parquet")
    change(project, {"promote.ndcg_margin": 0.2})
    run_stages(project)
    assert report(project, "train")["warm_start"]
    assert report(project, "promotion")["champion"] == 2

    lenient = {"gate.min_ndcg_over_popularity": 0.0, "gate.min_auc": 0.0}
    change(project, {"model.name": "lr", "encode.warm_start": False} | lenient)
    event = report(run_stages(project), "promotion")["events"][-1]
    assert "promote.ndcg_margin" in event["reasons"][0]
    assert event["comparison"]["ndcg_difference"]["high"] < 0
    write_report(project, STAGES, None)


def test_items_that_users_click_again_stay_in_their_rankings(tmp_path):
    rows = pl.concat([log(each=6)] * 3).with_columns(time=1_700_006_400 + pl.int_range(pl.len()))
    project = run_stages(
        make_project(tmp_path, rows, SMALL | {"features.time.kind": "ignore", "data.time": "time"}), "encode"
    )
    job = load_job(project)
    assert job.negatives.beside(job.train, np.random.default_rng(0)).weights.all()


def test_non_clicks_are_left_out_and_no_user_is_needed(tmp_path):
    rows = log().with_columns(click=pl.int_range(pl.len()) % 4 > 0, price=pl.col("price") + pl.int_range(pl.len()) % 2)
    negatives = {"item": ["item", "tags", "price", "picture"], "user": None, "per_click": 3}
    project = run_stages(make_project(tmp_path, rows, SMALL | {"encode.sample_negatives": negatives}), "evaluate")
    assert sum(report(project, "encode")["rows"].values()) == rows["click"].sum()
    assert "1,200 rows have no click" in report(project, "validation")["notes"][0]
    assert report(project, "metrics")["ndcg"] > 0
    # The price of an item varies in this log. Clicks and negatives must still show the same one.
    assert pl.concat(held_out_rows(project.encoded, "test")).n_unique(["item", "price"]) <= ITEMS


def test_test_files_that_copy_the_training_rows_are_refused(tmp_path):
    files = {"valid": log()[:300], "test": log()[300:900]}
    settings = {f"data.{name}": str(write(rows, tmp_path / f"{name}.parquet")) for name, rows in files.items()}
    with pytest.raises(DataError, match="look like copies"):
        run_stages(make_project(tmp_path, log()[300:], settings), "encode")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"encode.sample_negatives.item": ["item", "price", "picture"]},
            "'tags' nearly always has one value for each 'item'",
        ),
        ({"encode.sample_negatives.item": ["items"]}, "'items' is not a column.*'item'"),
        ({"encode.sample_negatives.item": ["price"]}, "'price' must be categorical"),
        ({"features.trend": {"kind": "rate", "by": ["item"]}}, "features.trend is keyed by the item's 'item'"),
        ({"encode.keep_negatives": 0.5}, "encode.keep_negatives is for a log of impressions"),
    ],
)
def test_what_can_not_work_is_refused_by_name(tmp_path, settings, message):
    rows = log().with_columns(time=1_700_006_400 + 100 * pl.int_range(pl.len()))
    with pytest.raises(UsageError, match=message):
        run_stages(make_project(tmp_path, rows, {"data.time": "time"} | settings), "encode")
