import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctrflow
from ctrflow.errors import DataError, UsageError
from ctrflow.features.dataset import held_out_rows
from ctrflow.features.encoder import DESCRIPTION, VOCABULARY, Encoder
from ctrflow.features.kinds.numeric import Numeric
from ctrflow.layout import MISSING, RESERVED, UNKNOWN
from ctrflow.training.trained import Trained
from tests.helpers import change, clicks, make_project, report, run_stages, write

RANDOM = {"split.method": "random"}


def encoder_bytes(project):
    return [(project.encoded / name).read_bytes() for name in (DESCRIPTION, VOCABULARY)]


def held_out(project, split="test"):
    return pl.concat(held_out_rows(project.encoded, split))


def own_split(root, train_parts, test_seed):
    for number, part in enumerate(train_parts):
        write(part, root / "train" / f"{number}.{'csv' if number % 2 else 'parquet'}")
    valid, test = write(clicks(500, seed=1), root / "v.csv"), write(clicks(500, seed=test_seed), root / "t.csv")
    paths = {"data.path": str(root / "train"), "data.valid": str(valid), "data.test": str(test)}
    return run_stages(make_project(root, None, paths | {"encode.max_vocabulary": 200}), "encode")


def test_the_encoder_depends_on_the_training_rows_alone_and_not_on_their_files(tmp_path, monkeypatch):
    rows = clicks()
    whole = own_split(tmp_path / "a", [rows], 2)
    monkeypatch.setattr("ctrflow.data.parsed.SHARD_CELLS", 1)
    monkeypatch.setattr("ctrflow.features.counting.MERGE_ROWS", 500)
    scattered = own_split(tmp_path / "b", rows.sample(fraction=1, shuffle=True, seed=0).iter_slices(1300), 3)
    assert encoder_bytes(whole) == encoder_bytes(scattered)
    assert len(Encoder.load(whole.encoded).vocabulary("user")) == 200


def test_adding_a_file_moves_no_old_row(tmp_path):
    project = run_stages(make_project(tmp_path, clicks(), RANDOM), "encode")
    before = held_out(project)
    write(clicks(day=1), tmp_path / "data/log/0.csv")
    assert (
        held_out(run_stages(project, "encode"))
        .filter(pl.col("time") <= before["time"].max() + 600)
        .tail(len(before))
        .equals(before)
    )


def test_a_split_by_time_keeps_equal_stamps_together_and_leaves_out_unsettled_rows(tmp_path):
    rows = clicks().with_columns(pl.col("time").str.slice(0, 13) + ":00:00")
    project = run_stages(make_project(tmp_path, rows, {"split.label_delay_hours": 3}), "encode")
    valid, test = (held_out(project, split)["time"] % 86400 // 3600 for split in ("valid", "test"))
    assert valid.max() < test.min() and test.max() == 20
    assert sum(report(project, "encode")["rows"].values()) == len(rows.filter(pl.col("time") < "2025-03-03T21"))


def test_a_split_with_one_class_is_refused_before_training(tmp_path):
    rows = clicks().with_columns(click=pl.col("click") * (pl.int_range(pl.len()) < 5000))
    with pytest.raises(DataError, match="test split has 0 clicks"):
        run_stages(make_project(tmp_path, rows), "encode")


def test_unknown_is_trained_and_differs_from_missing_even_with_a_minimum_count_of_one(tmp_path):
    project = run_stages(make_project(tmp_path, clicks(), {"encode.min_count": 1}), "train")
    layout = Encoder.load(project.encoded).layout
    start = next(field.start for field in layout.fields if field.name == "device")
    table = Trained.load(project.weights, layout).table
    assert table[start + UNKNOWN, 0] != 0 == table[start + MISSING, 0]
    assert 0 < report(project, "encode")["unknown_share"]["user"] < 1


def test_awkward_numbers_give_finite_scores(tmp_path):
    wild = np.resize([-5.0, 1e39, np.inf, -np.inf, -1e300, np.nan, 0.0], 6000)
    rows = clicks().with_columns(constant=1.5, empty=pl.lit(None, pl.Float64), wild=wild)
    run_stages(make_project(tmp_path, rows, {"features.empty.kind": "numeric", "features.wild.kind": "numeric"}))
    assert np.isfinite(ctrflow.load(tmp_path).score(rows.with_columns(constant="wild", empty="wild"))).all()


@given(
    st.lists(st.floats(width=32, allow_nan=False), unique=True, max_size=40),
    st.lists(st.floats(), min_size=1, max_size=30),
)
def test_a_number_lands_between_its_edges_in_small_and_large_blocks(edges, numbers):
    encoder = Encoder([Numeric(name="x", columns=["x"], table="x", size=50, edges=sorted(edges))], {}.get)
    numbers = np.array(numbers + edges)
    with np.errstate(over="ignore"):
        expected = [
            MISSING if x != x else RESERVED + sum(edge <= x for edge in edges)
            for x in numbers.astype(np.float32).tolist()
        ]
    for repeats in (1, 5000):
        assert encoder.encode(pl.DataFrame({"x": np.tile(numbers, repeats)}))[0][: len(numbers), 0].tolist() == expected


def test_a_list_is_pooled_whatever_its_padding(tmp_path):
    rows = clicks().with_columns(history=pl.concat_list("ad", pl.col("ad").shift(1), pl.col("ad").shift(2)))
    run_stages(make_project(tmp_path, rows, {"features.history.share": "ad"}))
    scorer, row = ctrflow.load(tmp_path), rows.row(0, named=True)
    lists = [["ad1"], ["ad1", "ad1"], ["ad2"] * 50 + ["ad1"] * 3, [], None, ["ad2"]]
    once, twice, long, empty, null, other = scorer.score([row | {"history": history} for history in lists])
    assert once == pytest.approx(twice, abs=1e-6) and once == pytest.approx(long, abs=1e-6)
    assert empty == pytest.approx(null, abs=1e-6) and null != once != other
    starts = {field.name: field.start for field in scorer.encoder.layout.fields}
    assert starts["history"] == starts["ad"]


@pytest.mark.parametrize("in_the_log", [False, True])
def test_down_sampling_is_corrected_inside_the_export(tmp_path, in_the_log):
    rng = np.random.default_rng(0)
    site = rng.integers(20, size=600_000)
    rows = pl.DataFrame({"site": site, "click": rng.random(len(site)) < (site + 0.5) / 1000})
    logged = rows.filter(pl.col("click") | pl.Series(rng.random(len(site)) < 0.1)) if in_the_log else rows
    settings = {"data.negatives_kept" if in_the_log else "encode.keep_negatives": 0.1, "train.calibrate": False}
    project = run_stages(make_project(tmp_path, logged, settings))
    assert ctrflow.load(tmp_path).score(rows.head(50_000)).mean() == pytest.approx(0.01, rel=0.05)
    assert report(project, "metrics")["click_rate"] == pytest.approx(0.01, rel=0.15)


def test_weights_count_in_the_loss_and_the_metrics(tmp_path):
    rows = clicks(20_000).with_columns(w=1 + 3 * pl.col("click"))
    project = run_stages(
        make_project(tmp_path, rows, RANDOM | {"data.weight": "w", "train.calibrate": False}), "evaluate"
    )
    metrics = report(project, "metrics")
    assert metrics["click_rate"] == pytest.approx(4 * metrics["clicks"] / (metrics["rows"] + 3 * metrics["clicks"]))
    assert metrics["predicted_over_observed"] == pytest.approx(1, abs=0.1)


def test_a_table_that_cannot_fit_is_refused_at_once(tmp_path):
    project = make_project(tmp_path, clicks(200))
    change(project, {"features.user.hash_buckets": 2_000_000_000, "model.embedding_dim": 256})
    with pytest.raises(UsageError, match="hash_buckets"):
        run_stages(project, "prepare")
