import pytest

from tests.support.fleet import Redis, require
from tests.support.temporal import MISSING, Server


@pytest.fixture(scope="package")
def temporal():
    require("temporal", MISSING)
    require("redis-server", Redis.MISSING)
    with Server() as server:
        yield server
