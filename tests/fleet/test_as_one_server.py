"""The server's own cases, through two front ends that take turns, with two workers."""

# ruff: noqa: F401, F403

import pytest

from tests.server.conftest import client, gate, http, thread
from tests.server.test_auth import *
from tests.server.test_runs import *
from tests.server.test_schedules import *
from tests.server.test_streams import *
from tests.server.test_threads import *
from tests.support.fleet import ServedFleet
from tests.support.serving import PROJECT

# The first keeps what it receives in one process's memory. The second is slow, and shows no more.
del test_a_webhook_is_sent_until_it_is_taken, test_the_js_sdk_and_its_react_hook  # noqa: F821


@pytest.fixture(scope="module")
def server(temporal, postgres):
    config, db = PROJECT / "langgraph.json", postgres.create_database()
    with ServedFleet(config, temporal.address, db) as fleet:
        yield fleet
