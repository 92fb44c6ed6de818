import shutil

import numpy as np
import polars as pl
import pytest

from ctrflow.config.project import Project
from tests.features import test_rates
from tests.helpers import make_project, run_stages, write

WIDE_MARGINS = {f"promote.{name}_margin": 0.9 for name in ("auc", "logloss", "calibration")}


def day(number):
    """Half of the labels follow the tab, so that a small model surely passes the gate."""
    rows = test_rates.day(number)
    by_tab = pl.Series(np.random.default_rng([number, 2]).random(len(rows)) < 0.5)
    return rows.with_columns(click=pl.when(by_tab).then(pl.col("tab") == "tab0").otherwise("click").cast(int))


def add_day(project, number, alter=lambda rows: rows):
    return write(alter(day(number)), project.root / f"data/log/{number:02}.parquet")


def write_ads(project, shift=0):
    ads = pl.DataFrame({"ad": [f"a{i}" for i in range(80)], "genre": [f"g{(i + shift) % 7}" for i in range(80)]})
    return write(ads, project.root / "data/ads.csv")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """Days 0 to 7, with rates, a history and a side table."""
    project = Project(tmp_path_factory.mktemp("daily"))
    for number in range(8):
        add_day(project, number)
    write_ads(project)
    settings = {"data.path": str(project.root / "data/log"), "split.test_days": 1, "export.precision": "float32"}
    settings["data.side_tables"] = [{"path": str(project.root / "data/ads.csv"), "key": "ad"}]
    return run_stages(make_project(project.root, None, settings | WIDE_MARGINS))


@pytest.fixture
def project(template, tmp_path):
    return Project(shutil.copytree(template.root, tmp_path / "project"))
