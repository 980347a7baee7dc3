import uuid

import pytest
from temporalio.client import Client

from surestep.temporal import Fleet
from tests.support.fleet import Redis, require
from tests.support.temporal import MISSING, Server, Workers


@pytest.fixture
def anyio_backend():
    """Temporal's SDK runs only on asyncio."""
    return "asyncio"


@pytest.fixture(scope="package")
def temporal():
    require("temporal", MISSING)
    with Server() as server:
        yield server


@pytest.fixture(scope="package")
def redis():
    require("redis-server", Redis.MISSING)
    with Redis() as server:
        yield server.ready()


@pytest.fixture
async def client(temporal):
    return await Client.connect(temporal.address)


@pytest.fixture
def name():
    """A task queue and a thread id that no other test has."""
    return uuid.uuid4().hex


@pytest.fixture
def config(name):
    return {"configurable": {"thread_id": name}}


@pytest.fixture
async def fleet_of(client, postgres_url, name):
    fleets = []

    def make(graph, **options):
        fleets.append(Fleet(graph, client, postgres_url, task_queue=name, **options))
        return fleets[-1]

    yield make
    for fleet in fleets:
        await fleet.aclose()
        fleet.graph.checkpointer.close()


@pytest.fixture
def workers(temporal, postgres_url, name, tmp_path):
    with Workers(temporal.address, postgres_url, name, FLEET_FOLDER=str(tmp_path)) as workers:
        yield workers
