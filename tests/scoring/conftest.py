import shutil

import numpy as np
import polars as pl
import pytest

import ctrflow
from tests.helpers import make_project, run_stages, write


@pytest.fixture(scope="session")
def joined(tmp_path_factory):
    """A project whose model has a list, a time and a side table. Tests must not change it."""
    root, rng, count = tmp_path_factory.mktemp("joined"), np.random.default_rng(0), 3000
    ads = pl.DataFrame({"ad": [f"a{i}" for i in range(20)], "brand": ["x", "y"] * 10, "size": np.arange(20) / 2})
    ad = rng.integers(20, size=count)
    tags = ["1", "b c", 'q"r', "é", "t\tu"]
    log = pl.DataFrame(
        {
            "ad": ads["ad"].gather(ad),
            "user": rng.choice(["7", "007", "true", "café", "u"], count),
            "price": rng.normal(size=count),
            "tags": [rng.choice(tags, rng.integers(3)).tolist() for _ in range(count)],
            "time": 1_700_000_000 + np.arange(count) * 300,
            "click": rng.random(count) < np.where(ad % 2, 0.7, 0.2),
        }
    )
    settings = {"data.side_tables": [{"path": str(write(ads, root / "ads.csv")), "key": "ad"}]}
    return run_stages(make_project(root, log, settings))


@pytest.fixture
def bundle(trained, tmp_path):
    return shutil.copytree(trained.candidate, tmp_path / "bundle")


@pytest.fixture(scope="session")
def joined_scorer(joined):
    return ctrflow.load(joined.root)
