"""A served run never hangs, repeats or falsely succeeds. Stories cannot reach these crossings."""

import asyncio
import random
import sqlite3
from contextlib import asynccontextmanager, closing

import httpx
import pytest
from fastapi import FastAPI

from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.server import ConfigError, create_app
from surestep.store.postgres import PostgresStore
from surestep.store.sqlite import SqliteStore
from tests.support.graphs import chain
from tests.support.proxy import Proxy

RUN = {"assistant_id": "g", "input": {}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def serving(node, saver=None, store=None, **options):
    app = create_app({"g": chain(node=node)}, saver or SqliteSaver(":memory:"), store, **options)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), client as http:
        http.app = app
        yield http


async def new_thread(http):
    return "/threads/" + (await http.post("/threads", json={})).json()["thread_id"]


async def done(state):
    return {"value": "done"}


@pytest.mark.parametrize("part", [SqliteSaver, SqliteStore])
async def test_langgraphs_tables_are_refused_at_the_start(part, tmp_path):
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.checkpoint.sqlite import SqliteSaver as TheirSaver
    from langgraph.store.sqlite import SqliteStore as TheirStore

    path = str(tmp_path / "db")
    if part is SqliteSaver:
        with TheirSaver.from_conn_string(path) as saver:
            place = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
            saver.put(place, empty_checkpoint(), {}, {})
    else:
        with TheirStore.from_conn_string(path) as store:
            store.setup()
            store.put(("a",), "b", {})
    with pytest.raises(ConfigError, match="surestep migrate"), part(path) as ours:
        async with serving(done, **{"saver" if part is SqliteSaver else "store": ours}):
            pass


async def test_a_permanent_storage_error_ends_the_run_and_is_told(postgres_url):
    acts = []

    def node(state, *, store):
        acts.append(1)
        store.put(("a",), random_text(20_000), {})

    with PostgresSaver(postgres_url) as saver, PostgresStore(postgres_url) as store:
        async with serving(node, saver, store) as http:
            reply = await http.post(f"{await new_thread(http)}/runs/wait", json=RUN)
    assert acts == [1]
    assert "__error__" in reply.json()


def random_text(length):
    return random.Random(0).randbytes(length // 2).hex()


async def test_a_value_that_json_cannot_hold_fails_no_search():
    async with serving(lambda state: {"value": 10**5000}) as http:
        await http.post(f"{await new_thread(http)}/runs/wait", json=RUN)
        await new_thread(http)
        found = await http.post("/threads/search", json={})
    assert found.status_code == 200
    assert found.text.count('"thread_id"') >= 2


async def test_a_client_can_come_back_for_the_result_of_a_run_without_a_thread():
    async with serving(done) as http:
        reply = await http.post("/runs/wait", json=RUN)
        again = await http.get(reply.headers["location"])
    assert again.json() == reply.json() == {"log": [], "value": "done"}


async def test_a_wait_that_a_drain_cuts_short_is_no_result_behind_a_middleware():
    own, started = FastAPI(), asyncio.Event()

    @own.middleware("http")
    async def passes_on(request, call_next):
        return await call_next(request)

    async def stuck(state):
        started.set()
        await asyncio.Event().wait()

    async with serving(stuck, http={"app": own}) as http:
        waiting = asyncio.create_task(http.post(f"{await new_thread(http)}/runs/wait", json=RUN))
        await started.wait()
        await http.app.drain(grace=0)
        [outcome] = await asyncio.gather(waiting, return_exceptions=True)
    assert isinstance(outcome, BaseException), outcome.text


async def test_sync_nodes_that_wait_for_their_own_server_leave_it_threads():
    loop, count = asyncio.get_running_loop(), 70

    def node(state):
        if state.get("value") == "outer":
            inner = http.post("/runs/wait", json=RUN | {"input": {"value": "inner"}})
            asyncio.run_coroutine_threadsafe(inner, loop).result(100)
        return {"value": "done"}

    async with serving(node, concurrency=2 * count) as http:
        body = RUN | {"input": {"value": "outer"}}
        replies = await asyncio.gather(*(http.post("/runs/wait", json=body) for _ in range(count)))
    assert {reply.json()["value"] for reply in replies} == {"done"}


async def test_a_runs_cost_does_not_grow_with_the_queue_behind_it():
    """SQLite counts the instructions that it carries out, which no load on the machine changes."""
    instructions = []

    async def cost(http, behind):
        thread = await new_thread(http)
        late = RUN | {"after_seconds": 10**6}
        id = (await http.post(f"{thread}/runs", json=late)).json()["run_id"]
        names = [row[1] for row in connection.execute("PRAGMA table_info(surestep_server_runs)")]
        columns = ", ".join(name for name in names if name not in ("arrival", "run_id"))
        copy = f"INSERT INTO surestep_server_runs (run_id, {columns}) SELECT ?, {columns}"
        rows = [(f"{id}-{number}", id) for number in range(behind)]
        with saver._database.transaction() as tx:
            where = f"thread_id = '{thread.rpartition('/')[2]}' AND run_id = ?"
            tx.execute_many(f"{copy} FROM surestep_server_runs WHERE {where}", rows)
        costs = []
        for _ in range(5):  # The search for abandoned runs may fall within some.
            instructions.clear()
            await http.post(f"{thread}/runs/wait", json=RUN)
            costs.append(len(instructions))
        return min(costs)

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.set_progress_handler(lambda: instructions.append(1), 20)
        async with serving(done, saver := SqliteSaver(connection)) as http:
            few, many = await cost(http, 10), await cost(http, 10_000)
    assert 0 < many < 2 * few


async def test_the_round_trips_of_a_served_run(postgres_url, monkeypatch):
    monkeypatch.setattr("surestep._storage.ownership.heartbeat._BEAT", 60)
    with Proxy(postgres_url) as proxy, PostgresSaver(proxy.url, pool_size=1, lease=600) as saver:
        async with serving(done, saver) as http:
            thread, trips = await new_thread(http), []
            for _ in range(8):  # The server's own chores add trips to some.
                before = proxy.trips
                await http.post(f"{thread}/runs/wait", json=RUN)
                trips.append(proxy.trips - before)
    assert min(trips) == 7, trips
