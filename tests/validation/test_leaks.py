import numpy as np
import polars as pl
import pytest

from ctrflow.errors import DataError
from tests.helpers import change, report, run_stages
from tests.validation.logs import START, checks, day, project_of

ROWS = 8000
RANDOM = np.random.default_rng(5)
CHANCE, NUMBER = (pl.lit(pl.Series(RANDOM.random(ROWS))) for _ in range(2))
CLICKED = pl.col("click") == 1
CONVERTED = CLICKED & (CHANCE < 0.25)
SOME_ID = (NUMBER * 300).cast(int).cast(str)

LEAKS = {
    "flag_as_id": ("categorical", CONVERTED.cast(int)),
    "flag_as_number": ("numeric", CONVERTED.cast(int)),
    "rare_flag": ("categorical", CLICKED & (CHANCE < 0.03)),
    "order_id": ("categorical", pl.when(CONVERTED).then(SOME_ID)),
    "order_id_or_dash": ("categorical", pl.when(CONVERTED).then(SOME_ID).otherwise(pl.lit("-"))),
    "one_id_of_many": ("categorical", pl.when(CLICKED & (CHANCE < 0.04)).then(pl.lit("paid")).otherwise(SOME_ID)),
    "many_rare_ids": (
        "categorical",
        pl.when(CONVERTED).then("p" + (NUMBER * 30).cast(int).cast(str)).otherwise(SOME_ID),
    ),
    "one_number_of_many": ("numeric", pl.when(CONVERTED).then(0.5).otherwise(NUMBER)),
    "long_dwell": ("numeric", NUMBER + CONVERTED),
    "shifted": ("numeric", NUMBER + CLICKED),
    "gone_after_a_click": ("numeric", pl.when(~CONVERTED).then(NUMBER)),
    "list_item": ("multi", SOME_ID + pl.when(CONVERTED).then(pl.lit("|paid")).otherwise(pl.lit("|seen"))),
    "paid_at": ("time", pl.when(CONVERTED).then(pl.col("time") + 60)),
    "paid_at_or_default": ("time", pl.when(CONVERTED).then(pl.col("time") + 60).otherwise(START - 5)),
    "skipped": ("categorical", ~CLICKED & (CHANCE < 0.4)),
}
REAL_EFFECTS = {
    "hidden_slot": ("categorical", pl.when(CLICKED).then(0.01).otherwise(0.2) > CHANCE),
    "strong": ("numeric", NUMBER + 0.4 * CLICKED * CHANCE * (CHANCE > 0.7)),
    "windfall": ("numeric", pl.when(CLICKED & (CHANCE < 0.04)).then(150).otherwise((NUMBER**9 * 200).cast(int) * 7)),
    "eager_users": (
        "categorical",
        pl.when(CLICKED & (CHANCE < 0.06)).then("e" + SOME_ID.str.tail(1)).otherwise(SOME_ID),
    ),
    "by_chance": ("categorical", pl.when(CLICKED & (CHANCE < 0.004)).then(pl.lit("x"))),
}


def test_every_kind_of_leak_is_named_and_no_real_effect_is(tmp_path):
    columns = LEAKS | REAL_EFFECTS
    rows = day(rows=ROWS).with_columns(**{name: column for name, (_, column) in columns.items()})
    project = project_of(
        tmp_path, {"a.parquet": rows}, {f"features.{n}.kind": kind for n, (kind, _) in columns.items()}
    )
    with pytest.raises(DataError, match=r"a\.parquet: likely leak: column.*validate.allow_leaks"):
        run_stages(project, "validate")
    (leaks,) = (check for check in report(project, "validation")["checks"] if check["name"] == "leaks")
    assert {failure.split("'")[1] for failure in leaks["failures"]} == set(LEAKS)
    change(project, {"validate.allow_leaks": list(LEAKS)})
    assert checks(project)["leaks"]["status"] == "passed"


def test_a_leak_is_found_where_clicks_are_rare(tmp_path):
    rows = day(rows=200_000, base=-9).select("price", "click", dwell=pl.col("click") * pl.col("price"))
    assert 20 < rows["click"].sum() < 60
    with pytest.raises(DataError, match="likely leak: column 'dwell'"):
        run_stages(project_of(tmp_path, {"a.parquet": rows}, {"features.dwell.kind": "numeric"}), "validate")


def test_a_leak_in_a_side_table_is_found(tmp_path):
    rows = day().with_row_index("request")
    rows.filter(CLICKED).head(300).select("request", basket="price").write_csv(tmp_path / "orders.csv")
    settings = {"data.side_tables": [{"path": str(tmp_path / "orders.csv"), "key": "request"}]}
    with pytest.raises(DataError, match="column 'basket' is filled in only on rows with a click"):
        run_stages(project_of(tmp_path, {"a.csv": rows}, settings), "validate")


def test_a_check_that_could_not_run_says_so(tmp_path):
    found = checks(project_of(tmp_path, {"a.csv": day(base=-6.5)}))
    assert found["leaks"]["status"] == found["new files against the champion"]["status"] == "could not run"
    assert "needs 20 rows of each label" in found["leaks"]["reason"]
    assert found["row count"]["status"] == "passed"
