"""What a server with a key leaves readable, what it refuses to start on, and changes of key."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from surestep._runs.tables import sealed_in
from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.cli import main
from surestep.graph import START, StateGraph
from surestep.server import ConfigError, create_app
from surestep.store.postgres import PostgresStore
from surestep.store.sqlite import SqliteStore
from tests.support.two_users.check import play, story
from tests.support.two_users.project import STYLES
from tests.support.two_users.world import World

OLD, NEW = "o" * 16, "n" * 32
STYLE = STYLES["one_global_handler"]
GRAPH = StateGraph(dict).add_node("echo", lambda state: state).add_edge(START, "echo")
FIXTURES = Path(__file__).with_name("fixtures")


@contextmanager
def opened(db, *keys):
    """The first key is the one to write with."""
    first, *earlier = [key.encode() for key in keys] or [None]
    serde = first and EncryptedSerializer.from_pycryptodome_aes(key=first, old_keys=earlier)
    is_file = isinstance(db, Path)
    saver, store = (SqliteSaver, SqliteStore) if is_file else (PostgresSaver, PostgresStore)
    with saver(db, serde=serde) as saver, store(db, serde=serde) as store:
        yield saver, store


@contextmanager
def served(db, *keys):
    with opened(db, *keys) as parts:
        app = create_app({"g": GRAPH}, *parts)
        with TestClient(app, base_url="http://localhost") as http:
            yield http


@pytest.fixture
def reencrypt(monkeypatch, capsys):
    def run(db, key, *earlier):
        """Return the command's error, if any."""
        monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
        monkeypatch.setenv("SURESTEP_AES_OLD_KEYS", ",".join(earlier))
        return main(["reencrypt", str(db)]) and capsys.readouterr().err

    return run


def send_every_request(db, *keys):
    async def send(world):
        async with world.serving():
            await play(world, story(STYLE, 0), [0])

    with opened(db, *keys) as parts:
        asyncio.run(send(World(*parts, STYLE)))


def readable_columns(db):
    """Return the columns in which the marker that a user puts in every text can be read."""
    with opened(db) as parts:
        return {
            f"{table}.{column}"
            for table, row in World(*parts, STYLE).rows()
            for column, value in row.items()
            if "-secret" in str((isinstance(value, str) and sealed_in(value)) or value)
        }


def everything(http):
    threads = http.post("/threads/search", json={"limit": 1000}).json()
    paths = [f"/threads/{one['thread_id']}/{part}" for one in threads for part in ("runs", "state")]
    searches = {"/assistants": {}, "/runs/crons": {"select": ["payload"]}, "/store/items": {}}
    replies = [
        *map(http.get, paths),
        *(http.post(f"{at}/search", json={"limit": 1000} | more) for at, more in searches.items()),
    ]
    return [threads, *(reply.raise_for_status().json() for reply in replies)]


def test_with_a_key_no_request_leaves_its_text_readable(tmp_path):
    send_every_request(tmp_path / "db", OLD)
    assert readable_columns(tmp_path / "db") == set()


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_database_is_encrypted_and_then_changes_its_key(dialect, tmp_path, request, reencrypt):
    db = tmp_path / "db" if dialect == "sqlite" else request.getfixturevalue("postgres_url")
    send_every_request(db)
    assert "surestep_server_assistants.description" in readable_columns(db)
    with served(db) as http:
        before = everything(http)
    assert not reencrypt(db, OLD)
    assert readable_columns(db) == set()

    with served(db, OLD):
        assert "still encrypts with another key" in reencrypt(db, NEW, OLD)
    assert "SURESTEP_AES_OLD_KEYS" in reencrypt(db, NEW)
    with served(db, NEW, OLD):
        assert not reencrypt(db, NEW, OLD)
    with served(db, NEW) as http:
        assert everything(http) == before
    with pytest.raises(ConfigError, match="another key"), served(db, OLD):
        pass


@pytest.mark.parametrize("has_key_table", [True, False], ids=["now", "as 0.2.0 left it"])
def test_a_server_does_not_start_without_its_key(tmp_path, has_key_table):
    with served(db := tmp_path / "db", OLD):
        pass
    if not has_key_table:
        with closing(sqlite3.connect(db)) as connection, connection:
            connection.execute("DROP TABLE surestep_keys_uses")
            connection.execute("DELETE FROM surestep_formats WHERE part = 'keys'")
    for keys, advice in ((), "Set LANGGRAPH_AES_KEY"), ((NEW,), "SURESTEP_AES_OLD_KEYS"):
        with pytest.raises(ConfigError, match=advice), served(db, *keys):
            pass
    with served(db, NEW, OLD) as http:
        assert http.post("/runs/wait", json={"assistant_id": "g", "input": {"a": 1}}).json()["a"]


def restored(fixture, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((FIXTURES / fixture).read_text())
    return path


def test_an_encrypted_database_of_the_second_format_opens(tmp_path):
    db = restored("format_2_encrypted.sql", tmp_path / "db")
    with pytest.raises(ConfigError, match="another key"), served(db, NEW):
        pass
    with served(db, OLD) as http:
        found = str(everything(http))
    for text in "a description", "a reason", "a context", "a state", "a schedule", "an item":
        assert text in found


def test_a_database_of_the_first_format_is_encrypted(tmp_path, reencrypt):
    db = restored("format_1.sql", tmp_path / "db")
    assert b"drafted" in db.read_bytes()
    assert not reencrypt(db, NEW)
    assert b"drafted" not in b"".join(path.read_bytes() for path in tmp_path.glob("db*"))
    with served(db, NEW) as http:
        [cron] = http.post("/runs/crons/search").json()
    assert cron["payload"]["input"] == {"text": "a"}
