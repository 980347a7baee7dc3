import pytest

from tests.protocols.talking import CONFIG
from tests.server.conftest import gate  # noqa: F401
from tests.support.serving import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocols")
    with Server(folder, "--config", CONFIG, "--db", folder / "server.db") as server:
        yield server


@pytest.fixture
def anyio_backend():
    """The protocols' clients run only on asyncio."""
    return "asyncio"
