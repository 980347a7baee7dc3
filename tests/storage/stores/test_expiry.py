import gc
import threading
import time

import pytest

from surestep.store.memory import InMemoryStore
from surestep.store.postgres.aio import AsyncPostgresStore
from surestep.store.sqlite.aio import AsyncSqliteStore

NS = ("sessions",)


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some minutes."""
    real, ahead = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + int(sum(ahead) * 60e9))
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    return ahead.append


def present(store):
    return sorted(item.key for item in store.search((), refresh_ttl=False))


def test_an_expired_item_is_gone_before_it_is_swept(open_store, wait):
    store = open_store(ttl={"default_ttl": 10}, index={"embed": lambda texts: [[1]] * len(texts)})
    store.put(NS, "default", {})
    store.put(("long",), "long", {}, ttl=20)
    store.put(("lasting",), "lasting", {}, ttl=1)
    store.put(("lasting",), "lasting", {}, ttl=None)
    wait(11)
    assert store.get(NS, "default") is None
    assert store.search(NS, query="any") == []
    assert store.list_namespaces() == [("lasting",), ("long",)]
    assert (store.sweep_ttl(), store.sweep_ttl()) == (1, 0)
    wait(10)
    assert present(store) == ["lasting"]


@pytest.mark.parametrize("by_default", [True, False])
def test_reading_starts_a_life_again(open_store, wait, by_default):
    store = open_store(ttl={"default_ttl": 10, "refresh_on_read": by_default})
    for key in "got", "found", "asked", "peeked", "passed over":
        store.put(NS, key, {"key": [key]})
    wait(6)
    store.get(NS, "got")
    store.search(NS, filter={"key": ["found"]})
    store.get(NS, "asked", refresh_ttl=True)
    store.get(NS, "peeked", refresh_ttl=False)
    wait(6)
    assert present(store) == (["asked", "found", "got"] if by_default else ["asked"])


def test_a_put_over_an_expired_item_makes_a_new_one(store):
    store.put(NS, "k", {}, ttl=0)
    store.put(NS, "k", {})
    item = store.get(NS, "k")
    assert item.created_at == item.updated_at


def test_expired_items_can_stay_readable_until_a_sweep(open_store):
    store = open_store(ttl={"omit_expired": False})
    store.put(NS, "k", {}, ttl=0)
    assert (present(store), store.sweep_ttl(), present(store)) == (["k"], 1, [])


@pytest.mark.parametrize("ttl", [float("nan"), float("inf"), "5"])
def test_an_unusable_ttl_is_refused(store, ttl):
    with pytest.raises(ValueError, match=r"ttl of 'k'.*minutes"):
        store.put(NS, "k", {}, ttl=ttl)


def test_the_sweeper_works_until_it_is_stopped(open_store):
    store = open_store(ttl={"omit_expired": False, "sweep_interval_minutes": 0.0001})
    store.put(NS, "k", {}, ttl=0)
    sweeper = store.start_ttl_sweeper()
    assert store.start_ttl_sweeper() is sweeper
    while present(store):
        time.sleep(0.005)
    assert store.stop_ttl_sweeper()
    assert sweeper.done()


def test_the_sweeper_outlives_a_failure_but_not_its_store(caplog):
    sweeps = threading.Semaphore(0)

    class Failing(InMemoryStore):
        def _sweep(self):
            sweeps.release()
            raise OSError("the disk is full")

    store = Failing()
    sweeper = store.start_ttl_sweeper(0.0001)
    assert sweeps.acquire(timeout=30) and sweeps.acquire(timeout=30)
    assert "the disk is full" in caplog.text
    store.stop_ttl_sweeper()

    store = InMemoryStore()
    sweeper = store.start_ttl_sweeper()
    del store
    gc.collect()
    assert sweeper.result(timeout=30) is None


@pytest.mark.parametrize("kind", [AsyncSqliteStore, AsyncPostgresStore])
async def test_async_stores_await_their_upkeep(kind, request):
    where = ":memory:" if kind is AsyncSqliteStore else request.getfixturevalue("postgres_url")
    async with kind.from_conn_string(where) as store:
        await store.setup()
        await store.aput(NS, "k", {}, ttl=0)
        assert await store.sweep_ttl() == 1
        await store.start_ttl_sweeper()
        assert await store.stop_ttl_sweeper()
        sweeper = await store.start_ttl_sweeper()
    assert sweeper.done()
