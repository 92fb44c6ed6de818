"""Small files are parsed together, and nothing but the speed may show it."""

import numpy as np
import pytest

from ctrflow.data.parsed import read_part, read_rows
from ctrflow.errors import DataError
from ctrflow.files import remove
from ctrflow.pipeline.run_inputs import RunInputs
from tests.helpers import change, clicks, make_project, report, run_stages, write


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("ctrflow.pipeline.packing.FEWEST_FILES", 2)
    for number, rows in enumerate(clicks(1800).sort("time").iter_slices(300)):
        write(rows.drop("price") if number == 0 else rows, tmp_path / f"data/log/{number}.csv")
    rate = {"features.ad_rate": {"kind": "rate", "by": ["ad"]}, "past.every_hours": 2}
    return make_project(tmp_path, None, {"data.path": str(tmp_path / "data/log")} | rate)


def stored(project):
    return sorted(path.parent.name for path in project.parsed.glob("*/*.parquet"))


def outcome(project):
    run_stages(project, "encode")
    arrays = [np.load(path).tolist() for path in sorted(project.encoded.glob("*/*.npy"))]
    summaries = [vars(file.summary) | {"packed": None, "profile": None} for file in RunInputs(project).files]
    return arrays, summaries, report(project, "validation")["columns"]["price"]


def test_a_pack_gives_what_its_files_give_alone(project, monkeypatch):
    arrays, summaries, price = outcome(project)
    assert len(stored(project)) == 2  # The file that lacks a column is by itself.
    remove(project.state)
    monkeypatch.setattr("ctrflow.pipeline.packing.FEWEST_FILES", 100)
    assert outcome(project) == (arrays, summaries, pytest.approx(price))
    assert len(stored(project)) == 6


def test_a_deleted_files_rows_leave_the_disk(project):
    run_stages(project, "validate")
    (project.root / "data/log/3.csv").unlink()
    run_stages(project, "encode")
    assert sum(len(read_rows(path)) for path in project.parsed.glob("*/*.parquet")) == 1500
    last = RunInputs(project).files[-1]
    assert read_part(next(last.parts()))["click"].sum() == last.summary.clicks


def test_a_bad_row_is_named_by_its_own_file_and_line(project):
    with (project.root / "data/log/4.csv").open("a") as file:
        file.write(",".join(["x"] * len(clicks(1).columns)) + "\n")
    with pytest.raises(DataError, match=r"4\.csv, line 302"):
        run_stages(project, "validate")
    change(project, {"data.max_bad_rows": 0.01})
    assert report(run_stages(project, "validate"), "validation")["rows"] == 1800
