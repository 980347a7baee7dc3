"""With a cipher only ids stay readable, and the key can be changed under running threads."""

import sqlite3
import threading
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer, reencrypt
from surestep.errors import SerializationError
from surestep.graph import START, MessagesState, StateGraph
from surestep.types import Command, interrupt
from tests.support.savers import latest, open_saver, put, thread

OLD, NEW = b"o" * 32, b"n" * 16


def aes(key, *old_keys):
    return EncryptedSerializer.from_pycryptodome_aes(key=key, old_keys=old_keys)


def chat(saver):
    def ask(state):
        return {"messages": [interrupt("hush?")]}

    inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    return StateGraph(MessagesState).add_node("a", inner).add_edge(START, "a").compile(saver)


def take_turn(saver, n, thread_id="t"):
    config = thread(thread_id, note=f"hush {n}") | {"metadata": {"hush": n, "run_id": f"run-{n}"}}
    graph = chat(saver)
    graph.invoke({"messages": ["hush"]}, config)
    graph.invoke(Command(resume=f"hush {n}"), config)


def stored(saver):
    return repr(saver._backend.rows("t"))


def history(saver):
    return list(saver.list(thread()))


def test_config_and_metadata_are_hidden_and_still_work(location):
    with open_saver(location, serde=aes(NEW)) as saver:
        for n in range(3):
            take_turn(saver, n)
        assert "hush" not in stored(saver)
        metadata = chat(saver).get_state(thread()).metadata
        assert metadata.items() >= {"note": "hush 2", "hush": 2, "source": "loop"}.items()
        assert "note" not in repr(saver.get(thread()))
        found = list(saver.list(thread(), filter={"note": "hush 1", "source": "input"}))
        assert {each.metadata["hush"] for each in found} == {1}
        saver.delete_for_runs(["run-2"])
        assert {each.metadata["hush"] for each in history(saver)} == {0, 1}
        saver.prune(["t"])
        assert [each.metadata["note"] for each in history(saver)] == ["hush 1"]


def test_a_thread_can_be_pruned_without_its_key(database):
    with open_saver(database, serde=aes(NEW)) as saver, open_saver(database) as keyless:
        take_turn(saver, 0)
        head = saver.get_tuple(thread())
        keyless.prune(["t"])
        assert history(saver) == [head]


def test_a_wrong_key_names_the_thread_and_the_way_out(saver):
    saver.serde = aes(OLD)
    take_turn(saver, 0)
    before, saver.serde = stored(saver), aes(NEW)
    with pytest.raises(
        SerializationError, match=r"Thread 't'.*key is wrong.*SURESTEP_AES_OLD_KEYS"
    ):
        take_turn(saver, 1)
    assert stored(saver) == before


def test_rewriting_keeps_every_checkpoint_and_needs_no_earlier_key(database):
    for n, serde in enumerate([None, aes(OLD), aes(NEW, OLD)]):
        with open_saver(database, serde=serde) as saver:
            take_turn(saver, n)
            put(saver, thread("long"), pages=[f"{n} {page}" * 200 for page in range(70)])
    with open_saver(database, serde=aes(NEW, OLD)) as saver:
        before = list(saver.list(None))
        assert "hush" in stored(saver)
        assert reencrypt(saver) > 140
        assert reencrypt(saver) == 0
    with open_saver(database, serde=aes(NEW)) as saver:
        assert list(saver.list(None)) == before
        assert "hush" not in stored(saver)
        assert list(saver.list(thread(), filter={"hush": 0}))


@pytest.mark.parametrize("name", ["first-release", "readable-metadata", "hidden-metadata"])
def test_stored_threads_open_and_can_be_rewritten(name, tmp_path):
    """surestep 0.1.0, 0.2.0 and 0.3.0 wrote these fixtures. Never make them again."""
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((Path(__file__).parent / f"fixtures/{name}.sql").read_text())
    for serde in aes(NEW, OLD), aes(NEW):
        with open_saver(str(tmp_path / "db"), serde=serde) as saver:
            assert latest(saver)["messages"][0].content == "hush"
            assert list(saver.list(thread(), filter={"note": "hush"})) == history(saver)
            reencrypt(saver)
            assert "hush" not in stored(saver)


class Watched(EncryptedSerializer):
    """Calls ``meddle`` with each row's number, between the reading of the row and its writing."""

    def __init__(self, meddle):
        super().__init__(aes(NEW, OLD).cipher)
        self._meddle, self._numbers = meddle, count()

    def reencrypt_typed(self, data):
        self._meddle(next(self._numbers))
        return super().reencrypt_typed(data)


def test_rewriting_goes_on_from_where_it_was_stopped(database):
    def stop(number):
        if number == 100:
            raise KeyboardInterrupt

    with open_saver(database, serde=aes(OLD)) as saver:
        put(saver, thread(), pages=[f"{page:600}" for page in range(150)])
        saver.serde = Watched(stop)
        with pytest.raises(KeyboardInterrupt):
            reencrypt(saver)
        saver.serde = aes(NEW, OLD)
        assert 0 < reencrypt(saver) < 150


def test_rewriting_does_not_undo_a_write_made_meanwhile(database):
    def answer(number):
        if number == 0:
            live.put_writes(config, [("__resume__", "second")], "task")

    with (
        open_saver(database, serde=aes(OLD)) as live,
        open_saver(database, serde=Watched(answer)) as saver,
    ):
        live.put_writes(config := put(live, thread(), n=1), [("__resume__", "first")], "task")
        reencrypt(saver)
        saver.serde = aes(NEW)
        assert saver.get_tuple(thread()).pending_writes == [("task", "__resume__", "second")]


def test_rewriting_beside_runs_that_prune(database):
    def serve():
        for n in range(3, 8):
            take_turn(live, n)
            live.prune(["t"])

    with open_saver(database, serde=aes(OLD)) as saver, open_saver(database) as live:
        for n in range(3):
            take_turn(saver, n)
        saver.serde = live.serde = aes(NEW, OLD)
        (server := threading.Thread(target=serve)).start()
        reencrypt(saver)
        server.join()
        saver.serde = aes(NEW)
        assert [m.content for m in latest(saver)["messages"]][1::2] == [
            f"hush {n}" for n in range(8)
        ]


def test_a_thread_under_an_unknown_key_is_named_and_holds_up_no_other(database):
    with open_saver(database) as saver:
        for thread_id, key in ("lost", b"x" * 16), ("t", OLD):
            saver.serde = aes(key)
            put(saver, thread(thread_id), n=1)
        saver.serde = aes(NEW, OLD)
        with pytest.raises(SerializationError, match=r"include 'lost'\. .*key is wrong"):
            reencrypt(saver)
        saver.serde = aes(NEW, b"x" * 16)
        assert latest(saver) == latest(saver, "lost") == {"n": 1}


def test_only_a_database_with_a_cipher_can_be_rewritten(tmp_path):
    with open_saver(str(tmp_path / "db")) as plain:
        for saver in plain, InMemorySaver(serde=aes(NEW)):
            with pytest.raises(TypeError, match="SQLite or Postgres saver"):
                reencrypt(saver)
