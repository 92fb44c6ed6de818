"""Labels from a second log."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrflow
from ctrflow.cli.pipeline import init
from ctrflow.clicks import counts
from ctrflow.clicks.coverage import CLOCK_SKEW, Coverage
from ctrflow.clicks.index import FileIndex, Indexer
from ctrflow.clicks.join import Labeller
from ctrflow.config.project import Project
from ctrflow.data.parsed import Input, read_part
from ctrflow.data.schema import FileFormat
from ctrflow.data.times import DAY, HOUR
from ctrflow.errors import DataError, UsageError
from ctrflow.features.dataset import held_out_rows
from ctrflow.pipeline.labelling import labelled_rows
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.pipeline.summaries import Validated
from ctrflow.serving.score_log import ScoreLog, label_impressions
from tests.helpers import change, make_project, report, run_stages, write

START = 1_704_067_200
WINDOW = 2 * HOUR
CLICKS = {"path": "data/clicks", "key": "id", "time": "at", "within_hours": 2}


def day_of_impressions(day, rows=1500):
    """`delay` is null where nobody clicked."""
    rng = np.random.default_rng(day)
    ad = rng.integers(8, size=rows)
    clicked = rng.random(rows) < np.where(ad % 2, 0.5, 0.1)
    return pl.DataFrame(
        {
            "id": [f"i{day}-{row}" for row in range(rows)],
            "time": START + day * DAY + np.sort(rng.integers(DAY, size=rows)),
            "ad": [f"a{number}" for number in ad],
            "delay": pl.Series(rng.integers(3 * HOUR, size=rows)).set(pl.Series(~clicked), None),
        }
    )


TRUTH = pl.concat(map(day_of_impressions, range(4))).with_columns(
    click=(pl.col("delay") <= WINDOW).fill_null(False).cast(pl.Int8)
)
ALL_CLICKS = TRUTH.drop_nulls("delay").select("id", at=pl.col("time") + pl.col("delay"))


def on_day(rows, time, day):
    return rows.filter((pl.col(time) - START) // DAY == day)


def add_day(root, day):
    write(on_day(TRUTH, "time", day)["id", "time", "ad"], root / f"data/log/{day}.parquet")
    write(on_day(ALL_CLICKS, "at", day), root / f"data/clicks/{day}{['.csv', '.jsonl', '.parquet'][day % 3]}")


def project_of(root, days=3, **more):
    for day in range(days):
        add_day(root, day)
    return make_project(root, settings={"data.path": "data/log", "data.clicks": dict(CLICKS)} | more)


def parsed(project):
    inputs = RunInputs(run_stages(project, "prepare"))
    return inputs, pl.concat(read_part(part) for file in inputs.in_use for part in file.parts())


def settled(days):
    reach = ALL_CLICKS.filter(pl.col("at") < START + days * DAY)["at"].max()
    return TRUTH.filter(pl.col("time") + WINDOW <= reach)


def test_a_model_is_trained_from_two_logs_and_every_click_is_accounted_for(tmp_path):
    project = project_of(tmp_path, **{"features.ad_rate": {"kind": "rate", "by": ["ad"]}})
    clicked = TRUTH.filter(pl.col("click") == 1).head(7)
    unclicked = TRUTH.filter(pl.col("delay").is_null()).head(3)
    odd = [
        clicked.select("id", at=pl.col("time") + 5),
        unclicked.select("id", at=pl.col("time") - 600),
        # The last is a stray time, which must not close any window.
        pl.DataFrame({"id": ["nobody", "nobody"], "at": [START + DAY, START + 900 * DAY]}),
    ]
    write(pl.concat(odd), tmp_path / "data/clicks/odd.csv")
    (tmp_path / "data/clicks/quiet.csv").write_text("id,at\n")
    (tmp_path / "data/clicks/silent.csv").touch()
    project = run_stages(project)

    logged = TRUTH.filter(pl.col("time") + pl.col("delay") < START + 3 * DAY)
    expected = settled(3)
    validation = report(project, "validation")
    assert (validation["rows"], validation["clicks"]) == (len(expected), expected["click"].sum())
    assert validation["click_log"] == {
        "impressions": 4500,
        "waiting": 4500 - len(expected),
        "uncovered": 0,
        "repeated_keys": 0,
        "clicks": len(logged) + 12,
        "matched": logged["click"].sum(),
        "repeats": 7,
        "late": len(logged) - logged["click"].sum(),
        "early": 3,
        "orphans": 2,
        "bad_rows": 0,
    }
    assert len(Validated.load(project.validated).click_files) == 6
    scorer = ctrflow.load(project.root)
    assert scorer.columns == ["time", "ad"]
    assert report(project, "metrics")["auc"] > 0.65

    # The third day's rates count the impressions whose window had closed by its start.
    (definition,) = scorer.encoder.definitions
    row = next(held_out_rows(project.encoded, "test")).row(0, named=True)
    known = TRUTH.filter(pl.col("ad") == row["ad"], pl.col("time") < START + 2 * DAY - WINDOW)
    assert row[definition.column][0] == pytest.approx(len(known), rel=0.005)

    given_rows = pl.concat(labelled_rows(project, tmp_path / "data/log/2.parquet", scorer.reader))
    assert given_rows["id", "click"].equals(on_day(expected, "time", 2)["id", "click"])


def test_new_clicks_relabel_only_the_files_that_they_can_touch(tmp_path):
    project = project_of(tmp_path)
    before, _ = parsed(project)
    add_day(tmp_path, 3)
    after, rows = parsed(project)
    assert [old.folder == new.folder for old, new in zip(before.files, after.files[:3], strict=True)] == [1, 1, 0]
    assert rows["id", "click"].equals(settled(4)["id", "click"])

    forgotten = TRUTH.filter(pl.col("click") == 0, pl.col("time") > START + DAY + 12 * HOUR).head(1)
    write(forgotten.select("id", at="time"), tmp_path / "data/clicks/forgotten.csv")
    mended, mended_rows = parsed(project)
    assert [old.folder == new.folder for old, new in zip(after.files, mended.files, strict=True)] == [1, 0, 1, 1]
    assert mended_rows["click"].sum() == rows["click"].sum() + 1


@pytest.mark.parametrize("lost", ["0.csv", "1.jsonl"])
def test_impressions_whose_clicks_were_lost_are_not_taken_for_non_clicks(tmp_path, lost):
    project = project_of(tmp_path)
    write(day_of_impressions(5)["id", "time", "ad"], tmp_path / "data/log/ahead.parquet")
    (tmp_path / "data/clicks" / lost).unlink()
    inputs, rows = parsed(project)
    assert rows["click"].equals(rows.join(TRUTH, on="id", maintain_order="left")["click_right"])
    assert 1500 <= inputs.joined.counts.uncovered == len(settled(3)) - len(rows) < 1700
    assert "has no clicks for a stretch" in inputs.joined.notes()[0]


@pytest.mark.parametrize(
    ("respelt", "message"),
    [
        ({"id": pl.col("id").str.to_uppercase()}, "no click has the 'id' of any impression.*'I0-.*'i0-0'"),
        ({"at": pl.col("at") - 5 * HOUR}, "clicks come before their impression"),
        ({"at": pl.lit("soon")}, r"(?s)all.csv, line 2: column 'at'.*under data.clicks"),
    ],
)
def test_logs_that_do_not_fit_each_other_are_refused(tmp_path, respelt, message):
    project = project_of(tmp_path, days=1)
    (tmp_path / "data/clicks/0.csv").unlink()
    write(ALL_CLICKS.with_columns(**respelt), tmp_path / "data/clicks/all.csv")
    with pytest.raises(DataError, match=message):
        run_stages(project, "validate")


def test_settings_that_can_give_no_labels_are_refused(tmp_path):
    project = project_of(tmp_path, days=1)
    change(project, {"data.clicks.within_hours": 48})
    with pytest.raises(DataError, match="No impression's window has closed"):
        run_stages(project, "validate")
    write(on_day(TRUTH, "time", 0)["id", "time", "ad"], tmp_path / "data/log/again.csv")
    with pytest.raises(DataError, match="'id' repeats in 1,500 of 3,000"):
        run_stages(project, "validate")
    change(project, {"features.id.kind": "categorical"})
    with pytest.raises(UsageError, match="its kind must be ignore"):
        run_stages(project, "prepare")


def test_init_finds_the_key_and_times_of_a_served_log_and_its_clicks(tmp_path):
    (tmp_path / "data").mkdir()
    log = ScoreLog(tmp_path / "data", seconds=600)
    shown = on_day(TRUTH, "time", 0)
    records = shown.select("ad", scored_at=pl.from_epoch("time").dt.strftime("%FT%T.000+00:00")).to_dicts()
    ids = label_impressions(records, np.linspace(0, 1, len(shown)).tolist(), 1, ("ad",))
    log.write(records)
    log.finish()
    clicks = shown.with_columns(pl.Series("Impression ID", ids)).drop_nulls("delay")
    clicks = clicks.select("Impression ID", "ad", shown_at="time", clicked_at=pl.col("time") + pl.col("delay"))
    write(clicks, tmp_path / "data/clicks/all.csv")

    done = CliRunner().invoke(init, [str(tmp_path), "--data", "data", "--clicks", "data/clicks"])
    assert done.exit_code == 0, done.exception
    project = Project(tmp_path)
    data = project.settings.data
    assert (data.time, data.clicks.key, data.clicks.time) == ("scored_at", "impression_id", "clicked_at")
    assert [name for name, used in project.settings.features.items() if used.kind != "ignore"] == ["ad", "scored_at"]
    _, rows = parsed(project)
    assert rows["click"].to_list() == shown["delay"].is_not_null().head(len(rows)).to_list()


EVENTS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 12).map(lambda step: 30 * step)), min_size=1, max_size=12)


@settings(max_examples=25)
@given(impressions=EVENTS, clicks=EVENTS, more_clicks=EVENTS)
def test_the_join_agrees_with_a_plain_loop(tmp_path_factory, impressions, clicks, more_clicks):
    def frame(events):
        return pl.DataFrame([(f"k{key}", START + second) for key, second in events], ["id", "at"], orient="row")

    def index(events):
        folder = tmp_path_factory.mktemp("index")
        Indexer("id", "at", None, FileFormat(), 0, "").write(write(frame(events), folder / "a.parquet"), "a", folder)
        return FileIndex(Input("a", ""), folder)

    files = [index(clicks), index(more_clicks)]
    clicks = clicks + more_clicks
    coverage = Coverage(START + DAY, ())
    labeller = Labeller("id", "at", "click", 90, coverage, [part for file in files for part in file.parts])
    expected = [any(k == key and -CLOCK_SKEW <= at - shown <= 90 for k, at in clicks) for key, shown in impressions]
    assert labeller.labelled(frame(impressions))["click"].to_list() == expected

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts, "JOIN_ROWS", 12)
        found = counts.count_join([index(impressions)], files, 90, coverage)
    assert found.orphans == sum(key not in dict(impressions) for key, _ in clicks)
    assert found.repeated_keys == len(impressions) - len(dict(impressions))
    assert found.matched + found.repeats + found.late + found.early + found.orphans == len(clicks)
