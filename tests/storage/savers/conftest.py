import pytest

from tests.support.savers import open_saver


def locate(request):
    if request.param in ("postgres", "pgbouncer"):
        return request.getfixturevalue(f"{request.param}_url")
    if request.param == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "threads.db")
    return "memory"


location = pytest.fixture(
    locate, name="location", params=["memory", "sqlite", "postgres", "pgbouncer"]
)
database = pytest.fixture(locate, name="database", params=["sqlite", "postgres", "pgbouncer"])


@pytest.fixture
def saver(location):
    with open_saver(location) as opened:
        yield opened
