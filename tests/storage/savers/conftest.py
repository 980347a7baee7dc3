import pytest

from tests.support.savers import Claim, open_saver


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Release a test's claims while its savers are open, or their heartbeats would outlast it."""
    try:
        return (yield)
    finally:
        while Claim.made:
            Claim.made.pop().release()
