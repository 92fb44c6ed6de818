import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.errors import DataError, UsageError
from ctrflow.scoring.batch import Options, score_files
from ctrflow.scoring.scorer import Scorer
from tests.helpers import clicks, report, shell, write


def scored(scorer, tmp_path, *files, out="out.parquet", **options):
    score_files(scorer, files, tmp_path / out, Options(**options))
    return (
        pl.read_parquet(tmp_path / out) if out.endswith("parquet") else pl.read_csv(tmp_path / out, infer_schema=False)
    )


@pytest.mark.parametrize("count", [0, 1, 7, 100_001])
def test_one_score_a_row_in_order_whatever_its_neighbours(scorer, tmp_path, count):
    rows = clicks(count, seed=5).with_row_index("n")
    files = [write(part, tmp_path / f"{i}.csv") for i, part in enumerate([rows[:3], rows[3:]])]
    result = scored(scorer, tmp_path, *files, keep=["n"])
    assert result.columns == ["n", "probability"] and result["n"].cast(pl.UInt32).equals(rows["n"])
    np.testing.assert_allclose(result["probability"], scorer.score(rows.reverse())[::-1], atol=1e-6)


def test_every_format_and_table_gets_identical_scores(scorer, tmp_path):
    rows = clicks(500, seed=5)
    expected = scorer.score(rows)
    for suffix in ("csv", "parquet", "jsonl"):
        np.testing.assert_array_equal(
            scored(scorer, tmp_path, write(rows, tmp_path / f"a.{suffix}"))["probability"], expected
        )
    typed = rows.with_columns(
        pl.col("time").str.to_datetime(time_zone="Asia/Tokyo"), pl.col("site").cast(pl.Categorical)
    )
    for table in (
        typed,
        typed.to_pandas(),
        typed.to_arrow(),
        typed.to_dicts(),
        rows[rows.columns[::-1]].with_columns(extra=1),
    ):
        np.testing.assert_allclose(scorer.score(table), expected, atol=1e-6)
    for table in (rows, rows.to_pandas(), rows.to_arrow(), typed, typed.to_pandas()):
        np.testing.assert_allclose(scorer.score(table[:3]), expected[:3], atol=1e-6)
    with pytest.raises(DataError, match="too large to be an exact id"):
        scorer.score(rows[:1].with_columns(ad=pl.lit(2**24, pl.Float32)))
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(lambda row: scorer.score([row]), rows.to_dicts())))
    np.testing.assert_allclose(alone, expected, atol=1e-6)


def test_real_numbers_keep_their_value_for_a_model_of_decimal_commas(scorer, tmp_path):
    rows, commas = (
        clicks(4, seed=5).with_columns(price=pl.Series([1.234, 0.5, 12.125, 3])),
        Scorer(scorer.bundle, decimal_comma=True),
    )
    mixed = rows.to_pandas().astype({"price": object})
    mixed.loc[1, "price"] = "0,5"
    for table in (rows, rows.to_dicts(), rows.to_dicts() * 30, mixed):
        np.testing.assert_allclose(commas.score(table)[:4], scorer.score(rows), atol=1e-6)
    from_json = scored(commas, tmp_path, write(rows, tmp_path / "a.jsonl"))["probability"]
    np.testing.assert_allclose(from_json, scorer.score(rows), atol=1e-6)


def test_kept_ids_are_unchanged_and_formulas_stay_text(scorer, tmp_path):
    ids = ["18446744073709551615", "00123", "123.0", "-5", "+a/b==", "=1+1", "@SUM(A1)"]
    path = write(clicks(7).with_columns(id=pl.Series(ids)), tmp_path / "a.csv")
    assert scored(scorer, tmp_path, path, keep=["id"])["id"].to_list() == ids
    assert scored(scorer, tmp_path, path, keep=["id"], out="out.csv")["id"].to_list() == [
        *ids[:5],
        "'=1+1",
        "'@SUM(A1)",
    ]


def test_a_bad_row_writes_nothing_or_an_empty_score_in_its_place(scorer, tmp_path):
    lines = clicks(5).write_csv().splitlines()
    (path := tmp_path / "a.csv").write_text("\n".join([*lines[:3], "short,row", *lines[3:]]))
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(DataError, match=r"a.csv, line 4"):
        scored(scorer, tmp_path, path, out="out.csv")
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2
    assert scored(scorer, tmp_path, path, allow_bad_rows=True)["probability"].is_null().to_list() == [0, 0, 1, 0, 0, 0]
    with pytest.raises(UsageError, match="also an input"):
        scored(scorer, tmp_path, path, out="a.csv")
    with pytest.raises(DataError, match="row 0: column 'price'"):
        scorer.score([clicks(1).row(0, named=True) | {"price": "dear"}])


def test_a_keyword_in_another_letter_case_is_named(scorer, tmp_path):
    path = write(clicks(5).with_columns(device=pl.lit("Phone")), tmp_path / "a.csv")
    (note,) = score_files(scorer, [path], tmp_path / "b.csv", Options()).notes
    assert "'Phone' is scored as unknown, though 'phone' is known" in note


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "vectors.bin").unlink(), "vectors.bin is missing"),
        (lambda folder: (folder / "model.onnx").write_bytes(b"x"), "model.onnx was altered"),
        (lambda folder: (folder / "manifest.json").write_text(json.dumps({"format_version": 99})), "newer than"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json is damaged"),
    ],
)
def test_a_damaged_bundle_is_refused(trained, tmp_path, damage, message):
    damage(shutil.copytree(trained.candidate, tmp_path / "bundle"))
    with pytest.raises(UsageError, match=message):
        ctrflow.load(tmp_path / "bundle")


def test_the_command_pipes_without_the_pipelines_libraries(trained, scorer, tmp_path):
    absent = ["torch", "numba", "onnx", "prefect", "dvc", "great_expectations", "pandas", "pydantic", "ruamel", "scipy"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); from ctrflow.cli.main import main; main()"
    bundle, rows = shutil.copytree(trained.candidate, tmp_path / "copy"), clicks(20)
    command = sys.executable, "-c", program, "score", "-", "-o", "-", "--model", bundle
    output = shell(tmp_path, *command, input=rows.write_csv(), stderr=subprocess.DEVNULL)
    np.testing.assert_allclose(pl.read_csv(io.StringIO(output))["probability"], scorer.score(rows), atol=1e-7)
    assert "no column 'site'" in shell(tmp_path, *command, input=rows.drop("site").write_csv(), code=3)
    assert "extra `pipeline`" in shell(tmp_path, *command[:3], "init", "p", code=2)


def test_the_manifest_gives_the_figures_of_the_file_that_ships(trained, scorer):
    shipped = report(trained, "export")
    assert shipped["parity"] <= 1e-4 and scorer.manifest["metrics"] == shipped["metrics"]
    limits = {"auc": 0.0002, "logloss": 0.0005, "predicted_over_observed": 0.005, "worst_logit": 0.25}
    assert (shipped["precision"] == "int8") == all(
        shipped["int8_moves"][name] <= limit for name, limit in limits.items()
    )
