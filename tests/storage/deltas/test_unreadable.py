"""One value that cannot be loaded leaves the others readable, and is not lost."""

import copy
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest

from surestep._core.unreadable import Unreadable
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from surestep.graph import START, StateGraph
from tests.support.savers import Claim, latest, open_saver, pack, put, resume, thread


@dataclass
class Order:
    lines: list


ORDERS = [*range(500), Order([1]), Order([str(n) * 600 for n in range(30)]), "tail"]
STRICT = JsonPlusSerializer(allowed_msgpack_modules=None)


@contextmanager
def without_the_class(saver):
    """Stand for a deploy in which `Order` cannot be loaded."""
    usual = saver.serde
    encrypts = isinstance(usual, EncryptedSerializer)
    saver.serde = EncryptedSerializer(usual.cipher, STRICT) if encrypts else STRICT
    yield
    saver.serde = usual


def test_only_the_value_at_fault_is_unreadable(saver):
    config = put(saver, thread(), n=1, orders=ORDERS, log=["x" * 900])
    saver.put_writes(config, [("n", 2), ("order", Order([])), ("log", ["y" * 900])], "task")
    put(saver, thread("other"), n=3)
    with without_the_class(saver):
        other, saved = saver.list(None)
    values = saved.checkpoint["channel_values"]
    assert other.checkpoint["channel_values"] == {"n": 3}
    assert (values["n"], values["log"]) == (1, ["x" * 900])
    assert [type(value) for _, _, value in saved.pending_writes] == [int, Unreadable, list]
    with pytest.raises(
        SerializationError, match=r"(?s)'orders' in thread 't'.*Order.*update_state"
    ):
        raise values["orders"].error


def test_a_listing_of_all_threads_goes_past_one_under_another_key(saver, caplog):
    for name in "abc":
        key = b"x" * 32 if name == "b" else b"k" * 32
        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=key)
        put(saver, put(saver, thread(name), n=0), n=1)
    found = [each.config["configurable"]["thread_id"] for each in saver.list(None, limit=3)]
    assert found == ["c", "c", "a"]
    [warning] = caplog.messages
    assert "'b'" in warning
    with pytest.raises(SerializationError, match="the key is wrong"):
        list(saver.list(thread("b")))


@pytest.mark.parametrize("encrypt", [False, True])
def test_it_is_carried_forward_for_a_later_deploy(saver, encrypt):
    if encrypt:
        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    put(saver, thread(), orders=ORDERS)
    with without_the_class(saver):
        packer, values = resume(session := Claim(saver))
        assert type(values["orders"]) is Unreadable
        session.write([pack(packer, {**values, "n": 1})])
        session.release()
        saver.prune(["t"])
    assert latest(saver) == {"orders": ORDERS, "n": 1}


def test_it_can_be_put_in_another_thread_of_another_saver(location):
    put(source := InMemorySaver(), thread(), orders=ORDERS)
    with without_the_class(source):
        values = copy.deepcopy(latest(source))
    with open_saver(location) as saver:
        put(saver, thread("copy"), **values)
        assert latest(saver, "copy") == {"orders": ORDERS}


@pytest.mark.parametrize("pickles", [False, True])
def test_no_serializer_stores_the_stand_in(pickles):
    with pytest.raises(SerializationError):
        JsonPlusSerializer(pickle_fallback=pickles).dumps_typed(Unreadable(SerializationError()))


def test_a_graph_names_it_and_lets_it_be_replaced(saver):
    class State(TypedDict):
        orders: Any
        n: int

    builder = StateGraph(State).add_node("count", lambda state: {"n": len(state["orders"])})
    graph = builder.add_edge(START, "count").compile(saver)
    graph.invoke({"orders": ORDERS}, thread())
    with without_the_class(saver):
        with pytest.raises(SerializationError, match="'orders' in thread 't'"):
            graph.get_state(thread())
        with pytest.raises(SerializationError, match="'orders' in thread 't'"):
            graph.invoke({"n": 0}, thread())
    assert graph.get_state(thread()).values["orders"] == ORDERS
    with without_the_class(saver):
        assert graph.invoke({"orders": [1]}, thread()) == {"orders": [1], "n": 1}
