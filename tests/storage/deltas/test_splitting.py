"""What is put comes back, whichever way it was split and shared."""

import copy
import gc
import random
import sqlite3
import tracemalloc
from collections import OrderedDict
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from surestep.types import Command, Overwrite
from tests.support.savers import (
    Claim,
    checkpoint,
    latest,
    open_saver,
    pack,
    put,
    resume,
    stored_bytes,
    thread,
)


@dataclass
class Note:
    text: str


def text(seed, size=1000):
    return random.Random(seed).randbytes(size // 2).hex()


def encrypted():
    pytest.importorskip("Crypto")
    return EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)


VALUES = {
    "small": [1, 1.0, True, None, (1, "a"), {1: 2}, 10**40, float("inf"), "nul\0 \ud800"],
    "empty": [[], {}, (), "", set()],
    "numbers": list(range(5000)),
    "alike": [0] * 9000 + [False] * 9000 + [0.0] * 9000,
    "tuple": tuple(Note(str(n)) for n in range(50)),
    "dict": {(n, "key"): text(n) for n in range(30)},
    "set": {str(n) for n in range(500)},
    "mixed set": {1, "a", None},
    "text": "\0\ud83d\ude00é" + text(0, 150_000),
    **{
        f"plain but for {type(odd).__name__}": [*({"n": n} for n in range(200)), {"n": odd}]
        for odd in (bytearray(b"a"), b"a", {1}, frozenset(), 1j, OrderedDict(a=1), HTTPStatus.OK)
    },
    "bytes": bytes(range(256)) * 100,
    "object": date(2026, 1, 2),
    "nested": {"a": [{"b": [Note(text(n)) for n in range(40)], "c": text(1, 9000)}, 5]},
    "wrapped": [Overwrite([text(0, 9000)]), Command(update={"a": text(1, 9000)}, goto="b")],
    "overwrite": Overwrite(1),
    "$": {"$": "tuple", "v": [text(2)]},
}


@pytest.mark.parametrize("serde", [JsonPlusSerializer, encrypted])
def test_values_come_back_equal_and_of_the_same_type(location, serde):
    with open_saver(location, serde=serde()) as saver:
        config = put(saver, thread(), **VALUES)
        saver.put_writes(config, list(VALUES.items()), "task")
        first, again = saver.get_tuple(thread()), saver.get_tuple(thread())
    written = {key: value for _, key, value in first.pending_writes}
    for values in (first.checkpoint["channel_values"], again.checkpoint["channel_values"], written):
        assert values == VALUES
        assert list(values) == list(VALUES)
        for key in VALUES.keys() - {"set", "mixed set"}:
            assert repr(values[key]) == repr(VALUES[key])


def test_every_read_gives_fresh_objects(saver):
    items = [{"n": [1], "text": text(0)}] * 2 + [{"n": [2]}]
    put(saver, thread(), small=[[1]], items=items)
    for _ in range(4):  # Later reads are made from what the first ones left.
        found = latest(saver)
        assert found == {"small": [[1]], "items": items}
        found["small"][0].append(9)
        found["items"][0]["n"].append(9)
        found["items"][2]["n"].append(9)
        assert found["items"][1] == items[1]


def test_every_read_gives_fresh_messages(saver):
    call = {"name": "look_up", "args": {"ids": [1]}, "id": "call"}
    messages = [
        HumanMessage("flat", id="1", surplus="kept"),
        AIMessage("nested", id="2", tool_calls=[call]),
        ToolMessage("tagged", id="3", tool_call_id="call", artifact=([1], date(2026, 1, 2))),
    ]
    put(saver, thread(), messages=messages)
    for _ in range(4):
        flat, nested, tagged = found = latest(saver)["messages"]
        assert found == messages
        flat.content, flat.surplus, flat.additional_kwargs["new"] = "changed", "changed", 1
        nested.tool_calls[0]["args"]["ids"].append(2)
        tagged.artifact[0].append(2)


@pytest.mark.parametrize("artifact", [None, ([1], {2}), date(2026, 1, 2), bytearray(b"a")])
def test_messages_that_a_run_has_loaded_are_read_again_as_if_decoded(saver, artifact):
    def insides(messages):
        return [(type(m), repr(m.__getstate__()["__dict__"]), m.__getstate__()) for m in messages]

    call = {"name": "look_up", "args": {"ids": [1, 1.0, True]}, "id": "call"}
    turn = [
        HumanMessage("flat", surplus=["kept"]),
        AIMessage("nested", tool_calls=[call]),
        ToolMessage("tagged", tool_call_id="call", artifact=artifact),
    ]
    put(
        saver,
        thread(),
        messages=[m.model_copy(update={"id": f"{n}"}) for n, m in enumerate(turn * 20)],
    )
    decoded = insides(latest(saver)["messages"])
    for _ in range(3):
        found = resume(session := Claim(saver))[1]["messages"]
        session.release()
        assert insides(found) == decoded
        for flat, nested, tagged in zip(found[::3], found[1::3], found[2::3]):
            flat.surplus.append("changed")
            nested.tool_calls[0]["args"]["ids"].append(2)
            tagged.status, tagged.additional_kwargs["new"] = "error", 1


def test_a_value_changed_in_place_after_loading_is_saved_with_the_change(saver):
    items = [text(0), [1]]
    parent = put(saver, thread(), items=items)["configurable"]["checkpoint_id"]
    session = Claim(saver)
    packer, loaded = resume(session)
    loaded["items"][1].append(2)
    session.write([pack(packer, loaded, parent=parent)])
    assert latest(saver) == {"items": [text(0), [1, 2]]}


def test_deleting_a_thread_frees_what_reading_it_had_kept():
    saver = InMemorySaver()
    tracemalloc.start()
    try:
        put(saver, thread(), items=[text(n) for n in range(1000)])
        assert latest(saver) == latest(copy.deepcopy(saver))
        saver.delete_thread("t")
        gc.collect()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 100_000


def test_packing_fixes_the_values(saver):
    values = {"small": [1], "large": [{"n": [0], "text": text(0)}, {"n": [0]}]}
    expected, session = copy.deepcopy(values), Claim(saver)
    packed = pack(session.packer("", {}), values, written=values)
    for changed in (values["small"], values["large"][0]["n"], values["large"][1]["n"]):
        changed.append(2)
    session.write([packed])
    assert latest(saver) == expected


@pytest.mark.parametrize("value", [object(), [1, object()], {"a": [text(0, 9000), print]}])
def test_an_unstorable_value_is_refused_by_key(saver, value):
    config = put(saver, thread(), n=1)
    with pytest.raises(SerializationError, match="'bad'"):
        put(saver, config, n=2, bad=value)
    with pytest.raises(SerializationError, match="'bad'"):
        saver.put_writes(config, [("n", 2), ("bad", value)], "task")
    assert latest(saver) == {"n": 1}
    assert saver.get_tuple(thread()).pending_writes == []


def test_a_plain_list_that_was_changed_in_place_is_not_taken_for_its_last_version(saver):
    session, items = Claim(saver), [{"n": [n]} for n in range(300)]
    packer = session.packer("", {})
    changes = [
        lambda: None,
        lambda: items[100]["n"].append(1),
        lambda: items.append({"n": [True]}),
        lambda: (items.append(5), items[200].update(n=[200.0])),
        lambda: items.__delitem__(slice(50, None)),
    ]
    for change in changes:
        change()
        session.write([pack(packer, {"items": items}, written=["items"])])
        assert repr(latest(saver)) == repr({"items": items})


def test_a_value_too_deep_is_refused_at_once_however_much_it_shares():
    tower = []
    for _ in range(230):
        tower = [tower, tower]
    with pytest.raises(SerializationError, match=r"'items'.*nested"):
        put(InMemorySaver(), thread(), items=[*range(20), tower])


@pytest.mark.parametrize("length", [0, 100])
def test_a_cyclic_value_is_refused(length):
    loop = list(range(length))
    loop += loop, loop, loop
    loop.append(loop)
    with pytest.raises(SerializationError, match="'loop'"):
        put(InMemorySaver(), thread(), loop=loop)


def test_a_custom_serializer_sees_small_values_too(location):
    class NoNegatives(JsonPlusSerializer):
        def dumps_typed(self, obj):
            if "-5" in repr(obj).replace(made["id"], ""):
                raise ValueError("negative")
            return super().dumps_typed(obj)

    made = checkpoint(fine=5, debt=-5)
    with open_saver(location, serde=NoNegatives()) as saver:
        with pytest.raises(SerializationError, match="'debt': negative"):
            saver.put(thread(), made, {}, {})
        assert latest(saver) is None


def test_no_state_is_stored_around_the_cipher(location):
    state = {"hush": "hush", "list": ["hush" * 300, "hush"], "dict": {"hush": ["hush" * 3000]}}
    with open_saver(location, serde=encrypted()) as saver:
        saver.put_writes(put(saver, thread(), **state), list(state.items()), "task")
        assert "hush" not in repr(saver._backend.rows("t"))


def test_turning_encryption_on_does_not_carry_plaintext_forward(database):
    log = ["hush" * 300]
    with open_saver(database) as saver:
        parent = put(saver, thread(), log=log)["configurable"]["checkpoint_id"]
    with open_saver(database, serde=encrypted()) as saver:
        session = Claim(saver)
        session.write([pack(resume(session)[0], {"log": log}, parent=parent)])
        session.release()
        saver.prune(["t"])
        assert "hush" not in repr(saver._backend.rows("t"))
        assert latest(saver) == {"log": log}


def test_marshalled_bytes_in_a_database_are_never_loaded(tmp_path):
    with open_saver(str(tmp_path / "db")) as saver:
        put(saver, thread(), n=1)
        with sqlite3.connect(tmp_path / "db") as connection:
            connection.execute("UPDATE surestep_checkpoints SET format = 'marshal'")
        connection.close()
        with pytest.raises(SerializationError, match="marshal"):
            latest(saver)


GROWTH = {
    "append": ([], lambda old, n: [*old, Note(text(n))]),
    "append small": ([], lambda old, n: [*old, *range(n * 100, n * 100 + 100)]),
    "prepend": ([], lambda old, n: [text(n), *old]),
    "replace last": ([], lambda old, n: [*old[:-1], text(n), "thinking" * 100]),
    "replace middle": ([], lambda old, n: [*old[: n // 2], text(n), *old[n // 2 + 1 :], text(-n)]),
    "trim front": ([], lambda old, n: [*old[1:], text(n), text(n + 0.5)]),
    "dict": ({}, lambda old, n: {**old, f"file {n}": text(n)}),
    "text": ("", lambda old, n: old + text(n)),
    "nested": ({"log": []}, lambda old, n: {"n": n, "log": [*old["log"], text(n)]}),
}


@pytest.mark.parametrize("shape", GROWTH)
def test_a_growing_value_takes_linear_space(shape):
    saver, config, (value, grow), sizes = InMemorySaver(), thread(), GROWTH[shape], []
    for n in range(120):
        value = grow(value, n)
        saver.put_writes(config := put(saver, config, value=value), [("value", value)], "task")
        sizes += [stored_bytes(saver)] if n % 40 == 39 else []
    # Whole copies would make the last third five times as large as the first.
    assert sizes[2] - sizes[1] < 2 * sizes[0]
    assert latest(saver) == {"value": value}


def test_a_short_text_of_many_bytes_is_one_piece():
    put(saver := InMemorySaver(), thread(), pages=["語" * 5000])
    assert len(saver._backend.rows("t")) == 2


def test_encrypted_values_are_shared_too():
    saver, config = InMemorySaver(serde=encrypted()), thread()
    for n in range(40):
        config = put(saver, config, log=[text(i) for i in range(n)])
    assert stored_bytes(saver) < 40 * 2000


@pytest.mark.parametrize("make", [str, Note, str.encode])
def test_a_large_value_is_stored_once_wherever_it_appears(saver, make):
    large = make(text(0, 300_000))
    root = put(saver, thread(), doc=large)
    once = stored_bytes(saver)
    saver.put_writes(root, [("doc", large)], "task")
    parents = {"parents": {"": root["configurable"]["checkpoint_id"]}}
    put(saver, thread(checkpoint_ns="a:1"), parents, due=[{"input": {"n": 1, "doc": large}}])
    put(saver, root, doc=large, n=2)
    assert stored_bytes(saver) < once + 10_000


ITEMS = st.one_of(
    st.integers(0, 3),
    st.integers(0, 5).map(text),
    st.integers(0, 5).map(lambda n: Note(str(n))),
    st.integers(0, 3).map(lambda n: {"rows": [text(i) for i in range(n * 6)]}),
)
EDITS = st.tuples(st.floats(0, 1.5), st.lists(ITEMS, max_size=4), st.sampled_from([1, 40]))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(EDITS, st.booleans()), max_size=8))
def test_every_checkpoint_of_an_edited_list_reads_back(steps):
    saver, value, parent, expected = InMemorySaver(), [], None, []
    session = Claim(saver)
    packer, _ = resume(session)
    for (cut, more, times), new_run in steps:
        if new_run:
            session.release()
            session = Claim(saver)
            packer, _ = resume(session)
        kept = min(int(cut * len(value)), len(value))
        new = value[:kept] + more * times
        written = ["log"] if new != value else []
        row = pack(packer, {"log": new}, parent=parent, written=written)
        session.write([row])
        value, parent = new, row[1]
        expected.append(value)
    session.release()
    history = [found.checkpoint["channel_values"]["log"] for found in saver.list(thread())]
    assert history == expected[::-1]
    saver.prune(["t"])
    assert latest(saver) == ({"log": value} if steps else None)
