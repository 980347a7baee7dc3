"""Across a network, round trips are what a call costs. They can be counted exactly."""

from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessage

from surestep.checkpoint.postgres import PostgresSaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.types import Command, interrupt
from tests.support.proxy import Proxy
from tests.support.savers import thread

HELLO = {"messages": [("human", "Hello. " * 100)]}


@pytest.fixture(params=["postgres_url", "pgbouncer_url"])
def proxy(request):
    with Proxy(request.getfixturevalue(request.param)) as proxy:
        yield proxy


@contextmanager
def agent(proxy, *, asks=False):
    """Give a graph with the steps of a turn that calls a tool, as a new process would have it."""

    def say(state):
        return {"messages": [AIMessage(f"{len(state['messages'])} " * 200)]}

    def tool(state):
        return say(state) if not asks or interrupt("Call it?") else None

    builder = StateGraph(MessagesState).add_sequence([("ask", say), tool, ("answer", say)])
    with PostgresSaver(proxy.url, pool_size=1, lease=600) as saver:
        saver.get_tuple(thread("another"))  # This connects, and looks at the tables.
        yield builder.add_edge(START, "ask").compile(saver)


def trips(proxy, call, *args, **kwargs):
    before = proxy.trips
    call(*args, **kwargs)
    return proxy.trips - before


@pytest.fixture(autouse=True)
def no_heartbeat(monkeypatch):
    monkeypatch.setattr("surestep._storage.ownership.heartbeat._BEAT", 60)


@pytest.fixture
def long_chat(proxy):
    with agent(proxy) as graph:
        for _ in range(20):
            graph.invoke(HELLO, thread())
        return graph.get_state(thread()).values


def test_a_turn(proxy, long_chat):
    with agent(proxy) as graph:
        assert trips(proxy, graph.invoke, HELLO, thread()) == 5
        assert trips(proxy, graph.invoke, HELLO, thread()) == 5


def test_an_approval(proxy):
    with agent(proxy, asks=True) as graph:
        assert trips(proxy, graph.invoke, HELLO, thread()) == 4
        assert trips(proxy, graph.invoke, Command(resume=True), thread()) == 4


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda graph: graph.get_state(thread()), 1),
        (lambda graph: list(graph.get_state_history(thread(), limit=10)), 1),
        (lambda graph: graph.update_state(thread(), HELLO), 2),
    ],
    ids=["get_state", "history", "update_state"],
)
def test_a_call_in_a_new_process(proxy, long_chat, call, expected):
    with agent(proxy) as graph:
        assert trips(proxy, call, graph) == expected
        assert graph.get_state(thread()).values["messages"][:80] == long_chat["messages"]


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("sent", [b"__start__", b"~__pregel_pull, answer"])
def test_what_shares_a_trip_is_applied_once_when_the_reply_is_lost(proxy, sent, delivered):
    with agent(proxy) as graph:
        graph.invoke(HELLO, thread())
        proxy.cut_at(sent, delivered=delivered)
        assert len(graph.invoke(HELLO, thread())["messages"]) == 8
        assert not proxy.cuts
        assert len(list(graph.get_state_history(thread()))) == 10
        assert len(graph.invoke(HELLO, thread())["messages"]) == 12
