"""Which tasks are cached, under which keys, and how a cached result is shown."""

import pytest

from surestep.cache.memory import InMemoryCache
from surestep.func import entrypoint, task
from surestep.graph import START, StateGraph
from surestep.nodes import drive, in_parallel
from surestep.types import CachePolicy
from tests.support.graphs import Log, logs

CACHED = {"__metadata__": {"cached": True}}


class WatchedCache(InMemoryCache):
    def __init__(self):
        super().__init__()
        self.asked = []

    def get(self, keys):
        self.asked += [namespace for namespace, _ in keys]
        return super().get(keys)


def fail(state):
    raise KeyError


def branch(state):
    async def echo(item):
        return item

    return {"log": drive(in_parallel(echo, "xy", "xy", blocking=True))}


@pytest.mark.parametrize("node", [fail, branch])
def test_policy_of_a_graph_is_for_its_nodes_and_not_its_input_handlers_or_branches(node):
    builder = StateGraph(Log).add_node("a", node, error_handler=logs("handled"))
    graph = builder.add_conditional_edges(START, lambda state: "a").compile(cache=WatchedCache())
    graph.cache_policy = CachePolicy()
    graph.invoke({})
    assert graph.cache.asked == [("__pregel_ns_writes", f"{__name__}.{node.__name__}", "a")]


@pytest.mark.parametrize("suffix", ["text", b"bytes", "half of a pair: \ud83d"], ids=ascii)
def test_key_function_of_a_task_takes_its_arguments(suffix):
    @task(cache_policy=CachePolicy(key_func=lambda word, *, times: suffix * times))
    def repeat(word, *, times):
        return word * times

    @entrypoint(cache=InMemoryCache())
    def main(calls):
        return [repeat(word, times=times).result() for word, times in calls]

    assert list(main.stream([("a", 1), ("b", 1), ("b", 2)])) == [
        {"repeat": "a"},
        {"repeat": "a", **CACHED},
        {"repeat": "bb"},
        {"main": ["a", "a", "bb"]},
    ]


def test_cached_result_is_the_nodes_own_and_not_its_handlers():
    builder = StateGraph(Log).add_edge(START, "a")
    builder.add_node("a", logs("a"), cache_policy=CachePolicy(), error_handler=logs("handled"))
    graph = builder.compile(cache=InMemoryCache())
    graph.invoke({})
    assert list(graph.stream({})) == [{"a": {"log": ["a"]}, **CACHED}]
