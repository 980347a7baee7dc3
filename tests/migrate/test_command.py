"""``surestep migrate``: what it reports, running it again, and what it leaves alone."""

import hashlib
import operator
import sqlite3
from array import array
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import psycopg
import pytest
from langgraph.checkpoint.serde import encrypted as their_encryption

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.cli import main
from surestep.errors import StorageError
from surestep.migrate import _copying, is_closed


class State(TypedDict):
    log: Annotated[list, operator.add]


def chat(engine, saver):
    builder = import_module(f"{engine}.graph").StateGraph(State).add_node("a", lambda state: None)
    return builder.add_edge("__start__", "a").compile(saver)


def say(graph, thread_id, *words):
    return graph.invoke({"log": [*words]}, {"configurable": {"thread_id": thread_id}})["log"]


def heard(graph, thread_id):
    return graph.get_state({"configurable": {"thread_id": thread_id}}).values.get("log")


def execute(database, sql, *params):
    if "://" in database:
        with psycopg.connect(database) as connection:
            connection.execute(sql.replace("?", "%s"), params)
    else:
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute(sql, params)


@pytest.fixture
def migrate(capsys):
    def migrate(*arguments, status=0):
        assert main(["migrate", *arguments]) == status
        out, err = capsys.readouterr()
        return out + err

    return migrate


def test_from_sqlite_to_postgres_and_back(sqlite, on_postgres, migrate):
    for origin, destination in ((sqlite, on_postgres), (on_postgres, sqlite)):
        source, target = origin.new(), destination.new()
        say(chat("langgraph", origin.saver("langgraph", source)), "it's 100%?", "hello")
        origin.store("langgraph", source).put(("a",), "k", {"v": 1})

        output = migrate(source, target)

        assert "2 of 2 done" in output and "2 copied, 0 already copied, 0 left behind" in output
        ours = chat("surestep", destination.saver("surestep", target))
        assert say(ours, "it's 100%?", "again") == ["hello", "again"]
        assert destination.store("surestep", target).get(("a",), "k").value == {"v": 1}


def test_the_source_file_is_not_changed(sqlite, migrate):
    source = sqlite.new()
    with sqlite:
        say(chat("langgraph", sqlite.saver("langgraph", source)), "1", "hello")
    before = hashlib.sha256(Path(source).read_bytes()).digest()
    migrate(source, sqlite.new())
    assert hashlib.sha256(Path(source).read_bytes()).digest() == before


def test_running_again_follows_the_source_but_never_undoes_work(databases, migrate):
    source, target = databases.new(), databases.new()
    theirs = chat("langgraph", databases.saver("langgraph", source))
    ours = chat("surestep", databases.saver("surestep", target))
    for name in ("still", "theirs", "ours", "both", "deleted", "namesake"):
        say(theirs, name, "old")
    say(ours, "namesake", "unrelated")
    assert "thread 'namesake'. The target already has" in migrate(source, target, status=1)
    for graph, name in ((theirs, "theirs"), (theirs, "both"), (ours, "ours"), (ours, "both")):
        say(graph, name, "theirs" if graph is theirs else "ours")
    ours.checkpointer.delete_thread("deleted")

    output = migrate(source, target, status=1)

    assert "thread 'both'. It has changed on both sides" in output
    assert "1 copied, 3 already copied, 2 left behind" in output
    names = ("still", "theirs", "ours", "both", "deleted", "namesake")
    logs = [["old"], ["old", "theirs"], ["old", "ours"], ["old", "ours"], None, ["unrelated"]]
    assert [heard(ours, name) for name in names] == logs


def test_what_was_deleted_since_the_rehearsal_does_not_come_back(databases, migrate):
    source, target = databases.new(), databases.new()
    theirs, their_store = databases.saver("langgraph", source), databases.store("langgraph", source)
    ours, our_store = databases.saver("surestep", target), databases.store("surestep", target)
    for name in ("kept", "erased", "in use"):
        say(chat("langgraph", theirs), name, "old")
        their_store.put(("a",), name, {})
    migrate(source, target)
    for name in ("erased", "in use"):
        theirs.delete_thread(name)
        their_store.delete(("a",), name)
    for name in ("in use", "new"):
        say(chat("surestep", ours), name, "ours")
        our_store.put(("a",), name, {"by": "ours"})

    output = migrate(source, target, status=1)
    assert "thread 'erased'. " in output and "item 'erased' in ('a',). " in output
    assert "2 left behind" in output and "--deleted" in output
    assert "0 left behind" in migrate(source, target, "--deleted", "keep")
    assert heard(chat("surestep", ours), "erased") and our_store.get(("a",), "erased")

    assert "2 deleted" in migrate(source, target, "--deleted", "delete")
    left = {"kept", "in use", "new"}
    assert {found.config["configurable"]["thread_id"] for found in ours.list(None)} == left
    assert {item.key for item in our_store.search(("a",))} == left
    migrate(source, target)


def test_a_run_that_died_is_finished_by_the_next(databases, migrate, monkeypatch):
    source, target = databases.new(), databases.new()
    theirs = chat("langgraph", databases.saver("langgraph", source))
    for name in "ab":
        say(theirs, name, name)

    def die(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_copying.Ledger, "record", die)
        migrate(source, target)

    assert "2 copied" in migrate(source, target)
    ours = chat("surestep", databases.saver("surestep", target))
    assert [heard(ours, name) for name in "ab"] == [["a"], ["b"]]


def test_a_copy_that_reads_back_differently_is_removed(sqlite, migrate):
    source, target = sqlite.new(), sqlite.new()
    say(chat("langgraph", sqlite.saver("langgraph", source)), "1", "hello")
    ours = chat("surestep", sqlite.saver("surestep", target))
    execute(
        target,
        "CREATE TRIGGER lossy AFTER INSERT ON surestep_writes "
        "BEGIN DELETE FROM surestep_writes; END",
    )
    assert "did not read back" in migrate(source, target, status=1)
    assert heard(ours, "1") is None


def test_one_database_stays_closed_until_nothing_is_left_behind(databases, migrate):
    database = databases.new()
    theirs = chat("langgraph", databases.saver("langgraph", database))
    for name in ("good", "pickled", "damaged"):
        say(theirs, name, name)
    table, value = ("checkpoint_writes", "blob") if "://" in database else ("writes", "value")
    execute(database, f"UPDATE {table} SET type = 'pickle' WHERE thread_id = 'pickled'")
    execute(database, f"UPDATE {table} SET {value} = ? WHERE thread_id = 'damaged'", b"\xc1")

    output = migrate(database, database, status=1)

    assert "thread 'pickled'. It holds a value in the format 'pickle'" in output
    assert "thread 'damaged'" in output and "1 copied" in output
    with pytest.raises(StorageError, match="surestep migrate"):
        databases.saver("surestep", database)
    assert heard(theirs, "good") == ["good"]
    migrate(database, database, "--partial", status=1)
    assert heard(chat("surestep", databases.saver("surestep", database)), "good") == ["good"]
    assert is_closed(database)


def test_a_file_from_before_task_paths_were_stored(sqlite, migrate):
    source, target = sqlite.new(), sqlite.new()
    say(chat("langgraph", sqlite.saver("langgraph", source)), "1", "hello")
    execute(source, "ALTER TABLE writes DROP COLUMN task_path")
    migrate(source, target)
    ours = chat("surestep", sqlite.saver("surestep", target))
    first = [*ours.get_state_history({"configurable": {"thread_id": "1"}})][-1]
    assert first.tasks[0].result == {"log": ["hello"]}


def test_encrypted_threads_stay_encrypted(sqlite, migrate, monkeypatch):
    source, target, key = sqlite.new(), sqlite.new(), "sixteen byte key"
    saver = sqlite.saver("langgraph", source)
    saver.serde = their_encryption.EncryptedSerializer.from_pycryptodome_aes(key=key.encode())
    say(chat("langgraph", saver), "1", "my diagnosis")

    assert "Set LANGGRAPH_AES_KEY" in migrate(source, target, status=1)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", key.upper())
    assert "the key is wrong" in migrate(source, target, status=1)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
    migrate(source, target)

    assert b"diagnosis" not in Path(target).read_bytes()
    saver = sqlite.saver("surestep", target)
    saver.serde = EncryptedSerializer.from_pycryptodome_aes()
    assert heard(chat("surestep", saver), "1") == ["my diagnosis"]


def test_items_keep_their_times_lives_and_vectors(databases, migrate):
    source, target = databases.new(), databases.new()
    theirs = databases.store("langgraph", source)
    theirs.put(("users", "ann"), "mortal", {"é": [1.5, None]}, ttl=60)
    for number in range(205):
        theirs.put(("many",), str(number), {"n": number})
    # The table is made by hand, since LangGraph's own needs an extension on either database.
    kind, vector = ("real[]", [0.0, 1.0]) if "://" in source else ("BLOB", array("f", [0, 1]))
    columns = f"prefix text, key text, field_name text, embedding {kind}"
    execute(source, f"CREATE TABLE store_vectors ({columns})")
    execute(source, "INSERT INTO store_vectors VALUES ('many', '99', '$', ?)", vector)

    assert "206 copied" in migrate(source, target)

    index = {"dims": 2, "embed": lambda texts: [[0.0, 1.0] for _ in texts]}
    ours = databases.store("surestep", target, index=index)
    [best] = ours.search(("many",), query="anything", limit=1)
    assert (best.key, best.score) == ("99", 1.0)
    [copy] = [item for item in ours.export_items() if item.key == "mortal"]
    original = theirs.get(("users", "ann"), "mortal", refresh_ttl=False)
    assert (copy.namespace, copy.value, copy.ttl) == (original.namespace, original.value, 60)
    assert copy.created_at == original.created_at.replace(
        tzinfo=original.created_at.tzinfo or copy.created_at.tzinfo
    )
    assert round((copy.expires_at - copy.created_at).total_seconds() / 60) == 60


def test_items_are_followed_like_threads(databases, migrate):
    source, target = databases.new(), databases.new()
    theirs, ours = databases.store("langgraph", source), databases.store("surestep", target)
    keys = ("theirs", "ours", "both", "deleted")
    for key in keys:
        theirs.put(("a",), key, {"by": "old"})
    migrate(source, target)
    for store, key in ((theirs, "theirs"), (theirs, "both"), (ours, "ours"), (ours, "both")):
        store.put(("a",), key, {"by": "theirs" if store is theirs else "ours"})
    ours.delete(("a",), "deleted")

    assert "item 'both' in ('a',). It has changed" in migrate(source, target, status=1)

    found = {item.key: item.value["by"] for item in ours.search(("a",))}
    assert found == {"theirs": "theirs", "ours": "ours", "both": "ours"}


def test_a_damaged_item_does_not_hold_up_the_others(sqlite, migrate):
    source, target = sqlite.new(), sqlite.new()
    for key in "abc":
        sqlite.store("langgraph", source).put(("n",), key, {"v": 1})
    execute(source, "UPDATE store SET value = '{' WHERE key = 'b'")
    assert "item 'b' in ('n',). Its value" in migrate(source, target, status=1)
    assert {item.key for item in sqlite.store("surestep", target).search(("n",))} == {"a", "c"}


def test_an_outdated_copy_goes_even_if_the_new_one_fails(sqlite, migrate):
    source, target = sqlite.new(), sqlite.new()
    theirs = chat("langgraph", sqlite.saver("langgraph", source))
    ours = chat("surestep", sqlite.saver("surestep", target))
    say(theirs, "1", "old")
    migrate(source, target)
    say(theirs, "1", "new")
    execute(source, "UPDATE checkpoints SET type = 'json'")
    migrate(source, target, status=1)
    assert heard(ours, "1") is None
    execute(source, "UPDATE checkpoints SET type = 'msgpack'")
    migrate(source, target)
    assert heard(ours, "1") == ["old", "new"]


def test_a_wrong_source_makes_no_target(tmp_path, migrate):
    target, text, empty = (tmp_path / name for name in ("target.db", "notes.txt", "empty.db"))
    text.write_text("Not a database. " * 20)
    empty.touch()
    for source, message in (
        (tmp_path / "typo.db", "There is no file"),
        (text, "not a database"),
        (empty, "no table of LangGraph's"),
        ("sqlite:///old.db", "plain path"),
    ):
        assert message in migrate(str(source), str(target), status=2)
    assert sorted(tmp_path.iterdir()) == [empty, text]
