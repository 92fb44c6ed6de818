import pytest

from tests.helpers import clicks
from tests.serving.servers import serving


@pytest.fixture(scope="session")
def server(trained, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--model", trained.root, "--workers", 1, "--queue", 4) as running:
        yield running


@pytest.fixture(scope="session")
def rows(scorer):
    return clicks(60, seed=5)[scorer.columns]
