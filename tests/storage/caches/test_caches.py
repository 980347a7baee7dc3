import os
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from surestep.cache.memory import InMemoryCache
from surestep.cache.redis import RedisCache
from surestep.cache.sqlite import SqliteCache
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import SerializationError, StorageError

KEY, OTHER = (("graph", "node"), "k"), (("graph",), "k")


@contextmanager
def redis_server(folder):
    """Gives a client of a throw-away server on loopback."""
    if not shutil.which("redis-server"):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("Redis is not installed (on Debian: apt-get install redis-server)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            retry = Retry(NoBackoff(), 0)
            with redis.Redis("127.0.0.1", port, decode_responses=True, retry=retry) as client:
                yield client
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as client:
        yield client


@pytest.fixture(params=[InMemoryCache, SqliteCache, RedisCache])
def kind(request):
    return request.param


@pytest.fixture
def options(kind, request, tmp_path):
    if kind is RedisCache:
        return {"redis": request.getfixturevalue("client"), "prefix": f"{tmp_path}[*]:"}
    return {"path": tmp_path / "cache.db"} if kind is SqliteCache else {}


@pytest.fixture
def cache(kind, options):
    return kind(**options)


def test_values_come_back_equal_and_separate(cache):
    value = [("log", [{1, 2}, b"\xff\n"])]
    cache.set({KEY: (value, None), OTHER: (None, 60)})
    value[0][1].clear()
    cache.get([KEY])[KEY].clear()
    found = cache.get([KEY, OTHER, (KEY[0], "absent")])
    assert found == {KEY: [("log", [{1, 2}, b"\xff\n"])], OTHER: None}
    assert cache.get([]) == {}


def test_entries_expire(cache):
    cache.set({KEY: (1, None), OTHER: (1, 0.01), (KEY[0], "renewed"): (1, 0.01)})
    cache.set({KEY: (2, 0), (KEY[0], "renewed"): (2, None)})
    time.sleep(0.03)
    assert cache.get([KEY, OTHER, (KEY[0], "renewed")]) == {(KEY[0], "renewed"): 2}


def test_clearing_touches_exactly_the_namespaces_given(cache):
    labels = [(), ("a",), ("a", "b"), ("a:b",), ("a,b",), ("*",), ("?",), ("%",), ('"\\\0\ud800',)]
    left = {(namespace, "k:\0"): n for n, namespace in enumerate(labels)}
    keys = list(left)
    cache.set({key: (n, None) for key, n in left.items()})
    cache.clear([])
    for key in keys[:-2]:
        assert cache.get(keys) == left
        cache.clear([key[0]])
        del left[key]
    assert cache.get(keys) == left
    cache.clear()
    assert cache.get(keys) == {}


async def test_async_methods_go_through_a_subclass(kind, options):
    calls = []

    class Counting(kind):
        def set(self, keys):
            calls.append(keys)
            super().set(keys)

    cache = Counting(**options)
    await cache.aset({KEY: (1, None)})
    assert (await cache.aget([KEY]), len(calls)) == ({KEY: 1}, 1)
    await cache.aclear()
    assert await cache.aget([KEY]) == {}


def test_a_custom_serializer_is_used(kind, options):
    cache = kind(**options, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    cache.set({KEY: ("secret", None)})
    assert cache.get([KEY]) == {KEY: "secret"}
    cache.serde = InMemoryCache().serde
    assert cache.get([KEY]) == {}, "an entry that cannot be read is a miss"


def test_a_value_that_cannot_be_kept_is_refused(cache):
    with pytest.raises(SerializationError):
        cache.set({KEY: (1, None), OTHER: (iter(int, 1), None)})
    assert cache.get([KEY]) == {}


def test_expired_entries_do_not_pile_up(tmp_path):
    memory = InMemoryCache()
    with SqliteCache(path=tmp_path / "cache.db") as sqlite:
        for n in range(50):
            for cache in memory, sqlite:
                cache.set({KEY: (1, None), (KEY[0], str(n)): (n, 0)})
    assert len(memory._entries) <= 3
    with closing(sqlite3.connect(tmp_path / "cache.db")) as connection:
        assert connection.execute("SELECT count(*) FROM surestep_cache").fetchone() == (1,)
    assert SqliteCache(path=tmp_path / "cache.db").get([KEY]) == {KEY: 1}


def test_clearing_redis_leaves_other_keys(client):
    client.set("session:1", "kept")
    RedisCache(client, prefix="s*").clear()
    assert client.get("session:1") == "kept"


def test_without_its_server_redis_misses_and_cannot_clear(tmp_path, caplog):
    with redis_server(tmp_path) as client:
        cache = RedisCache(client)
    cache.set({KEY: (1, None)})
    assert cache.get([KEY]) == {}
    assert len([record for record in caplog.records if record.name.startswith("surestep")]) == 2
    with pytest.raises(StorageError, match="could not be cleared"):
        cache.clear()


def test_an_async_redis_client_is_refused():
    with pytest.raises(TypeError, match="sync client"):
        RedisCache(redis.asyncio.Redis(host="127.0.0.1"))
