"""Which graph a node is taken to run, as far as its code tells, and which runs in a namespace."""

import operator
from functools import partial, wraps

import pytest
from langchain_core.runnables import RunnableLambda

from surestep._engine.program import graph_at, without_ids
from tests.support.graphs import chain, logs

leaf = chain(a=logs("a")).compile()
other = RunnableLambda(lambda state: state)


def calls(state):
    return leaf.invoke(state)


async def awaits(state):
    return await leaf.ainvoke(state)


def decorated(function, times=1):
    @wraps(function)
    def wrapper(state):
        return function(state)

    return wrapper if times == 1 else decorated(wrapper, times - 1)


def found_in(node):
    return dict(chain(node=node).compile().get_subgraphs()).get("node")


@pytest.mark.parametrize(
    "node",
    [
        pytest.param(RunnableLambda(calls), id="sync lambda"),
        pytest.param(RunnableLambda(awaits), id="async lambda"),
        pytest.param(leaf.with_retry(), id="binding"),
        pytest.param(leaf | other, id="first"),
        pytest.param(other | leaf | other, id="middle"),
        pytest.param(other | leaf, id="last"),
        pytest.param(decorated(calls), id="decorated"),
    ],
)
def test_a_graph_is_found_through_what_wraps_it(node):
    assert found_in(node) is leaf


def test_the_search_goes_four_levels_deep():
    assert found_in(decorated(calls, times=3)) is leaf
    assert found_in(decorated(calls, times=4)) is None


def test_a_function_that_is_too_deep_on_one_path_is_searched_on_another():
    assert found_in(partial(decorated(calls, times=3), fallback=calls)) is leaf


def test_a_builtin_has_no_code_to_search():
    assert found_in(partial(operator.itemgetter("value"))) is None


def test_a_variable_that_is_not_yet_assigned_is_passed_over():
    def node(state):
        return leaf.invoke(later)

    assert found_in(node) is leaf
    later = {}


middle = chain(**{"leaf": leaf, "7": leaf, "plain": logs("plain")}).compile()
root = chain(middle=middle).compile()


@pytest.mark.parametrize(
    ("namespace", "graph"),
    [
        ("", root),
        ("middle:id", middle),
        ("middle:id|leaf:id", leaf),
        ("middle|leaf", leaf),
        ("middle:id|1", middle),
        ("middle:id|12|leaf:id", leaf),
        ("middle|7", leaf),
        ("middle:id|0.1|leaf:id", leaf),
        ("middle:id|plain:id", None),
        ("middle:id|gone:id", None),
        ("middle:id|2fa:id", None),
    ],
)
def test_the_graph_of_a_namespace(namespace, graph):
    assert graph_at(root, namespace) is graph


def test_a_namespace_without_ids_keeps_its_names_and_call_numbers():
    assert without_ids("remembers|node:id|1|inner:id") == "remembers|node|1|inner"
