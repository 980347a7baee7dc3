import datetime as dt
import enum
import itertools
import logging
import os
import re
import sqlite3
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial, wraps
from pathlib import Path
from types import ModuleType
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from surestep._values.digests import NodeIdentity, default_cache_key
from surestep.graph import START, StateGraph


def fingerprint(node):
    return NodeIdentity(node).digest()


class Point(BaseModel):
    x: int = 0


@dataclass
class Spot:
    x: int = 0


class Colour(enum.IntEnum):
    RED = 1


Pair = namedtuple("Pair", "a b")


def inputs():
    large = np.zeros(5000)
    changed = large.copy()
    changed[2500] = 1
    loop = []
    loop.append(loop)
    return [
        *(1, 1.0, True, "1", b"1", Decimal(1), Colour.RED, None, "None", 10**5000, "\ud800"),
        *([1, 2], (1, 2), {1, 2}, frozenset({1, 2}), Pair(1, 2), [[1], 2], {1: 2}, {"1": 2}, loop),
        *(["a", "b"], ["a,b"], ["a,1'b"], {"x", "y", "z"}, [], {}, (), ""),
        *(OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), Counter(a=1, b=2), {"a": 1, "b": 2}),
        *(large, changed, large.reshape(50, 100), large.astype("i8"), np.float32(1), np.int32(1)),
        *(Point(), Point(x=1), Spot(), Spot(1), {"x": 0}, Point, Spot, Path("a"), re.compile("a")),
        *(HumanMessage("hi", id="1"), HumanMessage("hi", id="2"), HumanMessage("ho", id="1")),
        AIMessage("hi", id="1"),
        *(dt.datetime(2025, 1, 1), dt.datetime(2025, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))),
        *(lambda: 1, lambda: 2),
    ]


def test_different_inputs_have_different_keys():
    keys = [default_cache_key(value) for value in inputs()]
    keys += [default_cache_key(1, 2), default_cache_key(a=1, b=2), default_cache_key()]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, 2: {"c": 3, "d": 4}}, {2: {"d": 4, "c": 3}, "a": 1}),
        ({0, 8, 16}, {16, 8, 0}),
        ([[1]] * 2, [[1], [1]]),
        (Counter("ab"), Counter("ba")),
        (defaultdict(int, a=1, b=2), defaultdict(int, b=2, a=1)),
        (Point(), Point(x=0)),
        (np.eye(3, k=1), np.asfortranarray(np.eye(3, k=1))),
    ],
)
def test_equal_inputs_have_equal_keys(one, other):
    assert default_cache_key(one) == default_cache_key(other)


def test_an_input_without_a_key_names_the_way_out():
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(TypeError, match=r"_thread\.lock.*key_func"):
        default_cache_key({"lock": threading.Lock()})
    with pytest.raises(TypeError, match=r"too deeply.*key_func"):
        default_cache_key(deep)


def closure(constant):
    return lambda state: constant


def decorated(function):
    @wraps(function)
    def wrapper(state):
        return function(state)

    return wrapper


def with_global(source):
    scope = {"__name__": "app"}
    exec(f"{source}\ndef node(state): return helper(state)", scope)
    return scope["node"]


def growing_prompt(first):
    prompt = [first]
    return lambda state: prompt.append(state) or " ".join(prompt)


def counted_setting(language):
    settings = {"language": language, "calls": 0}

    def node(state):
        settings["calls"] += 1
        return settings["language"]

    return node


def scale(state, factor, *more):
    return state * factor


@attrs.frozen
class Frozen:
    _factor: int

    def __call__(self, state):
        return state * self._factor


class Scale:
    def __init__(self, factor):
        self.factor = factor
        self.calls = 0
        self.seen = []
        self.lock = threading.Lock()

    def __call__(self, state):
        self.calls += 1
        self.seen.append(state)
        return self.add(state)

    def add(self, state):
        return state + self.factor

    def tune(self):
        self.factor += 1


def calculating(calculator):
    return lambda state: calculator.add(state)


def local_class(constant):
    class Node:
        def __call__(self, state):
            return constant

    return Node()


def chat(model, **options):
    return ChatOpenAI(model=model, api_key="none", base_url="http://127.0.0.1:9", **options)


def through_module(prompt):
    module = ModuleType("prompts")
    module.PROMPT = prompt
    return eval("lambda state: prompts.PROMPT", {"__name__": "app", "prompts": module})


def rebinding(state, factor):
    factor += 1
    return lambda: factor


def graph(constant):
    return StateGraph(Spot).add_node("a", closure({"x": constant})).add_edge(START, "a").compile()


def nodes():
    def search(query: str) -> str:
        """Search."""
        return query

    constants = [1, True, "1", [1], [2], {"a": 1}, {"a": 2}, {"x", "y"}, Point(), Point(x=1)]
    return [
        *(lambda s: s + 1, lambda s: s + 2, lambda s: s - 1, lambda s: s.a, lambda s: s.b),
        *(lambda s, n=1: n, lambda s, n=2: n, lambda s, *, n=3: n, lambda s: s in {"x", "y", "z"}),
        *map(closure, [*constants, Scale(1), Scale(2), closure(1), closure(2), chat("a")]),
        *map(closure, [chat("b"), chat("a", temperature=1), list[int], list[str], int | None]),
        *map(closure, [HumanMessage("hi"), HumanMessage("ho"), HumanMessage("hi", id="1")]),
        *(make(n) for make in (through_module, graph) for n in (1, 2)),
        *(partial(rebinding, factor=n) for n in (1, 2)),
        *map(decorated, [closure(1), closure(2)]),
        *map(cache, [closure(1), closure(2)]),
        *map(with_global, ["helper = len", "helper = lambda s: 1", "helper = lambda s: 2"]),
        *(with_global(f"N = {n}\ndef helper(s): return N") for n in (1, 2)),
        *(make(word) for make in (growing_prompt, counted_setting, local_class) for word in "ab"),
        *(partial(scale, factor=1), partial(scale, factor=2), partial(scale, 1), partial(max, 1)),
        *(partial(scale, 1, 2, 3), partial(scale, 1, 2, 4), partial(max, 2)),
        *(Scale(1), Scale(2), Scale(1).add, Scale(2).add, Scale(1).tune, Frozen(1), Frozen(2)),
        *(calculating(Scale(1)), calculating(Scale(2)), "a".join, "b".join, len, dict),
        *(RunnableLambda(closure(1)), RunnableLambda(closure(2)), tool(search)),
        *(ChatPromptTemplate([text]) | chat("a") for text in ("Shorten {x}", "Expand {x}")),
        *(chat("a").bind_tools([search]), chat("a").bind(stop=["."])),
    ]


def test_different_nodes_have_different_fingerprints():
    found = defaultdict(list)
    for node in nodes():
        found[fingerprint(node)].append(node)
    assert [same for same in found.values() if len(same) > 1] == []


def test_digests_are_the_same_in_another_process():
    program = (
        "from tests.values.test_digests import *;"
        "print(*map(default_cache_key, inputs()), *map(fingerprint, nodes()))"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        text=True,
    )
    assert there.split() == [*map(default_cache_key, inputs()), *map(fingerprint, nodes())]


CALLS = 0


def nodes_that_count_their_calls():
    count, runs, box, named, by_key, seen = 0, [], [0], {"n": 0}, Counter(), {}
    ticks, lock, log = itertools.count(), threading.Lock(), logging.getLogger("tally")

    def adds(state):
        nonlocal count
        count += 1
        return count

    def adds_globally(state):
        global CALLS
        CALLS += 1

    def appends(state):
        with lock:
            log.debug("called")
            runs.append(next(ticks))
        return len(runs)

    def adds_within(state):
        box[0] += 1
        named["n"] += 1
        return box[0], named["n"]

    def adds_by_key(state):
        by_key[state] += 1
        seen[state] = seen.get(state, 0) + 1

    class Counting:
        calls = 0

        def __call__(self, state):
            Counting.calls += 1

        def run(self, state):
            self.last = state

    return [
        *(adds, adds_globally, appends, adds_within, adds_by_key, Scale(1), Counting()),
        *(Counting().run, decorated(appends), lambda state, calls=[]: calls.append(state)),
        partial(lambda calls, state: calls.append(state), []),
    ]


@pytest.mark.parametrize("node", nodes_that_count_their_calls())
def test_counting_its_calls_does_not_change_a_node(node):
    identity = NodeIdentity(node)
    before = identity.digest()
    for _ in range(2):
        node(1)
        assert identity.digest() == before


def test_running_a_runnable_does_not_change_it():
    chain = RunnableLambda(Frozen(1)) | RunnableLambda(closure(2))
    before = fingerprint(chain)
    chain.invoke(1)
    assert fingerprint(chain) == before


def test_running_a_graph_does_not_change_it():
    used = graph(1)
    used.invoke({"x": 0})
    assert fingerprint(used) == fingerprint(graph(1))


def test_a_setting_beside_a_counter_changes_a_node():
    settings = {"language": "fr", "calls": 0}

    def node(state):
        settings["calls"] += 1
        return settings["language"]

    identity = NodeIdentity(node)
    before = identity.digest()
    node(1)
    settings["language"] = "FR".lower()
    assert identity.digest() == before
    settings["language"] = "de"
    assert identity.digest() != before


@pytest.mark.parametrize("edit", ["PROMPT = 'new'", "RATE = 3", "helper = len", "TABLE = [1]"])
def test_assigning_a_global_changes_a_node(edit):
    node = with_global(
        "PROMPT, RATE, TABLE = 'old', 2, []\nhelper = lambda s: (PROMPT, RATE, TABLE)"
    )
    identity = NodeIdentity(node)
    before = identity.digest()
    exec(edit, node.__globals__)
    assert identity.digest() != before


def test_assigning_a_closure_variable_changes_a_node():
    rate = 2
    identity = NodeIdentity(lambda state: state * rate)
    before = identity.digest()
    rate = 3
    assert identity.digest() != before


def test_what_a_node_can_reach_is_read_once():
    reads = []

    class Row:
        def __reduce_ex__(self, protocol):
            reads.append(self)
            return "row"

    shared = [Row()]
    identity = NodeIdentity(closure(shared))
    before = identity.digest()
    shared.append(Row())
    assert identity.digest() == before
    assert len(reads) == 1


def test_a_node_that_holds_too_much_shares_no_results():
    node = closure([Spot(n) for n in range(10_001)])
    identity = NodeIdentity(node)
    assert identity.digest() == identity.digest() != fingerprint(node)


def test_an_indescribable_value_is_shared_only_by_its_global_name():
    connection = sqlite3.connect(":memory:")
    assert fingerprint(closure(connection)) != fingerprint(closure(connection))
    connection.close()
    source = "helper = (n for n in ())"
    assert fingerprint(with_global(source)) == fingerprint(with_global(source))


def test_an_attribute_that_a_call_changes_does_not_hide_the_others():
    class Node:
        calls, prompt = 0, "old"

        def __call__(self, state):
            self.calls += 1

    identity = NodeIdentity(node := Node())
    first = identity.digest()
    node({})
    assert identity.digest() == first
    node.prompt = "new"
    assert identity.digest() != first


@pytest.mark.parametrize("make", [attrs.define, dataclass, lambda cls: cls])
def test_replacing_a_string_of_an_object_changes_a_node(make):
    @make
    class Settings:
        prompt: str = "old"

    identity = NodeIdentity(closure(settings := Settings()))
    first = identity.digest()
    settings.prompt = "new"
    assert identity.digest() != first
