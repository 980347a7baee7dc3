"""Each ``CONFIG_KEY_*`` constant does what it does on LangGraph, or warns that it does nothing."""

import warnings

import pytest
from langgraph._internal import _constants as theirs

from surestep.cache.memory import InMemoryCache
from surestep.checkpoint.memory import InMemorySaver
from surestep.compat._names import find
from surestep.runtime import Runtime
from surestep.types import CachePolicy
from tests.support.graphs import chain, counts, logs, thread

NAMES = {name.removeprefix("CONFIG_KEY_") for name in vars(theirs) if "CONFIG_KEY_" in name}
GIVEN_BY_CALLERS = {"CACHE", "DURABILITY", "RUNNER_SUBMIT"}


def key(name):
    return find("surestep.pregel.main", f"CONFIG_KEY_{name}")


@pytest.mark.parametrize("name", sorted(NAMES - GIVEN_BY_CALLERS))
def test_a_node_finds_the_key_in_its_config_or_is_warned(name):
    def look(state, config):
        return {"value": key(name) in config["configurable"]}

    with warnings.catch_warnings(record=True, action="always") as caught:
        found = chain(look=look).compile(InMemorySaver()).invoke({}, thread())["value"]
    said = [(w.filename, str(w.message).partition(".")[0]) for w in caught]
    warning = __file__, f"surestep neither reads nor sets CONFIG_KEY_{name}"
    assert said == ([] if found else [warning])


def test_a_caller_who_gives_an_unused_key_is_warned():
    with pytest.warns(UserWarning, match="CONFIG_KEY_STRICT_RESUME"):
        chain(a=logs("a")).compile().invoke({}, {"configurable": {key("STRICT_RESUME"): True}})


def test_a_caller_gives_a_saver_and_a_runtime():
    saver, runtime = InMemorySaver(), Runtime(context="Ann")
    graph = chain(a=lambda state, runtime: {"value": runtime.context}).compile()
    graph.invoke({}, thread(**{key("CHECKPOINTER"): saver, key("RUNTIME"): runtime}))
    assert saver.get(thread())["channel_values"]["value"] == "Ann"


def test_a_caller_gives_a_cache():
    graph = chain(a=counts()).set_node_defaults(cache_policy=CachePolicy()).compile()
    config = {"configurable": {key("CACHE"): InMemoryCache()}}
    assert [graph.invoke({}, config)["log"] for _ in range(2)] == [[1], [1]]


@pytest.mark.parametrize(("keyword", "checkpoints"), [(None, 1), ("sync", 3)])
def test_a_caller_gives_a_durability_unless_the_keyword_does(keyword, checkpoints):
    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.invoke({}, thread(**{key("DURABILITY"): "exit"}), durability=keyword)
    assert len([*graph.get_state_history(thread())]) == checkpoints
