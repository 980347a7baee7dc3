"""Connections, files and their failures."""

import os
import sqlite3
from contextlib import closing

import pytest

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.checkpoint.sqlite.aio import AsyncSqliteSaver
from surestep.errors import StorageError, ThreadBusyError
from tests.storage.savers.worker import single
from tests.support.savers import Claim, checkpoint, latest, put, thread, write

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "threads.db"


@pytest.fixture
def connection(path):
    with closing(sqlite3.connect(path, timeout=0.05, check_same_thread=False)) as opened:
        yield opened


def test_a_given_connection_is_committed_to_and_left_open(connection, path):
    connection.row_factory = lambda cursor, row: {"row": row}
    with SqliteSaver(connection) as saver:
        put(saver, thread(), n=1)
    assert not connection.in_transaction
    assert connection.execute("PRAGMA journal_mode").fetchone() == {"row": ("wal",)}
    with SqliteSaver.from_conn_string(path) as other:
        assert latest(other) == {"n": 1}


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_the_callers_transaction_is_theirs_to_end(connection, end):
    connection.execute("CREATE TABLE orders (id)")
    connection.execute("INSERT INTO orders VALUES (1)")
    saver = SqliteSaver(connection)
    put(saver, thread(), n=1)
    with pytest.raises(StorageError):
        put(saver, thread(checkpoint_ns="\ud800"), n=2)
    saver.prune(["t"])
    assert connection.in_transaction
    getattr(connection, end)()
    assert connection.execute("SELECT * FROM orders").fetchall() == [(1,)] * (end == "commit")
    assert latest(saver) == ({"n": 1} if end == "commit" else None)


def test_a_run_does_not_build_on_a_step_that_the_caller_rolled_back(connection):
    saver = SqliteSaver(connection)
    session = Claim(saver)
    write(session, log=[])
    connection.execute("BEGIN")
    write(session, log=["a" * 1000])
    connection.rollback()
    with pytest.raises(ThreadBusyError, match="changed"):
        write(session, log=["a" * 1000, "b"])
    session.release()
    assert latest(saver) == {"log": []}


def test_savers_on_one_memory_database_know_each_others_owners():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        session = Claim(saver)
        with pytest.raises(ThreadBusyError):
            Claim(SqliteSaver(saver.conn))
        session.release()


async def test_a_connection_tied_to_one_os_thread_is_explained(path):
    with closing(sqlite3.connect(path)) as tied, pytest.raises(StorageError) as failure:
        await SqliteSaver(tied).aget(thread())
    failure.match("check_same_thread=False")


@on_asyncio
@pytest.mark.parametrize("awaited", [True, False])
async def test_aiosqlite(path, awaited):
    aiosqlite = pytest.importorskip("aiosqlite")
    given = await aiosqlite.connect(path) if awaited else aiosqlite.connect(path)
    try:
        saver = AsyncSqliteSaver(given)
        await saver.setup()
        given.row_factory = lambda cursor, row: {"row": row}
        for n in range(2):
            await saver.aput(thread(), checkpoint(value=str(n) * 9000), {}, {})
        await saver.aprune(["t"])
        assert (await saver.aget(thread()))["channel_values"] == {"value": "1" * 9000}
        graph = single(saver, lambda state: {"log": [1]})
        chunks = [chunk async for chunk in graph.astream({"log": []}, thread("run"))]
        assert chunks == [{"node": {"log": [1]}}]
        with pytest.raises(StorageError, match="aget_state"):
            graph.invoke({"log": []}, thread("run"))
        assert await graph.ainvoke({"log": []}, thread("run")) == {"log": [1, 1]}
    finally:
        await given.close()


def test_a_locked_file_fails_the_write_and_no_more(connection, path):
    saver = SqliteSaver(connection)
    session = Claim(saver)
    write(session, n=1)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="locked"):
            write(session, n="2" * 1000)
        assert latest(saver) == {"n": 1}
    write(session, n="2" * 1000)
    session.release()
    assert latest(saver) == {"n": "2" * 1000}


@pytest.mark.parametrize("start", [0, 4096])
def test_a_corrupt_file_is_named_and_left_alone(path, start):
    with SqliteSaver.from_conn_string(path) as saver:
        put(saver, thread(), n=1)
    content = path.read_bytes()
    path.write_bytes(content := content[:start].ljust(len(content), b"x"))
    with saver, pytest.raises(StorageError, match=r"threads\.db.*(malformed|not a database)"):
        put(saver, thread(), n=2)
    assert path.read_bytes() == content


def test_a_missing_piece_is_an_error_and_not_a_shorter_list(connection):
    saver = SqliteSaver(connection)
    put(saver, thread(), log=["a" * 1000, "b" * 1000])
    with connection:
        connection.execute("DELETE FROM surestep_pieces WHERE rowid = 1")
    for attempt in (latest, lambda saver: list(saver.list(None)), lambda saver: saver.prune(["t"])):
        with pytest.raises(StorageError, match="'t' is damaged"):
            attempt(saver)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(StorageError, match="nowhere"):
        SqliteSaver.from_conn_string(tmp_path / "nowhere" / "db").setup()


def test_a_symlink_leads_to_the_same_owners(path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    with SqliteSaver(path) as saver, SqliteSaver(tmp_path / "link") as other:
        session = Claim(saver)
        with pytest.raises(ThreadBusyError):
            Claim(other)
        session.release()


def test_pruning_shrinks_the_file(path):
    with SqliteSaver(path) as saver:
        for _ in range(20):
            put(saver, thread(), value=os.urandom(100_000))
    before = path.stat().st_size
    with saver:
        saver.prune(["t"])
    assert path.stat().st_size < before / 10


def test_a_url_is_not_taken_for_a_path():
    with pytest.raises(ValueError, match="plain path"):
        SqliteSaver.from_conn_string("sqlite:///threads.db")


def test_file_uris_are_honoured(path):
    with SqliteSaver(path.as_uri() + "?mode=rwc") as saver:
        put(saver, thread(), n=1)
    with SqliteSaver(path.as_uri() + "?mode=ro") as saver:
        assert latest(saver) == {"n": 1}
        with pytest.raises(StorageError, match="readonly"):
            put(saver, thread(), n=2)
    with SqliteSaver("file:scratch?mode=memory") as saver:
        put(saver, thread(), n=3)
        assert latest(saver) == {"n": 3}


@pytest.mark.skipif(os.name == "nt", reason="Files there take their folder's rights.")
def test_a_named_database_in_memory_makes_no_files(tmp_path):
    with SqliteSaver.from_conn_string(f"{(tmp_path / 'name').as_uri()}?vfs=memdb") as saver:
        put(saver, thread(), n=1)
        assert latest(saver) == {"n": 1}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name == "nt", reason="Files there take their folder's rights.")
def test_the_files_beside_a_database_take_its_owner_and_mode(path):
    path.touch()
    path.chmod(0o666)
    if os.geteuid() == 0:
        os.chown(path, 65534, 65534)
    with SqliteSaver(path) as saver:
        put(saver, thread(), n=1)
        found = [file.stat() for file in path.parent.iterdir()]
    assert len(found) == 7
    assert len({(each.st_mode, each.st_uid, each.st_gid) for each in found}) == 1


def test_commits_ask_for_a_full_sync(connection):
    SqliteSaver(connection).setup()
    assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_an_old_sqlite_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StorageError, match=r"SQLite 3\.35"):
        SqliteSaver(":memory:")
