"""A value is stored as it then is, whatever was done to it in place, and in linear space."""

import copy
import operator
import os
import pickle
import random
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from itertools import count
from typing import Annotated, Any, TypedDict
from unittest import mock
from uuid import UUID, uuid4

import attrs
import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import BaseModel, Field

from surestep._storage.serializer.registry import REGISTERED, register_type
from surestep.checkpoint.base import BaseCheckpointSaver
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.graph import START, MessagesState, StateGraph
from tests.support.savers import Claim, latest, open_saver, pack, resume, stored_bytes, thread

whole = JsonPlusSerializer().dumps_typed


@dataclass
class Note:
    body: Any
    more: list = field(default_factory=list)


class Memo(Note):
    pass


@attrs.define
class Slotted:
    body: Any


class Model(BaseModel):
    body: Any = None


class Letter(StrEnum):
    A = "a"


class Salted:
    """A serializer that never writes the same bytes twice."""

    def dumps_typed(self, obj):
        return "salted", os.urandom(4) + pickle.dumps(obj)

    def loads_typed(self, data):
        return pickle.loads(data[1][4:])


class Mirror:
    """A cipher that is quick, and never writes the same bytes twice."""

    def encrypt(self, plaintext):
        return "mirror", os.urandom(4) + plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[4:][::-1]


def encrypted():
    return EncryptedSerializer(Mirror())


NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
LOOKALIKES = [
    (1, 1.0),
    (1, True),
    (0.0, -0.0),
    (float("nan"), None),
    ("a", Letter.A),
    (b"a", bytearray(b"a")),
    ({1}, frozenset({1})),
    ({1: "a"}, {True: "a"}),
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    (Decimal("1.0"), Decimal("1.00")),
    (NOON, NOON.astimezone(timezone(timedelta(hours=1)))),
    (NOON, NOON.replace(fold=1)),
    (UUID(int=1), UUID(int=2)),
    (np.zeros(2), np.zeros(2, dtype=int)),
    (np.zeros(4), np.zeros((2, 2))),
    (np.zeros(1).tobytes(), np.zeros(1)),
    (Note(1), Slotted(1)),
]
HOLDERS = [lambda x: {"body": x}, Note, Slotted, lambda x: Model(body=x)]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("loaded", [False, True])
def test_an_item_is_not_taken_for_one_that_looks_like_it(hold, loaded):
    for old, new in LOOKALIKES:
        saver, items = InMemorySaver(), [hold([n]) for n in range(150)]
        items[10] = hold(old)
        session = Claim(saver)
        packer = resume(session)[0]
        session.write([pack(packer, {"items": items}, written=["items"])])
        if loaded:
            session.release()
            packer, values = resume(session := Claim(saver))
            items = values["items"]
        items[10] = hold(new)
        session.write([pack(packer, {"items": items}, written=["items"])])
        assert whole(latest(saver)["items"]) == whole(items)


def make(rng, depth=2):
    if not depth or rng.random() < 0.2:
        text = rng.randbytes(rng.choice([4, 4, 40, 400])).hex()
        return rng.choice([text, text, copy.deepcopy(rng.choice(rng.choice(LOOKALIKES)))])
    if rng.random() < 0.05:
        return [{"n": [n]} for n in range(rng.choice([20, 400]))]
    inner = make(rng, depth - 1)
    return rng.choice([*HOLDERS, lambda x: [x], lambda x: AIMessage("hi", extra=x)])(inner)


def change(rng, value):
    """Change something at a random depth, and tell whether there was anything to change."""
    if isinstance(value, np.ndarray):
        value += 1
    elif isinstance(value, BaseMessage):
        value.additional_kwargs["n"] = rng.choice([1, 1.0, True])
    elif isinstance(value, Note | Slotted | Model):
        if rng.random() < 0.1 or not change(rng, value.body):
            value.body = make(rng)
    elif isinstance(value, dict) and value:
        key = rng.choice(list(value))
        if rng.random() < 0.2:
            value[key] = value.pop(key)
        elif not change(rng, value[key]):
            value[key] = make(rng)
    elif isinstance(value, list):
        at = rng.randrange(len(value) or 1)
        if not (value and rng.random() < 0.7 and change(rng, value[at])):
            at = rng.choice([at, len(value)])
            value[at : at + rng.randrange(3)] = [make(rng) for _ in range(rng.randrange(4))]
    else:
        return False
    return True


@pytest.mark.parametrize("serde", [JsonPlusSerializer, encrypted, Salted])
@pytest.mark.parametrize("seed", range(int(os.environ.get("SURESTEP_SEEDS", 1))))
def test_every_checkpoint_is_what_storing_each_value_whole_would_give(location, serde, seed):
    rng, expected = random.Random(seed), []
    values = {
        "list": [make(rng) for _ in range(40)],
        "plain": [{"n": [n], "m": 1} for n in range(300)],
        "short": [Note(n) for n in range(4)],
        "dict": {str(n): make(rng) for n in range(20)},
        "chat": [AIMessage("hi", id=str(n), extra=[n]) for n in range(60)],
        "record": Model(body=Note([make(rng) for _ in range(40)])),
    }
    with open_saver(location, serde=serde()) as saver:
        for _ in range(3):
            session = Claim(saver)
            packer, loaded = resume(session)
            values = loaded or values
            for _ in range(5):
                for key in rng.choices(list(values), k=3):
                    change(rng, values[key])
                row = pack(packer, values, written=values)
                at_checkpoint = whole(values)
                change(rng, values[key])
                session.write([row, *packer.writes(row[1], "task", "", [(key, values[key])])])
                expected.append((at_checkpoint, whole(values[key])))
            session.release()
        found = [
            (whole(saved.checkpoint["channel_values"]), whole(saved.pending_writes[0][2]))
            for saved in saver.list(thread())
        ]
    assert found[::-1] == expected


class ByVersion(BaseCheckpointSaver):
    """Stores a value only when it has a new version, as many third-party savers do."""

    def __init__(self):
        super().__init__()
        self.inner, self.blobs = InMemorySaver(), {}

    def put(self, config, checkpoint, metadata, new_versions):
        values = checkpoint["channel_values"]
        for key in new_versions.keys() & values.keys():
            self.blobs[key, new_versions[key]] = self.serde.dumps_typed(values[key])
        bare = {**checkpoint, "channel_values": dict.fromkeys(values)}
        return self.inner.put(config, bare, metadata, new_versions)

    def put_writes(self, *args, **kwargs):
        self.inner.put_writes(*args, **kwargs)

    def get_tuple(self, config):
        if saved := self.inner.get_tuple(config):
            values, versions = (saved.checkpoint[k] for k in ("channel_values", "channel_versions"))
            values.update({k: self.serde.loads_typed(self.blobs[k, versions[k]]) for k in values})
        return saved


class Chat(MessagesState):
    document: list
    turns: int


def check_redaction(saver, reply):
    def redact(state):
        state["messages"][20].content = "my card is ****"
        return reply

    quiet = StateGraph(Chat).add_node("a", lambda state: {}).add_edge(START, "a").compile(saver)
    graph = StateGraph(Chat).add_node("a", redact).add_edge(START, "a").compile(saver)
    messages = [HumanMessage(f"my card is {n}") for n in range(50)]
    quiet.invoke({"messages": messages, "document": ["text"]}, thread())
    returned = graph.invoke({}, thread())
    assert returned["messages"][20].content == "my card is ****"
    assert graph.get_state(thread()).values == returned


@pytest.mark.parametrize("reply", [{"turns": 1}, {"messages": ["done"]}])
def test_a_redacted_message_is_stored_redacted(saver, reply):
    check_redaction(saver, reply)


@pytest.mark.parametrize("reply", [{"turns": 1}, {"messages": ["done"]}])
def test_a_third_party_saver_is_told_of_what_changed_and_of_nothing_else(reply):
    check_redaction(saver := ByVersion(), reply)
    assert [key for key, _ in saver.blobs].count("document") == 1


@pytest.mark.parametrize("make_saver", [InMemorySaver, ByVersion])
def test_a_record_is_not_taken_for_one_of_another_class(make_saver):
    class State(TypedDict):
        held: Any
        items: list

    def recast(state):
        for record in (state["held"], state["items"][5]):
            record.__class__ = Memo

    builder = StateGraph(State).add_node(recast).add_edge(START, "recast")
    graph = builder.compile(make_saver())
    returned = graph.invoke({"held": Note(1), "items": [Note(n) for n in range(20)]}, thread())
    assert graph.get_state(thread()).values == returned


@pytest.mark.parametrize("serde", [JsonPlusSerializer, Salted])
def test_whatever_the_serializer_reads_of_a_message_is_compared(serde):
    saver = InMemorySaver(serde=serde())
    messages = [AIMessage("hi", id=str(n)) for n in range(20)]
    packer = (session := Claim(saver)).packer("", {})
    for name, value in [("content", "hi"), ("name", None), ("surplus", 1), ("surplus", True)]:
        setattr(messages[5], name, value)
        session.write([pack(packer, {"messages": messages}, written=["messages"])])
        stored = latest(saver)["messages"][5]
        expected = saver.serde.loads_typed(saver.serde.dumps_typed(messages[5]))
        assert (repr(stored), stored.model_fields_set) == (
            repr(expected),
            expected.model_fields_set,
        )


def test_a_message_class_that_is_registered_is_loaded_by_its_function_every_time():
    loads = count()
    with mock.patch.dict(REGISTERED):
        register_type(
            HumanMessage, lambda m: m.id, lambda id: HumanMessage(f"{next(loads)}", id=id)
        )
        builder = StateGraph(MessagesState).add_node("a", lambda state: {}).add_edge(START, "a")
        graph = builder.compile(InMemorySaver())
        graph.invoke({"messages": ["hi"] * 20}, thread())
        turns = [graph.invoke({"messages": []}, thread()) for _ in range(4)]
    assert len({turn["messages"][0].content for turn in turns}) == 4


@pytest.mark.parametrize("seed", range(5))
def test_a_message_is_stored_as_it_is_at_the_checkpoint_and_not_as_it_was_written(seed):
    rng, chat = random.Random(seed), []
    packer = (session := Claim(saver := InMemorySaver())).packer("", {})
    for step in range(60):
        new = [AIMessage("hi", id=f"{step}.{n}") for n in range(rng.randint(1, 4))]
        packer.writes("checkpoint", "task", "", [("chat", new)])
        chat += rng.sample(new, rng.randint(1, len(new)))
        if rng.random() < 0.3:
            change(rng, rng.choice([*new, rng.choice(chat)]))
        session.write([pack(packer, {"chat": chat}, written=["chat"])])
        assert whole(latest(saver)["chat"]) == whole(chat)


def test_lists_whose_messages_have_the_same_ids_are_kept_apart():
    chats = {key: [HumanMessage(key, id=str(n)) for n in range(20)] for key in ("one", "two")}
    packer = (session := Claim(saver := InMemorySaver())).packer("", {})
    for _ in range(2):
        session.write([pack(packer, chats, written=chats)])
        assert latest(saver) == chats


@pytest.mark.parametrize("hold", [lambda log: log, *HOLDERS, lambda log: Note(Model(body=log))])
@pytest.mark.parametrize("item", [str, Note, HumanMessage])
def test_a_growing_list_takes_linear_space_whatever_holds_it(hold, item):
    class State(TypedDict):
        held: Any

    log, sizes, saver = [], [], InMemorySaver()
    builder = StateGraph(State).add_node("a", lambda state: {"held": hold(log)})
    graph = builder.add_edge(START, "a").compile(saver)
    for turn in range(60):
        log.append(item(random.Random(turn).randbytes(2000).hex()))
        graph.invoke({}, thread())
        sizes += [stored_bytes(saver)] if turn % 20 == 19 else []
    # Whole copies would make the last third five times as large as the first.
    assert sizes[2] - sizes[1] < 2 * sizes[0]
    assert latest(saver)["held"] == hold(log)


def test_a_serializer_that_never_repeats_itself_stores_each_item_a_few_times_at_most():
    class State(TypedDict):
        log: Annotated[list, operator.add]
        document: Note

    saver, numbers = InMemorySaver(serde=Salted()), count()
    builder = StateGraph(State).add_node("a", lambda state: {"log": [f"{next(numbers):2000}"]})
    graph = builder.add_edge(START, "a").compile(saver)
    graph.invoke({"document": Note("x" * 50_000)}, thread())
    for _ in range(60):
        graph.invoke({}, thread())
    assert stored_bytes(saver) < 3 * (50_000 + 60 * 2000)


@pytest.fixture
def encoded(monkeypatch):
    """The bytes of each value that the default serializer is asked to write."""
    written, dumps = [], JsonPlusSerializer.dumps_typed

    def record(self, value):
        written.append((result := dumps(self, value))[1])
        return result

    monkeypatch.setattr(JsonPlusSerializer, "dumps_typed", record)
    return written


def test_a_turn_encodes_only_the_new_messages(encoded, saver):
    builder = StateGraph(MessagesState).add_node("a", lambda state: {"messages": ["new"]})
    graph = builder.add_edge(START, "a").compile(saver)
    graph.invoke({"messages": [f"old {n}" for n in range(100)]}, thread())
    encoded.clear()
    for _ in range(3):
        graph.invoke({"messages": ["new"]}, thread())
    assert b"new" in b"".join(encoded)
    assert b"old" not in b"".join(encoded)


def page(n, size=1000):
    return random.Random(n).randbytes(size // 2).hex()


LARGE_VALUES = {
    "files": lambda: {f"/{n}": {"content": page(n)} for n in range(1000)},
    "long files": lambda: {f"/{n}": {"content": page(n, 20_000)} for n in range(50)},
    "records": lambda: [{"n": n, "text": page(n, 100)} for n in range(8000)],
    "documents": lambda: [Document(page(n)) for n in range(1000)],
    "models": lambda: [Model(body=page(n, 100)) for n in range(5000)],
    "images": lambda: [HumanMessage([{"base64": page(n, 300_000)}]) for n in range(12)],
    "model": lambda: Model(body=Note([Model(body=page(n)) for n in range(1000)])),
    "text": lambda: page(0, 2_000_000),
    "bytes": lambda: page(0, 2_000_000).encode(),
    "array": lambda: np.arange(300_000),
}


@pytest.mark.parametrize("kind", LARGE_VALUES)
def test_only_what_lies_near_a_change_is_encoded_again(kind, encoded, tmp_path):
    def cost_of_checkpoint():
        encoded.clear()
        session.write([pack(packer, values)])
        return sum(map(len, encoded))

    with open_saver(str(tmp_path / "db")) as saver:
        values = {"held": LARGE_VALUES[kind]()}
        packer = (session := Claim(saver)).packer("", {})
        whole_cost = cost_of_checkpoint()
        assert cost_of_checkpoint() < whole_cost / 200
        session.release()
        packer, values = resume(session := Claim(saver))
        assert cost_of_checkpoint() < whole_cost / 200
        if isinstance(held := values["held"], list | dict):
            del held[0 if isinstance(held, list) else "/0"]
            assert cost_of_checkpoint() < whole_cost / 10
        session.release()
        assert whole(latest(saver)) == whole(values)


@pytest.mark.parametrize("item", [HumanMessage, Document, Note])
def test_an_item_is_encoded_once_for_its_write_and_the_checkpoint(item, encoded):
    class State(TypedDict):
        log: Annotated[list, operator.add]

    builder = StateGraph(State).add_node("a", lambda state: {"log": [item("reply"), item("more")]})
    graph = builder.add_edge(START, "a").compile(InMemorySaver())
    graph.invoke({"log": [item("old")] * 10}, thread())
    assert b"".join(encoded).count(b"reply") == 1


@pytest.mark.parametrize("moment", range(24))
def test_a_change_made_while_a_list_is_being_stored_is_stored_the_next_time(moment):
    class Meddling(JsonPlusSerializer):
        def dumps_typed(self, obj):
            if next(calls) == moment:  # As a node in another OS thread might.
                items[0].more.append("changed")
            return super().dumps_typed(obj)

    # The serializer is also called in the midst of each comparison, about the enum.
    calls, items = count(), [Note(f"{n}" * 1000) for n in range(6)]
    items[3].more.append(Letter.A)
    packer = (session := Claim(saver := InMemorySaver(serde=Meddling()))).packer("", {})
    session.write([pack(packer, {"items": items}) for _ in range(40)])
    assert latest(saver)["items"][0].more == ["changed"]


def test_an_excluded_field_of_a_large_model_is_not_stored():
    class Account(BaseModel):
        log: list[str]
        passphrase: str = Field("", exclude=True)

    saver, account = InMemorySaver(), Account(log=["x" * 9000, "y" * 9000], passphrase="hush")
    packer = (session := Claim(saver)).packer("", {})
    session.write([pack(packer, {"account": account}, written=["account"])])
    assert "hush" not in repr(saver._backend.rows("t"))
    assert latest(saver)["account"].log == account.log


@pytest.mark.parametrize("hold", [lambda item: item, lambda item: AIMessage("", extra=item)])
def test_a_random_default_of_a_new_field_is_stored_as_the_run_saw_it(monkeypatch, hold):
    def deploy(*fields):
        cls = make_dataclass("Deployed", ["n", *fields], namespace={"__module__": __name__})
        monkeypatch.setitem(globals(), "Deployed", cls)
        return cls

    class State(TypedDict):
        items: list
        n: int

    builder = StateGraph(State).add_node("a", lambda state: {"n": 1}).add_edge(START, "a")
    graph, old = builder.compile(InMemorySaver()), deploy()
    graph.invoke({"items": [hold(old(n)) for n in range(40)]}, thread())
    deploy(("id", Any, field(default_factory=uuid4)))
    returned = graph.invoke({"n": 0}, thread())
    assert repr(returned["items"]).count("UUID(") == 40
    assert graph.get_state(thread()).values == returned


def test_an_item_that_was_added_alone_can_be_changed_in_place():
    saver, items = InMemorySaver(), []
    packer = (session := Claim(saver)).packer("", {})
    for n in range(40):
        items.append(Note(n))
        for _ in range(2):
            session.write([pack(packer, {"items": items}, written=["items"])])
            assert latest(saver) == {"items": items}
            items[-1].more.append(n)
