"""Stray times, and files and side tables that change as the days pass."""

import numpy as np
import polars as pl
import pytest

from ctrflow.data.timeline import Span, count_hours, merge_hours
from ctrflow.errors import DataError
from ctrflow.files import read_json
from tests.helpers import change, report, run_stages, write
from tests.validation.logs import DAY, START, day, project_of

HOUR, YEAR_2099 = 3600, 4_070_908_800
DAILY = {"data.time": "time", "split.train_days": 2, "split.test_days": 1}


def span(*times):
    return Span.of(merge_hours([count_hours(pl.Series(np.concatenate(times).astype(np.int64)))]))


@pytest.mark.parametrize("seed", range(5))
def test_a_few_rows_far_from_the_rest_are_strays_and_nothing_else_is(seed):
    rng = np.random.default_rng(seed)
    end = START + 3 * DAY
    log = rng.integers(START, end, 9000)
    for strays in ([YEAR_2099], [0], [end + 20 * HOUR], end + HOUR * np.arange(5, 25, 4), [YEAR_2099] * 100 + [5]):
        assert span(log, strays) == span(log)
    by_date = log // DAY * DAY
    assert span(by_date, [end]) == span(by_date)

    thinning_out = end + rng.exponential(2 * HOUR, 250)
    small_new_day = rng.integers(end + 9 * DAY, end + 10 * DAY, 500)
    office_hours = log[(log % DAY > 9 * HOUR) & (log % DAY < 17 * HOUR)]
    sessions = (rng.integers(START, START + 200 * DAY, (300, 1)) + rng.integers(600, size=(300, 8))).ravel()
    for times in ([log, thinning_out], [log, small_new_day], [office_hours], [sessions], [log[:40]]):
        every = np.concatenate(times)
        assert span(*times) == Span(int(every.min()), int(every.max()))


def test_stray_times_are_named_and_move_no_cut(tmp_path):
    project = run_stages(project_of(tmp_path, {f"{n}.csv": day(n) for n in range(4)}, DAILY), "encode")
    before = read_json(project.encoded / "info.json")
    for number, time in ((0, YEAR_2099), (3, START + 4 * DAY + 20 * HOUR)):
        stray = day(9)[:1].with_columns(time=pl.lit(time, pl.Int64))
        write(pl.concat([day(number), stray]), tmp_path / f"log/{number}.csv")
    assert read_json(run_stages(project, "encode").encoded / "info.json") == before
    validation = report(project, "validation")
    assert validation["files"] == 3
    assert "0.csv: column 'time' has stray times, such as 2099-01-01" in validation["notes"][0]
    assert "3.csv" in validation["notes"][1]


@pytest.mark.parametrize("settings", [DAILY, {"split.method": "random", "data.time": None}], ids=["times", "names"])
def test_a_column_is_missing_before_it_first_appears_and_may_not_vanish(tmp_path, settings):
    def with_new_columns(rows):
        return rows.with_columns(size=pl.col("position") * 1.5, tags=pl.col("ad") + "|x")

    files = {"8.csv": day(0), "9.jsonl": day(1), "10.csv": with_new_columns(day(2)), "11.csv": with_new_columns(day(3))}
    if settings is not DAILY:
        files = {name: rows.drop("time") for name, rows in files.items()}
        settings = {}
    project = project_of(tmp_path, files, settings)
    change(project, {"features.size.kind": "numeric", "features.tags.kind": "multi", "validate.max_missing.size": 0})
    columns = report(run_stages(project, "encode"), "validation")["columns"]
    assert columns["size"]["missing"] == columns["tags"]["missing"] == pytest.approx(1 / 3 if settings else 1 / 2)
    write(with_new_columns(day(4)).drop("size"), tmp_path / "log/12.csv")
    with pytest.raises(DataError, match=r"12\.csv: no column 'size'.*10\.csv"):
        run_stages(project, "validate")


def test_encoding_joins_the_side_table_that_was_validated(tmp_path):
    ads = pl.DataFrame({"ad": [f"a{i}" for i in range(200)], "brand": "old"})
    path = write(ads, tmp_path / "ads.csv")
    project = project_of(tmp_path, {"a.csv": day()}, {"data.side_tables": [{"path": str(path), "key": "ad"}]})
    change(project, {"features.brand.kind": "categorical"})
    run_stages(project, "validate")
    write(ads.with_columns(brand=pl.lit("new")), path)
    (stored,) = run_stages(project, "encode", "encode").encoded.glob("side-*")
    assert set(pl.read_parquet(stored)["brand"]) == {"old"}

    run_stages(project, "prepare")
    write(ads.with_columns(brand=pl.lit("newer")), path)
    with pytest.raises(DataError, match=r"ads\.csv: the file changed"):
        run_stages(project, "validate", "validate")
