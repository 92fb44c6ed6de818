"""The champion is measured on each new day before anything learns from it, and a decayed one fails the flow."""

import polars as pl
import pytest

import ctrflow
from ctrflow.config.project import Project
from ctrflow.daily.decay import refuse_decay
from ctrflow.daily.evaluate import evaluate
from ctrflow.daily.refresh import refresh
from ctrflow.errors import RejectedError
from ctrflow.pipeline.runner import run_stage
from ctrflow.registry.store import Registry
from tests.daily.conftest import add_day, day
from tests.helpers import run_stages, write


def days_of(project, number):
    return {day.name: day.metrics for day in Registry(project.registry).version(number).days}


def page(project):
    return (project.reports / "index.html").read_text()


def with_tabs_swapped(rows):
    """The world has changed: the same columns and click rate, and another rule."""
    return rows.with_columns(pl.col("tab").replace({"tab0": "tab1", "tab1": "tab0"}))


def test_new_days_are_measured_as_they_were_served_and_the_report_shows_them(project, tmp_path):
    first = ctrflow.load(project.root)
    both_days = write(pl.concat([day(8), day(9)]), project.root / "data/log/08-09.parquet")
    expected = [evaluate(first, [write(day(number), tmp_path / "day.csv")]).figures for number in (8, 9)]
    refresh(project)
    assert list(days_of(project, 1)) == ["2024-10-12", "2024-10-13"]
    assert list(days_of(project, 1).values()) == [pytest.approx(figures) for figures in expected]
    refuse_decay(project, 1)

    # The refreshed tables know those days, so only the next one is new.
    write(pl.concat([day(8), day(9), day(10)]), both_days)
    run_stages(project, last="export")
    run_stage(Project(project.root), "promote")
    assert list(days_of(project, 2)) == ["2024-10-14"]
    for text in ("Day by day", "<td>2024-10-12</td><td>1</td>", f"{expected[1]['auc']:.4f}", "<strong>refit</strong>"):
        assert text in page(project)
    assert "<td>Test</td><td>2024-10-14 00:00:00</td><td>2024-10-14 23:59:59</td>" in page(project)


def test_decay_fails_until_the_day_is_mended_or_removed_or_a_person_accepts_it(project):
    def measured(alter):
        path = add_day(project, 8, alter)
        run_stages(project, last="validate")
        return path

    run_stage(project, "promote")
    path = measured(with_tabs_swapped)
    with pytest.raises(RejectedError, match=r"Version 1 has decayed: on 2024-10-12 its AUC.*\n.*ctrflow promote 1"):
        refuse_decay(project, 1)
    assert "<h1>The champion has decayed" in page(project)
    path.unlink()
    refuse_decay(run_stages(project, last="validate"), 1)
    assert not days_of(project, 1)

    measured(lambda rows: rows.with_columns(click=pl.col("click") * (pl.int_range(pl.len()) % 2)))
    with pytest.raises(RejectedError, match="times the observed clicks"):
        refuse_decay(project, 1)
    measured(lambda rows: rows)
    refuse_decay(project, 1)

    measured(with_tabs_swapped)
    Registry(project.registry).promote(1, "known")
    refuse_decay(project, 1)
