import os

# Tests run side by side, so each gets one core's threads. This must precede the import of torch.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import settings

import ctrflow
from tests.helpers import clicks, make_project, run_stages
from tests.scoring.shop import shop_project

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A project with a champion. Tests must not change it."""
    settings = {"report.user": "user", "features.pair": {"kind": "cross", "columns": ["site", "price"]}}
    settings |= {"features.ad.hash_buckets": 5000, "train.max_epochs": 6}
    return run_stages(make_project(tmp_path_factory.mktemp("trained"), clicks(30_000), settings))


@pytest.fixture(scope="session")
def scorer(trained):
    return ctrflow.load(trained.root)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A project with side tables, lists, rates, a history and a cross. Tests must not change it."""
    return shop_project(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def shop_scorer(shop):
    return ctrflow.load(shop.root)
