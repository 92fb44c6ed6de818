import io
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ctrflow.errors import DataError
from ctrflow.scoring.batch import Options, score_files
from ctrflow.scoring.guard.id_form import foreign_share, learn_form
from ctrflow.scoring.guard.sample import SAMPLE_ROWS, Draw, Sample
from tests.helpers import clicks, write

ROWS = clicks(20_000, day=20, seed=5)
OF_A_REQUEST = ["time", "user", "age_group", "country", "device", "browser", "site", "latency_ms"]
NEW_USERS = "u" + (pl.int_range(pl.len()) + 50_000).cast(pl.String)


def as_first_row(*names):
    return pl.col(*names).first()


BROKEN = {
    "cents to dollars": ("price", ROWS[:300].with_columns(pl.col("price") / 100)),
    "seconds to milliseconds": ("latency_ms", ROWS[:300].with_columns(pl.col("latency_ms") * 1000)),
    "zeros": ("price", ROWS[:300].with_columns(price=0)),
    "swapped ids": ("user", ROWS[:300].rename({"user": "site", "site": "user"})),
    "swapped keywords": ("device", ROWS[:300].rename({"device": "browser", "browser": "device"})),
    "empty ids": ("ad", ROWS[:300].with_columns(ad=None)),
    "empty numbers": ("price", ROWS[:300].with_columns(price=None)),
    "empty times": ("time", ROWS[:300].with_columns(time=None)),
    "mostly empty": ("site", ROWS.with_columns(site=pl.when(pl.col("position") == 1).then("site"))),
    "empty in one country": (
        "site",
        ROWS[:3000].with_columns(country=pl.lit("DE"), site=None),
    ),
    "a word for empty": ("site", ROWS[:300].with_columns(site=pl.lit("\\N"))),
    "capitals": ("device", ROWS[:300].with_columns(pl.col("device").str.to_uppercase())),
    "no prefix": ("user", ROWS[:300].with_columns(pl.col("user").str.slice(1))),
    "a new prefix on a hashed column": ("ad", ROWS[:300].with_columns(ad="x-" + pl.col("ad"))),
    "hashed upstream": ("user", ROWS[:300].with_columns(pl.col("user").hash())),
}
SOUND = {
    "a later day": ROWS,
    "a small broken file": ROWS[:30].with_columns(price=None),
    "one user": ROWS[:5000].with_columns(as_first_row("user", "country"), age_group=None),
    "one ad": ROWS[:5000].with_columns(as_first_row("ad", "ad_category"), price=0.01),
    "one ad with no price": ROWS[:5000].with_columns(as_first_row("ad", "ad_category"), price=None),
    "one hour": ROWS.filter(pl.col("time").str.contains("T03")),
    "one country": ROWS.filter(country="DE"),
    "one new site": ROWS[:5000].with_columns(site=pl.lit("new")),
    "one request": ROWS[:500].with_columns(as_first_row(*OF_A_REQUEST)),
    "one anonymous request": ROWS[:500].with_columns(as_first_row(*OF_A_REQUEST)).with_columns(user=None),
    "new users": ROWS[:5000].with_columns(user=NEW_USERS, age_group=None),
    "doubled prices": ROWS[:5000].with_columns(pl.col("price") * 2),
    "the dearest tenth": ROWS.top_k(2000, by="price"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_feed_is_refused_unless_allowed(scorer, tmp_path, fault):
    column, rows = BROKEN[fault]
    with pytest.raises(DataError, match=f"(?s)column '{column}'.*allow_drift"):
        scorer.score(rows)
    assert len(scorer.score(rows, allow_drift=True)) == len(rows)
    files, out = [write(rows, tmp_path / "a.csv")], tmp_path / "out.csv"
    with pytest.raises(DataError, match=f"(?s)a.csv: column '{column}'.*--allow-drift"):
        score_files(scorer, files, out, Options())
    assert not out.exists()
    assert score_files(scorer, files, out, Options(allow_drift=True)).rows == len(rows)


@pytest.mark.parametrize("batch", SOUND)
def test_any_choice_of_sound_rows_passes(scorer, tmp_path, batch):
    rows = SOUND[batch]
    assert len(scorer.score(rows)) == len(rows)
    assert score_files(scorer, [write(rows, tmp_path / "a.parquet")], tmp_path / "b.csv", Options()).rows == len(rows)


def test_new_users_are_reported_in_scoring_but_cannot_be_a_whole_log(scorer):
    sample = Sample()
    sample.add(Draw.of(scorer.reader.conform(SOUND["new users"])))
    assert "column 'user' is 100% unknown" in " ".join(scorer.guard.notes(sample))
    assert "column 'user' was well known" in scorer.guard.faults(sample, is_whole_log=True)[0]


def test_a_key_that_a_long_json_lines_file_lacks_is_refused(scorer, tmp_path):
    with pytest.raises(DataError, match="column 'site' is 100% missing"):
        score_files(scorer, [write(ROWS[:3000].drop("site"), tmp_path / "a.jsonl")], tmp_path / "b.csv", Options())


def test_each_file_is_judged_and_so_are_all_together(scorer, tmp_path):
    broken = BROKEN["cents to dollars"][1]
    files = [write(ROWS[:5000], tmp_path / "a.csv"), write(broken, tmp_path / "b.csv")]
    with pytest.raises(DataError, match=r"b\.csv: column 'price'"):
        score_files(scorer, files, tmp_path / "out.csv", Options())
    files = [write(part, tmp_path / f"{i}.csv") for i, part in enumerate(broken.iter_slices(30))]
    with pytest.raises(DataError, match="10 files together: column 'price'"):
        score_files(scorer, files, tmp_path / "out.csv", Options())


def test_standard_output_gets_no_scores_of_a_broken_feed(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO()))
    with pytest.raises(DataError, match="column 'price'"):
        score_files(scorer, [write(BROKEN["zeros"][1], tmp_path / "a.csv")], Path("-"), Options())
    assert not sys.stdout.buffer.getvalue()


def test_the_sample_is_even_over_blocks_of_any_size():
    sample = Sample()
    for block in np.split(np.arange(200_000), [50, 100_000, *range(101_000, 200_000, 1000)]):
        sample.add(Draw.of(pl.DataFrame({"row": block})))
    counts, _ = np.histogram(sample.rows()["row"], 4, (0, 200_000))
    assert counts.sum() == SAMPLE_ROWS and counts.min() > 0.85 * SAMPLE_ROWS / 4


@pytest.mark.parametrize(
    ("known", "new", "respelt"),
    [
        (["u1", "u20"], "u31000", "31"),
        (["1", "20"], "31000", "00020"),
        (["00017", "01234"], "99999", "17"),
        (["68fd1e64", "05db9164"], "ffffffff", "1761418852"),
        (["US", "DE"], "FR", "USA"),
    ],
)
def test_a_form_takes_new_ids_but_not_respelt_ones(known, new, respelt):
    assert [foreign_share(learn_form(known), [value]) for value in (new, respelt)] == [0, 1]
