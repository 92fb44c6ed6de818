"""A row's identity, and what rests on it: the random split, sampling, copies, and what a champion has seen."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.bundle.contents import SourceFile
from ctrflow.data.identity import FILE, PLACE, file_number, row_hashes
from ctrflow.data.splits import Splitter
from ctrflow.errors import DataError, UsageError
from ctrflow.features.dataset import held_out_rows
from ctrflow.layout import Examples
from ctrflow.pipeline.summaries import Validated
from ctrflow.registry.seen import unseen_by
from tests.helpers import change, report, run_stages, write
from tests.validation.logs import checks, day, noise, own_files, pairs, project_of


def held_out(project, split="test"):
    return pl.concat(held_out_rows(project.encoded, split))


def lineage(project):
    """Encode, and return the parts of a model's lineage that say what it trained on."""
    return Validated.load(run_stages(project, "encode").validated)


def users_and_prices(rows):
    return set(rows.select("user", pl.col("price").cast(pl.Float64)).iter_rows())


def test_the_hash_is_part_of_the_format():
    rows = pl.DataFrame({"user": ["u1", None], "price": [1.5, 7.0], "tags": [["a", "b"], []]})
    assert row_hashes(rows, rows.columns).tolist() == [12755886362412290081, 16281216162640421129]


@given(st.lists(st.integers(-(2**52), 2**52) | st.floats(-1e6, 1e6) | st.none(), min_size=1, max_size=9))
def test_a_cell_hashes_alike_as_a_number_and_as_text_and_an_empty_column_adds_nothing(values):
    numbers = pl.DataFrame({"x": pl.Series(values, dtype=pl.Float64, strict=False)})
    text = pl.DataFrame({"new": pl.Series([None] * len(values), dtype=pl.String), "x": [str(v) for v in values]})
    assert row_hashes(numbers, ["x"]).tolist() == row_hashes(text, ["new", "x"]).tolist()


@pytest.mark.parametrize("rows", [day().drop("time"), pairs()], ids=["distinct", "repeating"])
def test_the_split_and_the_sampling_ignore_order_files_formats_and_other_rows_labels(tmp_path, monkeypatch, rows):
    settings = {"encode.keep_negatives": 0.5}
    before = run_stages(project_of(tmp_path / "a", {"log.csv": rows}, settings), "encode")
    corrected = rows.with_columns(click=rows["click"].clone().scatter(3, 1 - rows["click"][3]))
    shuffled = corrected.sample(fraction=1, shuffle=True, seed=0)
    monkeypatch.setattr("ctrflow.data.parsed.SHARD_CELLS", 1)
    monkeypatch.setattr("ctrflow.data.repeats.NUMBERING_ROWS", 3000)
    files = {"x.parquet": shuffled[:1000], "y.jsonl": shuffled[1000:].select(reversed(rows.columns))}
    after = run_stages(project_of(tmp_path / "b", files, settings), "encode")
    tests = pl.concat(
        [held_out(before)[rows.columns].with_columns(n=1), held_out(after)[rows.columns].with_columns(n=-1)]
    )
    assert tests.group_by(rows.columns).sum()["n"].abs().sum() <= 2
    old, new = (len(Examples.map(project.encoded / "train")) for project in (before, after))
    assert abs(old - new) <= 1
    assert old == pytest.approx(0.8 * (len(rows) + rows["click"].sum()) / 2, rel=0.05)


@pytest.mark.parametrize("settings", [{}, {"split.method": "random"}], ids=["by time", "at random"])
def test_overlapping_files_and_duplicated_rows_stay_in_one_split(tmp_path, settings):
    rows = day()
    files = {"first.csv": pl.concat([rows[:2700], rows[:500]]), "second.csv": rows[300:]}
    project = run_stages(project_of(tmp_path, files, settings), "encode")
    test = held_out(project)
    every_copy = pl.concat(files.values()).join(test["time", "user"], on=["time", "user"], how="semi")
    assert len(every_copy) == len(test) > 300
    assert "repeat another row" in report(project, "validation")["notes"][0]


def test_rows_that_really_repeat_are_scattered_without_bias(tmp_path):
    rows = pairs()
    test = held_out(run_stages(project_of(tmp_path, {"a.csv": rows[:4000], "b.csv": rows[4000:]}), "encode"))
    cell = ["user", "ad"]
    counts = [frame.group_by(cell).agg(rows=pl.len(), clicks=pl.col("click").sum()) for frame in (test, rows)]
    cells = counts[0].join(counts[1], on=cell, suffix="_all").filter(pl.col("rows_all") > pl.col("rows"))
    assert cells["rows"].sum() > 0.95 * len(test)
    # A cell's other rows predict its test rows as well as they would predict fresh ones: no better, and no worse.
    cells = cells.with_columns(rate=(pl.col("clicks_all") - pl.col("clicks")) / (pl.col("rows_all") - pl.col("rows")))
    errors = [
        ((frame["click"] - frame["rate"]) ** 2).mean()
        for frame in (x.join(cells, on=cell) for x in (test, pairs(seed=1)))
    ]
    assert errors[0] == pytest.approx(errors[1], abs=0.03)


def test_one_column_of_few_values_in_many_files_is_split_evenly(tmp_path):
    files = {f"{number}.csv": pairs(200, number).drop("user") for number in range(20)}
    project = run_stages(project_of(tmp_path, files), "encode")
    assert report(project, "encode")["rows"]["test"] == pytest.approx(400, abs=70)
    assert held_out(project)["ad"].n_unique() == 40


SELDOM = noise(20_000)["user", "ad", "click"]
COPIES = {
    "own files": lambda root: own_files(root, noise(), noise(), noise()),
    "a tenth of the test rows": lambda root: own_files(root, day(0), day(1), pl.concat([day(2), day(0)[:300]])),
    "own files that repeat": lambda root: own_files(root, pairs(), pairs(seed=1), pairs()),
    "a slice of rows that seldom repeat": lambda root: own_files(root, SELDOM[500:], SELDOM[:500], SELDOM[-2000:]),
    "overlapping files that repeat": lambda root: project_of(root, {"a.csv": pairs()[:7000], "b.csv": pairs()[1000:]}),
    "a doubled file that repeats": lambda root: project_of(root, {"a.csv": pl.concat([pairs(), pairs()])}),
    "a replayed day": lambda root: project_of(
        root, {"a.csv": day(), "b.csv": day().with_columns(pl.col("time") + 86_400)}
    ),
}


@pytest.mark.parametrize("case", COPIES)
def test_copies_that_no_split_can_keep_together_are_refused(tmp_path, case):
    with pytest.raises(DataError, match=r"\.csv.*(copies|duplicated).*validate.allow_copies"):
        run_stages(COPIES[case](tmp_path), "validate")


def test_own_files_that_really_repeat_keep_their_rows(tmp_path):
    project = run_stages(own_files(tmp_path, pairs(), pairs(1000, 1), pairs(2000, 2)), "encode")
    assert held_out(project)["user", "ad", "click"].rows() == pairs(2000, 2).rows()


def test_allowed_copies_are_not_reported_as_passed(tmp_path):
    project = own_files(tmp_path, noise(), noise(), noise(), {"validate.allow_copies": True})
    assert checks(project)["copies of training rows"]["status"] == "could not run"


def test_a_key_keeps_its_rows_together_whatever_else_changes(tmp_path):
    rows = day().drop("time")
    project = run_stages(project_of(tmp_path, {"a.csv": rows}, {"split.key": "user"}), "encode")
    users = set(held_out(project)["user"])
    assert len(held_out(project)) == rows["user"].is_in(users).sum()
    write(rows.with_columns(pl.col("price") + 1, 1 - pl.col("click")), tmp_path / "log/a.csv")
    assert set(held_out(run_stages(project, "encode"))["user"]) == users
    change(project, {"split.key": "usr"})
    with pytest.raises(UsageError, match="Did you mean 'user'"):
        run_stages(project, "validate")


def test_a_champion_is_judged_only_on_its_test_rows_after_a_change_of_columns(tmp_path):
    rows = day().drop("time")
    project = project_of(tmp_path, {"a.csv": rows})
    champion = lineage(project)
    its_test_rows = users_and_prices(held_out(project))

    change(project, {"features.price.kind": "ignore", "features.position.kind": "numeric"})
    challenger = lineage(project)
    assert users_and_prices(held_out(project)) == its_test_rows
    assert unseen_by(champion, held_out(project), None, challenger).all()

    write(rows.with_columns(site=pl.col("ad").str.tail(1)).reverse(), tmp_path / "log/a.csv")
    change(project, {"features.site.kind": "categorical"})
    challenger = lineage(project)
    fair = users_and_prices(held_out(project).filter(unseen_by(champion, held_out(project), None, challenger)))
    assert fair == its_test_rows & users_and_prices(held_out(project)) and len(fair) > 10


def test_rows_that_are_rewritten_under_other_identities_count_as_seen(tmp_path):
    rows = day().drop("time")
    project = project_of(tmp_path, {"a.csv": rows.with_row_index()}, {"features.index.kind": "ignore"})
    champion = lineage(project)
    write(rows.reverse().with_row_index(), tmp_path / "log/a.csv")
    challenger = lineage(project)
    assert not unseen_by(champion, held_out(project), None, challenger).any()


def test_with_own_files_a_champion_is_judged_on_new_rows_and_not_on_its_training_rows(tmp_path):
    old, valid, new, newer = (day(number).drop("time") for number in range(4))
    project = own_files(tmp_path, old, valid, new)
    champion = lineage(project)
    write(new, tmp_path / "path.csv")
    for test, is_new in ((newer, True), (old.reverse(), False)):
        write(test, tmp_path / "test.csv")
        challenger = lineage(project)
        assert set(unseen_by(champion, held_out(project), None, challenger)) == {is_new}


def test_a_champion_that_was_split_by_place_is_trusted_only_on_unchanged_files():
    common = {"path": "", "role": "log", "rows": 40, "clicks": 9, "bad_rows": 0, "salt": 123456789}
    old, other = (SourceFile(sha256=digit * 64, **common) for digit in "12")
    splitter = Splitter("random", seed=7)
    champion = Validated(False, [old], splitter)
    files = np.repeat([file_number(old.sha256), file_number(other.sha256)], 40)
    rows = pl.DataFrame({FILE: files, PLACE: np.tile(np.arange(40), 2)})
    added = unseen_by(champion, rows, None, Validated(False, [old, other], splitter))
    assert np.flatnonzero(added[:40]).tolist() == [2, 16, 20, 35] and added[40:].all()
    assert not unseen_by(champion, rows[40:], None, Validated(False, [other], splitter)).any()
