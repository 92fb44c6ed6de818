import os

import pytest

from tests.storage.server import Bucket, Server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with Server().running(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """Every client, here and in child processes, has dummy keys and knows only the server on loopback."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_", "PYICEBERG_"))]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    yield Bucket(s3_server)
    s3_server.fault = None
