import gzip

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.errors import DataError, UsageError
from ctrflow.onboarding.scaffold import check_target
from ctrflow.scoring.batch import Options, score_files
from tests.helpers import make_project, report, run_stages, write

OPEN_GATE = {"gate.min_auc": 0, "gate.significant": False, "gate.max_normalized_entropy": 9}


def test_each_column_gets_a_kind_and_a_reason(tmp_path):
    rng, n = np.random.default_rng(0), 5000
    columns = {
        "": (np.arange(n), "ignore"),
        "request": ([f"r{i * 7}" for i in range(n)], "ignore"),
        "userId": (rng.integers(900, size=n), "categorical"),
        "slot": (rng.integers(300, size=n), "categorical"),
        "shop": (rng.choice(rng.integers(1, 10**6, 200), n), "categorical"),
        "views": (rng.lognormal(3, 1.5, n).astype(int), "numeric"),
        "price": (rng.random(n), "numeric"),
        "tags": (rng.choice(["a|b", "c"], n), "multi"),
        "ts": (1_700_000_000 + np.sort(rng.integers(10**6, size=n)), "time"),
        "born": (rng.choice(["31/01/1990", "02/03/1991"], n), "time"),
        "seen": (rng.choice(["01/02/2024", "02/03/2024"], n), "ignore"),
    }
    frame = pl.DataFrame({name: values for name, (values, _) in columns.items()} | {"Clicked": rng.integers(2, size=n)})
    project = make_project(tmp_path, None, {"data.path": str(write(frame, tmp_path / "log.csv"))})
    settings = project.settings
    kinds = [feature.kind for feature in settings.features.values() if not feature.needs_time]
    assert kinds == [kind for _, kind in columns.values()]
    assert (settings.data.label, settings.data.time, settings.data.path) == ("Clicked", "ts", "log.csv")
    assert "# row numbers" in project.params.read_text()
    with pytest.raises(UsageError, match="overwrites nothing"):
        check_target(tmp_path)


def test_a_headerless_file_with_text_labels(tmp_path):
    (tmp_path / "a.data").write_text(
        "".join(f"{20 + i % 50}, job{i % 7}, {'>50K.' if i % 4 == 0 else '<=50K.'}\n" for i in range(400))
    )
    data = make_project(tmp_path, None, {"data.path": str(tmp_path / "a.data")}).settings.data
    assert (data.label, data.positive, len(data.columns)) == ("column_3", ">50K", 3)


def test_a_long_json_lines_file_is_given_no_columns_that_it_lacks(tmp_path):
    path = write(pl.DataFrame({"label": [0, 1] * 20_000, "site": "a"}), tmp_path / "log.jsonl")
    settings = make_project(tmp_path, None, {"data.path": str(path)}).settings
    assert (settings.data.label, list(settings.features)) == ("label", ["site"])


@pytest.mark.parametrize("name", ["user_id", "who"])
def test_ids_that_a_spreadsheet_rounded_are_refused_unless_ignored(tmp_path, name):
    rows = pl.DataFrame({name: [f"{1e17 + i % 20 * 1e15:.5E}" for i in range(200)], "site": "a", "click": [0, 1] * 100})
    settings = {"data.path": str(write(rows, tmp_path / "log.csv"))}
    with pytest.raises(DataError, match=f"log.csv, line 2: column '{name}'.* too large to be an exact id"):
        make_project(tmp_path, None, settings)
    assert make_project(tmp_path, None, settings | {f"features.{name}.kind": "ignore"}).settings.data.time is None


def test_bad_bytes_name_the_setting_that_mends_them(tmp_path):
    (path := tmp_path / "log.csv").write_bytes("site,click\na,0\ncafé,1\n".encode("cp1252"))
    with pytest.raises(DataError, match=r"line 3: .*data\.encoding"):
        make_project(tmp_path, None, {"data.path": str(path)})
    assert "site" in make_project(tmp_path, None, {"data.path": str(path), "data.encoding": "cp1252"}).settings.features


def test_a_few_stray_cells_do_not_spoil_a_proposal(tmp_path):
    times = [1_700_000_000 + i for i in range(999)] + [4_070_908_800]
    years = [str(1950 + i * 7 % 50) for i in range(999)] + ["unknown"]
    settings = make_project(tmp_path, pl.DataFrame({"time": times, "year": years, "click": [0, 1] * 500})).settings
    assert (settings.data.time, settings.features["year"].kind) == ("time", "categorical")


def test_a_misspelt_column_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'price'"):
        make_project(tmp_path, pl.DataFrame({"price": [1.5], "click": [1]}), {"features.prize.kind": "numeric"})


def test_the_criteo_preset_reads_files_with_and_without_the_label(tmp_path):
    rng = np.random.default_rng(0)
    lines = [[str(i % 2), *map(str, rng.integers(9, size=13)), *rng.choice(["ab", "cd", ""], 26)] for i in range(600)]
    (tmp_path / "train.tsv.gz").write_bytes(gzip.compress("\n".join(map("\t".join, lines)).encode()))
    (tmp_path / "test.tsv").write_text("\n".join("\t".join(line[1:]) for line in lines))
    run_stages(make_project(tmp_path, None, {"data.path": str(tmp_path / "train.tsv.gz")} | OPEN_GATE, "criteo"))
    for name in ("train.tsv.gz", "test.tsv"):
        assert score_files(ctrflow.load(tmp_path), [tmp_path / name], tmp_path / f"{name}.csv", Options()).rows == 600
    assert (tmp_path / "train.tsv.gz.csv").read_text() == (tmp_path / "test.tsv.csv").read_text()


def test_the_avazu_preset_splits_on_its_hours(tmp_path):
    from ctrflow.config.presets import avazu

    names, row = list(avazu(tmp_path)["features"])[2:], np.arange(960)
    columns = {"id": [str(2**64 - 1 - int(i)) for i in row], "click": row % 2, "hour": 14102100 + row // 40}
    path = write(pl.DataFrame(columns | dict.fromkeys(names, row % 3)), tmp_path / "train.csv")
    project = run_stages(make_project(tmp_path, None, {"data.path": str(path)}, "avazu"), "encode")
    assert report(project, "encode")["rows"] == {"train": 800, "valid": 80, "test": 80}


def test_the_movielens_preset_joins_its_tables_when_scoring_too(tmp_path):
    (folder := tmp_path / "ml").mkdir()
    rng = np.random.default_rng(0)
    pairs = rng.integers(1, 21, (3000, 2))
    ratings = np.where(rng.random(3000) < np.where(pairs[:, 1] % 2, 0.8, 0.2), 4, 3)
    (folder / "u.data").write_text(
        "".join(f"{u}\t{i}\t{r}\t881250949\n" for (u, i), r in zip(pairs, ratings, strict=True))
    )
    (folder / "u.user").write_text("".join(f"{u}|{20 + u}|M|writer|0{u}\n" for u in range(1, 21)))
    items = "".join(f'{i}|"Misérables, Les (1995)|01-Jan-1995||http://x|{i % 2}|0\n' for i in range(1, 23))
    (folder / "u.item").write_bytes(items.encode("latin-1"))
    (folder / "u.genre").write_text("Action|0\nChildren's|1\n\n")
    project = run_stages(make_project(tmp_path, None, {"data.path": str(folder)}, "movielens"))
    scorer = ctrflow.load(project.candidate)
    action, other, unlisted = scorer.score([{"user_id": 1, "item_id": item} for item in (21, 22, 99)])
    assert scorer.columns == ["user_id", "item_id"]
    assert action > other and 0 < unlisted < 1
