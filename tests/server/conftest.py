"""One server of project/ for each database. Tests make their own threads, so they can share it."""

import httpx
import pytest

from tests.support.serving import PATIENCE, Server


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    db = folder / "server.db"
    if request.param == "postgres":
        db = request.getfixturevalue("postgres").create_database()
    with Server.of_project(folder, db) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=PATIENCE) as client:
        yield client


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def gate(tmp_path):
    """The file for which the graph "gated" waits."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
