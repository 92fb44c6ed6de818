"""A refresh: newer tables, the same weights, and a registry that still works."""

import sys

import numpy as np
import polars as pl
import pytest

import ctrflow
from ctrflow.daily.refresh import refresh, refresh_if_held
from ctrflow.errors import DataError, RejectedError
from ctrflow.registry.store import Registry
from tests.daily.conftest import add_day, day, write_ads
from tests.features.test_rates import DAY, START
from tests.helpers import change, report, run_stages, shell

COMMAND = """
import sys
from ctrflow.cli.main import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def champion(project):
    registry = Registry(project.registry)
    return registry.bundle(registry.champion)


def tables(bundle):
    return {name: sha256 for name, sha256 in bundle.files.items() if name.startswith(("past", "side"))}


def test_a_refresh_gives_the_tables_that_training_would_and_only_once(project):
    first = champion(project)
    outputs = [project.inputs, project.validated, project.pin, project.report("validation")]
    before = [path.read_bytes() for path in outputs]
    assert "up to date" in refresh(project)
    add_day(project, 8)
    write_ads(project, shift=1)
    assert "Version 2 is the champion" in shell(project.root, sys.executable, "-c", COMMAND, "refresh")
    assert "up to date" in refresh(project) and [path.read_bytes() for path in outputs] == before
    second = champion(project)
    assert second.files["model.onnx"] == first.files["model.onnx"] and second.judged_model().exists()
    assert ctrflow.load(project.root).encoder.past_until == START + 9 * DAY

    change(project, {"encode.warm_start": True})
    third = champion(run_stages(project))
    assert third.manifest.lineage.parent == second.id and tables(third) == tables(second) != tables(first)
    assert report(project, "promotion")["events"][0]["comparison"]["champion_metrics"]["rows"] == 3000


def test_a_broken_feed_never_reaches_the_tables_but_a_part_of_a_day_does(project):
    add_day(project, 8, lambda rows: rows.with_columns(user=None))
    with pytest.raises(DataError, match="user"):
        refresh(project)
    add_day(project, 8, lambda rows: rows[::30])
    with pytest.raises(DataError, match="100 rows"):
        refresh(project)
    add_day(project, 8, lambda rows: rows.head(150))
    ads = write_ads(project)
    pl.read_csv(ads).with_columns(pl.col("ad").str.to_uppercase()).write_csv(ads)
    with pytest.raises(DataError, match=r"ads\.csv.*genre"):
        refresh(project)
    assert len(Registry(project.registry).versions) == 1
    write_ads(project)
    assert "Version 2 is the champion" in refresh(project)


def test_a_rolled_back_refresh_is_not_redone_and_does_not_taint_the_weights(project, caplog):
    before = ctrflow.load(project.root).score(day(9))
    add_day(project, 8)
    write_ads(project, shift=1)
    refresh(project)
    Registry(project.registry).rollback("")
    assert np.array_equal(ctrflow.load(project.root).score(day(9)), before)
    assert "rolled back" in refresh(project) and Registry(project.registry).champion == 1
    add_day(project, 9)
    refresh(project)
    assert "ads.csv is as it was in version 2" in caplog.text and "The last refresh was rolled back" in caplog.text
    assert champion(project).files["side-0.parquet"] == Registry(project.registry).bundle(1).files["side-0.parquet"]
    change(project, {"encode.warm_start": True})
    assert report(run_stages(project), "promotion")["events"][-1]["outcome"] == "promoted"


def test_refreshes_leave_the_previous_model_in_reach_and_the_champion_as_stale_as_it_was(project):
    change(project, {"train.seed": 1, "promote.keep": 2})
    run_stages(project, first="train")
    change(project, {"promote.wait_for_approval": True, "promote.max_held_days": 2, "features.age.kind": "ignore"})
    add_day(project, 8)
    assert "Version 4 is the champion" in refresh_if_held(run_stages(project))
    add_day(project, 9)
    with pytest.raises(RejectedError, match="2 days"):
        run_stages(project)
    for shift in (1, 2, 3):
        write_ads(project, shift)
        refresh(type(project)(project.root))
    registry = Registry(project.registry)
    assert [version.version for version in registry.versions if version.stored] == [1, 3, 5, 7, 8]
    assert registry.rollback("", past_refreshes=True) == 1 and not registry.version(8).last.tables_only
