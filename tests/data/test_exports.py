"""Every export of one log gives the same proposal, the same rows and the same scores."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ctrflow
from ctrflow.data.sources import list_files
from ctrflow.errors import DataError
from ctrflow.scoring.batch import Options, score_files
from tests.data.exports import forms, log, save, text
from tests.helpers import make_project, report, run_stages

ROWS = log()
FORMS = forms(ROWS)
OPEN_GATE = {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}


def project_on(folder, content, name="log.csv"):
    return make_project(folder, None, {"data.path": str(save(content, folder / name))} | OPEN_GATE)


def proposal(project):
    settings = project.settings
    features = {name: feature.model_dump() for name, feature in settings.features.items()}
    return repr([settings.data.label, settings.data.time, features]).lower()


def scores(scorer, path):
    score_files(scorer, list_files(path), path.parent / "scores.parquet", Options())
    return pl.read_parquet(path.parent / "scores.parquet")["probability"].to_list()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    project = run_stages(project_on(tmp_path_factory.mktemp("clean"), FORMS["clean.csv"]))
    scorer = ctrflow.load(project.root)
    return project, scorer, scores(scorer, project.root / "log.csv")


@pytest.mark.parametrize("name", FORMS)
def test_an_export_gives_the_clean_files_proposal_and_scores(clean, tmp_path, name):
    reference, scorer, expected = clean
    assert proposal(project_on(tmp_path, FORMS[name], name)) == proposal(reference)
    assert scores(scorer, tmp_path / name) == expected


def test_a_delta_table_gives_its_live_rows_and_not_those_that_were_replaced(clean, tmp_path):
    reference, scorer, expected = clean
    rows = pl.DataFrame(ROWS)
    rows.with_columns(pl.col("click") * 0).write_delta(tmp_path / "delta")
    rows.write_delta(tmp_path / "delta", mode="overwrite")
    assert proposal(make_project(tmp_path, None, {"data.path": str(tmp_path / "delta")})) == proposal(reference)
    assert scores(scorer, tmp_path / "delta") == expected


@pytest.mark.parametrize("content", [FORMS["spark"], text(ROWS, null="NA"), text(ROWS, null="None")], ids=range(3))
def test_training_gets_the_clean_files_rows(clean, tmp_path, content):
    project = run_stages(project_on(tmp_path, content, "log"), "encode")
    ours, theirs = report(project, "validation"), report(clean[0], "validation")
    assert (ours["rows"], ours["clicks"]) == (len(ROWS), theirs["clicks"])
    assert ours["columns"]["site"] == theirs["columns"]["site"]


@pytest.mark.parametrize("count", [1, 3, 100])
def test_a_word_for_missing_means_the_same_to_the_api(clean, count):
    _, scorer, expected = clean
    rows = [row | {"site": row["site"] or "\\N"} for row in ROWS]
    chosen = [number for number, row in enumerate(ROWS) if row["site"] is None][:count]
    given = scorer.score([rows[number] for number in chosen], allow_drift=True)
    assert given.tolist() == pytest.approx([expected[number] for number in chosen])


@pytest.mark.parametrize(("no_price", "country"), [("NA", "US"), ("", "France")])
def test_na_stays_a_country(tmp_path, no_price, country):
    content = "country,price,click\n" + f"NA,1.5,1\n{country},NA,0\n{country},{no_price},0\n" * 50
    assert "NA" not in project_on(tmp_path, content).settings.data.missing


def test_movielens_ratings_have_no_header(tmp_path):
    content = "".join(f"{user}::{user * 7 % 30}::97830{user:04}::{user % 2}\n" for user in range(300))
    data = project_on(tmp_path, content, "ratings.dat").settings.data
    assert (data.separator, len(data.columns), data.label) == ("::", 4, "column_4")


def test_libsvm_with_equal_rows_has_a_field_for_each_place(tmp_path):
    content = "".join(f"{row % 2} {row % 50}:1 {50 + row % 7}:1 {90 + row % 64}:0.5\n" for row in range(200))
    settings = project_on(tmp_path, content, "log.libsvm").settings
    assert (settings.data.libsvm_fields, list(settings.features)) == (3, ["field_0", "field_1", "field_2"])


def test_nested_rows_score_alike_from_a_file_and_in_memory(tmp_path):
    rows = [{"ad": {"id": row["ad"], "price": row["price"]}, "click": row["click"]} for row in ROWS]
    project = run_stages(project_on(tmp_path, json.dumps(rows), "log.json"))
    scorer = ctrflow.load(project.root)
    expected = scores(scorer, tmp_path / "log.json")
    assert scorer.columns == ["ad.id", "ad.price"]
    for table in (rows, pl.DataFrame(rows), pa.Table.from_pylist(rows), pd.DataFrame(rows), rows[:2]):
        assert scorer.score(table).tolist() == pytest.approx(expected[: len(table)])
    assert scorer.score(rows[0]) == scorer.score([{}], context=rows[0]) == pytest.approx(expected[0])


def test_lists_of_another_spelling_score_alike_or_are_refused_with_the_cause(tmp_path):
    def spelt(separator, start="", end=""):
        lists = (separator.join(str(row["ad"] + item) for item in range(1 + row["ad"] % 4)) for row in ROWS)
        lines = (f"{start}{cell}{end}\t{row['click']}\n" for cell, row in zip(lists, ROWS, strict=True))
        return "history\tclick\n" + "".join(lines)

    scorer = ctrflow.load(run_stages(project_on(tmp_path, spelt("|"))).root)
    assert scores(scorer, save(spelt(",", "{", "}"), tmp_path / "pg")) == scores(scorer, tmp_path / "log.csv")
    with pytest.raises(DataError, match=r"column 'history' has lists such as .* separator than '\^'"):
        scores(scorer, save(spelt("^"), tmp_path / "carets"))
