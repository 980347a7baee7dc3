"""Cache, store and drawing. Each docstring is a promise."""

import socket
import time
from typing import Literal

import pytest

from surestep.cache.memory import InMemoryCache
from surestep.graph import END, START, StateGraph
from surestep.store.memory import InMemoryStore
from surestep.types import CachePolicy, Command
from tests.support.promises import Box, Log, in_sequence, logs


def test_shared_cache_keeps_different_callables_apart():
    """Nodes that run different code never get each other's cached results."""

    class Upper:
        def __call__(self, state):
            return {"value": state["value"].upper()}

    class Reverse:
        def __call__(self, state):
            return {"value": state["value"][::-1]}

    cache = InMemoryCache()

    def result(node):
        builder = StateGraph(Box).add_node("edit", node, cache_policy=CachePolicy())
        return builder.add_edge(START, "edit").compile(cache=cache).invoke({"value": "abc"})

    assert [result(Upper()), result(Reverse())] == [{"value": "ABC"}, {"value": "cba"}]


def test_store_lists_only_namespaces_that_hold_items():
    """The store lists a namespace only while it holds an item; reading never creates one."""
    store = InMemoryStore()
    store.put(("recipes",), "soup", {"serves": 2})

    assert store.get(("missing",), "anything") is None
    assert store.list_namespaces() == [("recipes",)]


def test_store_update_keeps_the_creation_time():
    """Putting to an existing key moves updated_at and leaves created_at alone."""
    store = InMemoryStore()
    store.put(("recipes",), "soup", {"serves": 2})
    created_at = store.get(("recipes",), "soup").created_at
    time.sleep(0.02)
    store.put(("recipes",), "soup", {"serves": 4})

    item = store.get(("recipes",), "soup")
    assert item.created_at == created_at < item.updated_at


def test_graph_mixing_command_and_conditional_edges_can_be_drawn():
    """A node may reach one target both by Command and by a labelled edge and still be drawn."""

    def review(state) -> Command[Literal["revise"]]:
        return Command(goto="revise")

    builder = in_sequence(Log, review=review).add_node("revise", logs("revise"))
    builder.add_conditional_edges("review", lambda state: "ok", {"redo": "revise", "ok": END})

    edges = {(edge.source, edge.target) for edge in builder.compile().get_graph().edges}
    assert {(START, "review"), ("review", "revise"), ("review", END)} <= edges


def test_mermaid_text_needs_no_network(monkeypatch):
    """A graph's Mermaid text is produced without opening a connection."""

    def refuse(*args, **kwargs):
        pytest.fail("drawing tried to use the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)

    graph = in_sequence(Log, first=logs(1), second=logs(2)).compile()
    assert "first --> second" in graph.get_graph().draw_mermaid()
