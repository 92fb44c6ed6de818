import json

import polars as pl
import pytest

from ctrflow.errors import DataError
from tests.helpers import change, clicks, make_project, report, run_stages, write


def expect(kind, **arguments):
    return {"validate.expectations": [{"type": f"expect_{kind}", **arguments}]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"validate.ranges": {"price": [0, 5000]}}, "b.csv: column 'price' has values outside 0 to 5000, such as -7"),
        ({"validate.max_missing": {"age_group": 0.01}}, "a.parquet: column 'age_group' is .* missing"),
        ({"validate.min_rows": 10**6}, "too few to learn from"),
        ({"validate.max_click_rate": 0.01}, "column 'click' has a click rate"),
        (
            expect("column_values_to_be_between", column="price", min_value=0),
            r"b.csv: .*\(price\) failed for 1 of .* such as -7",
        ),
        (expect("column_values_to_be_in_set", column="position", value_set=[1, 2, 3]), "such as 4"),
        (expect("column_mean_to_be_between", column="price", max_value=1), "found 30"),
    ],
)
def test_a_failure_names_the_file_the_column_and_values(tmp_path, settings, message):
    project = make_project(tmp_path, clicks(3000), settings)
    write(
        clicks(3000, 1).with_columns(price=pl.when(pl.int_range(pl.len()) == 2999).then(-7).otherwise("price")),
        tmp_path / "data/log/b.csv",
    )
    with pytest.raises(DataError, match=message):
        run_stages(project, "validate")
    assert report(project, "validation")["passed"] is False


def test_each_file_is_checked_and_cast_by_itself(tmp_path):
    project = make_project(tmp_path, clicks(1000))
    write(clicks(1000, 1).with_columns(pl.col("position").cast(pl.Float64), extra=1), tmp_path / "data/log/b.parquet")
    assert report(run_stages(project, "validate"), "validation")["rows"] == 2000
    for rows, message in [
        (clicks(9).drop("site"), "c.csv: no column 'site'"),
        (clicks(9).clear(), "c.csv: the file has no rows"),
        (clicks(9).with_columns(click=None), "c.csv, line 2: column 'click': an empty cell"),
    ]:
        write(rows, tmp_path / "data/log/c.csv")
        with pytest.raises(DataError, match=message):
            run_stages(project, "validate")


def test_allowed_bad_rows_go_to_a_rejects_file(tmp_path):
    project = make_project(tmp_path, clicks(1000), {"data.max_bad_rows": 0.01})
    path = write(clicks(1000, 1), tmp_path / "data/log/b.csv")
    path.write_text(path.read_text() + "too,short\n")
    summary = report(run_stages(project, "validate"), "validation")
    assert (summary["rows"], summary["bad_rows"]) == (2000, 1)
    assert "b.csv, line 1002" in json.loads((project.reports / "rejects.jsonl").read_text())["reason"]
    change(project, {"data.max_bad_rows": 0.0001})
    with pytest.raises(DataError, match="1 of 1,001 rows are bad"):
        run_stages(project, "validate")
