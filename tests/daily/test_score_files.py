"""Score files say which model wrote them, and scoring says when that model's tables are stale."""

import json

import polars as pl
import pyarrow.parquet

import ctrflow
from ctrflow.data.sources import list_files
from ctrflow.scoring import staleness
from ctrflow.scoring.batch import Options, score_files
from tests.daily.conftest import day
from tests.features.test_rates import DAY, START
from tests.helpers import write


def test_a_file_of_scores_names_its_model_and_has_no_other_column(template, tmp_path):
    scorer = ctrflow.load(template.root)
    rows = write(day(8), tmp_path / "rows.csv")
    for name in ("a.csv", "b.parquet"):
        score_files(scorer, [rows], tmp_path / "out" / name, Options())
    expected = {"model_version": 1, "model_id": scorer.bundle.id, "tables_until": "2024-10-11 23:59:59"}
    assert json.loads((tmp_path / "out/.a.csv.model.json").read_text()) == expected
    metadata = pyarrow.parquet.read_metadata(tmp_path / "out/b.parquet").metadata
    assert all(metadata[f"ctrflow.{key}".encode()].decode() == str(value) for key, value in expected.items())
    assert pl.read_csv(tmp_path / "out/a.csv").columns == ["probability"]
    assert [path.name for path in list_files(str(tmp_path / "out"))] == ["a.csv", "b.parquet"]


def test_tables_are_stale_once_a_whole_period_was_missed(template, tmp_path, monkeypatch, caplog):
    scorer = ctrflow.load(template.root)

    def notes(number):
        summary = score_files(scorer, [write(day(number), tmp_path / "rows.csv")], tmp_path / "out.csv", Options())
        return "".join(note for note in summary.notes if "stale" in note)

    assert not notes(8) and not notes(9)
    assert "end at 2024-10-11 23:59:59 UTC, 4 days before these rows" in notes(12)
    scorer.score(day(8))
    scorer.score(day(8))
    assert caplog.text.count("days before now") == 1
    for days, is_stale in ((9, False), (11, True)):
        monkeypatch.setattr(staleness.time, "time", lambda days=days: START + days * DAY)
        assert bool(staleness.stale_tables(scorer.encoder, scorer.bundle.manifest)) == is_stale
