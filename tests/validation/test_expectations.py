"""The user's own expectations must give Great Expectations' verdict on the same rows."""

import great_expectations as gx
import pandas as pd
import polars as pl
import pytest

from ctrflow.config.project import Project
from ctrflow.data.schema import Schema
from ctrflow.errors import DataError, UsageError
from ctrflow.validation import custom
from ctrflow.validation.expectations import parse_expectation
from tests.helpers import change, report, run_stages
from tests.validation.logs import DAY, START, checks, day, project_of

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated as of GX:DeprecationWarning")

KINDS = {"features.position.kind": "categorical", "features.tags.kind": "multi", "features.slot.kind": "ignore"}
ROWS = day(rows=500).with_columns(
    slot=pl.col("position") * 3,
    video=pl.col("position") > 2,
    tags=pl.when(pl.col("position") > 1).then(pl.lit("a|b")),
)


def expect(kind, **arguments):
    return {"type": f"expect_{kind}", **arguments}


def cheap_where(condition):
    arguments = {"row_condition": condition, "condition_parser": "pandas"}
    return expect("column_values_to_be_between", column="price", max_value=600, **arguments)


def statuses(project, expectations):
    change(project, {"validate.expectations": expectations})
    with pytest.raises(DataError):
        run_stages(project, "validate")
    return [check["status"] for check in report(project, "validation")["checks"] if check["name"].startswith("expect")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return project_of(tmp_path_factory.mktemp("expectations"), {"a.csv": ROWS}, KINDS)


def test_verdicts_are_those_of_great_expectations_on_the_file(project):
    expectations = [
        cheap_where("position==1"),
        cheap_where("slot > 10 and video == True"),
        cheap_where(f'ad != "a1" and time > {START + 60}'),
        cheap_where("position==1 and price < 500"),
        expect("column_values_to_be_between", column="time", min_value=START + DAY // 2),
        expect("column_values_to_be_between", column="time", min_value=0, max_value=START + DAY),
        expect("column_max_to_be_between", column="time", max_value=START + 60),
        expect("column_values_to_not_be_in_set", column="position", value_set=[1.0]),
        expect("column_values_to_be_in_set", column="position", value_set=[1.0, 2, 3, 4]),
        expect("column_values_to_be_in_set", column="video", value_set=[True, False]),
        expect("column_values_to_be_between", column="slot", min_value=3, max_value=12),
        expect("column_pair_values_a_to_be_greater_than_b", column_A="slot", column_B="position"),
        expect("column_pair_values_to_be_in_set", column_A="position", column_B="slot", value_pairs_set=[[1, 3]]),
        expect("column_values_to_not_be_null", column="tags"),
        expect("column_values_to_not_be_null", column="tags", mostly=0.6),
        expect("column_values_to_match_regex", column="user", regex="^u"),
        expect("column_to_exist", column="slot"),
        expect("table_row_count_to_equal", value=500),
    ]
    batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(
        pd.read_csv(project.root / "log/a.csv")
    )
    wanted = []
    for entry in expectations:
        arguments = dict(entry)
        configuration = gx.expectations.expectation_configuration.ExpectationConfiguration(
            arguments.pop("type"), arguments
        )
        wanted.append("passed" if batch.validate(configuration.to_domain_obj()).success else "failed")
    assert statuses(project, expectations) == wanted and wanted.count("failed") == 8


def test_dates_severities_absent_columns_and_conditions_that_select_nothing(project):
    change(project, {"features.absent.kind": "ignore"})
    comparison = {"type": "comparison", "column": {"name": "position"}, "operator": "==", "parameter": 1}
    cases = [
        (
            expect("column_values_to_be_between", column="time", min_value="2025-03-01", max_value="2025-03-02"),
            "passed",
        ),
        (expect("column_values_to_be_between", column="time", min_value="2025-03-01T12:00:00"), "failed"),
        (expect("column_values_to_be_between", column="time", min_value=1000 * START), "passed"),
        (expect("column_min_to_be_between", column="time", min_value="2025-03-02"), "failed"),
        (cheap_where('time > "2025-03-01 12:00"'), "failed"),
        (cheap_where('position == "1"'), "failed"),
        (expect("column_values_to_be_between", column="price", max_value=600, row_condition=comparison), "failed"),
        (cheap_where("position == 9"), "could not run"),
        (expect("column_to_exist", column="absent"), "failed"),
        (cheap_where("position==1") | {"severity": "info"}, "warned"),
        (expect("column_mean_to_be_between", column="price", max_value=1, severity="warning"), "warned"),
    ]
    assert statuses(project, [entry for entry, _ in cases]) == [status for _, status in cases]
    change(project, {"validate.expectations": [entry for entry, _ in cases[-2:]]})
    assert report(run_stages(project, "validate"), "validation")["passed"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (expect("column_values_to_be_betwen", column="price"), "Did you mean 'expect_column_values_to_be_between'"),
        (expect("column_values_to_be_unique", column="user"), "expect_column_values_to_be_unique needs all rows"),
        (expect("column_values_to_not_be_outliers", column="price"), "outliers"),
        (expect("column_median_to_be_between", column="price", min_value=1), "not supported"),
        (expect("column_values_to_not_be_null", column="prize"), "Did you mean 'price'"),
        (expect("column_values_to_not_be_null", column="price", mostyl=0.5), "mostyl"),
        (expect("column_values_to_be_of_type", column="price", type_="int"), "kind decides its type"),
        (expect("column_values_to_match_regex", column="time", regex="^2"), "read as a time"),
        (expect("column_values_to_not_be_in_set", column="tags", value_set=["a"]), "Of a list"),
        (expect("column_values_to_not_be_in_set", column="click", value_set=["yes"]), "read as 0 or 1"),
        (expect("column_values_to_be_between", column="time", min_value="soon"), "not a time"),
        (expect("column_to_exist", column="price", column_index=0), "column_index"),
    ],
)
def test_an_expectation_that_cannot_be_honoured_is_refused(project, entry, message):
    with pytest.raises(UsageError, match=message):
        parse_expectation(entry, Schema.of(Project(project.root).settings))


def test_a_verdict_is_kept_until_the_checks_code_changes(project, monkeypatch):
    change(project, {"validate.expectations": [expect("column_values_to_not_be_null", column="price")]})
    checks(project)
    for note in project.parsed.glob("*/expectation-*.json"):
        note.write_text('{"selected": 9, "judged": 9, "unexpected": 9}')
    with pytest.raises(DataError, match="9 of 9 rows"):
        checks(project)
    monkeypatch.setattr(custom, "code_hash", lambda module: "a later release")
    assert checks(project)["expect_column_values_to_not_be_null(price)"]["status"] == "passed"
