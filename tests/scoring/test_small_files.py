"""Small files are scored together, and nothing but the speed may show it."""

import polars as pl
import pytest

from ctrflow.errors import DataError
from ctrflow.scoring.batch import Options, score_files
from tests.helpers import clicks, write

ROWS = clicks(1200, seed=5)


def scored(scorer, parts, folder, **options):
    suffixes = [".csv", ".csv", ".parquet", ".parquet", ".jsonl", ".csv"]
    files = [write(rows, folder / f"{number}{suffixes[number]}") for number, rows in enumerate(parts)]
    score_files(scorer, files, folder / "scores.csv", Options(keep=["user"], **options))
    return pl.read_csv(folder / "scores.csv")


def test_they_give_the_scores_of_one_file(scorer, tmp_path):
    assert scored(scorer, ROWS.iter_slices(200), tmp_path / "a").equals(scored(scorer, [ROWS], tmp_path / "b"))


def test_each_is_guarded_by_itself(scorer, tmp_path):
    parts = [ROWS[:1000], ROWS[1000:].with_columns(price=None)]
    with pytest.raises(DataError, match=r"1\.csv: column 'price'"):
        scored(scorer, parts, tmp_path)
    assert len(scored(scorer, parts, tmp_path, allow_drift=True)) == len(ROWS)


def test_a_bad_row_is_named_by_its_own_file_and_line(scorer, tmp_path):
    parts = [ROWS[:200], ROWS[200:201].with_columns(price=pl.lit("dear"))]
    with pytest.raises(DataError, match=r"1\.csv, line 2: column 'price'"):
        scored(scorer, parts, tmp_path)
    assert scored(scorer, parts, tmp_path, allow_bad_rows=True)["probability"].is_null().arg_true().to_list() == [200]
