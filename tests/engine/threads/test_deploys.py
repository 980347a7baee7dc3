"""A thread is paused, the code changes, and the thread goes on."""

import dataclasses
import operator
import sys
import types
from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import InvalidUpdateError, SerializationError
from surestep.graph import START, StateGraph
from surestep.types import Command, Overwrite, Send
from tests.support.graphs import Log, asks, chain, logs, parallel, thread


def joining(sources, saver, defer=False):
    builder = parallel(fetch=logs("fetch"), early=logs("early")).add_node("ask", asks("ok?"))
    builder.add_node("ship", logs("ship"), defer=defer).add_node("late", logs("late"))
    builder.add_edge("early", "ask").add_edge("ask", "late")
    return builder.add_edge(sources, "ship").compile(saver)


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize(
    "sources",
    [["ask", "fetch"], ["fetch"], ["ask"], "ask", ["fetch", "ask", "late"], ["late", "fetch"]],
)
def test_a_changed_join_still_reaches_its_target_once(sources, defer):
    saver = InMemorySaver()
    joining(["fetch", "ask"], saver, defer).invoke({}, thread())
    log = joining(sources, saver, defer).invoke(Command(resume="yes"), thread())["log"]
    assert log.count("ship") == 1


@pytest.mark.parametrize("sources", [["fetch", "ask", "early"], "fetch"])
def test_a_join_that_can_no_longer_complete_is_an_error_with_a_way_out(sources):
    saver = InMemorySaver()
    joining(["fetch", "ask"], saver).invoke({}, thread())
    graph = joining(sources, saver)
    for input in (Command(resume="yes"), None):
        with pytest.raises(InvalidUpdateError, match=r"not reached node 'ship'.*goto='ship'"):
            graph.invoke(input, thread())
    assert graph.invoke(Command(goto="ship"), thread())["log"][-2:] == ["late", "ship"]


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path):
    if request.param == "memory":
        yield InMemorySaver()
    else:
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            yield saver


@pytest.fixture
def shop(monkeypatch):
    """A module whose class a deploy can remove."""
    module = types.ModuleType("shop")
    module.Order = dataclasses.make_dataclass("Order", ["quantity"])
    module.Order.__module__ = "shop"
    monkeypatch.setitem(sys.modules, "shop", module)
    return module


def deploy(shop):
    order = vars(shop).pop("Order")
    order.__qualname__ = order.__name__ = "Gone"
    return order


def paused_with(update, saver, shop):
    graph = chain(make=lambda s: None if s["log"] else update, ask=asks("ok?")).compile(saver)
    graph.invoke({}, thread())
    deploy(shop)
    return graph


def test_a_value_that_cannot_be_loaded_is_named_and_never_reaches_a_node(saver, shop):
    graph = paused_with({"value": shop.Order(2), "log": ["made"]}, saver, shop)
    calls = (
        lambda: graph.get_state(thread()),
        lambda: graph.invoke(Command(resume="yes"), thread()),
        lambda: graph.invoke({"log": ["new"]}, thread()),
    )
    for call in calls:
        with pytest.raises(SerializationError, match="'value'"):
            call()


@pytest.mark.parametrize("how", ["edit", "input", "command"])
def test_it_can_be_replaced(saver, shop, how):
    graph = paused_with({"value": shop.Order(2), "log": ["made"]}, saver, shop)
    if how == "edit":
        graph.update_state(thread(), {"value": 1})
    else:
        graph.invoke({"value": 1} if how == "input" else Command(update={"value": 1}), thread())
    assert graph.invoke(Command(resume="yes"), thread()) == {"value": 1, "log": ["made", "yes"]}


def test_under_a_reducer_only_an_overwrite_replaces_it(saver, shop):
    graph = paused_with({"log": [shop.Order(2)]}, saver, shop)
    with pytest.raises(SerializationError, match=r"'log'.*Overwrite"):
        graph.invoke({"log": ["new"]}, thread())
    graph.update_state(thread(), {"log": Overwrite(["new"])})
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["new", "yes"]}


def test_under_a_key_that_the_schema_has_lost_it_is_no_obstacle_and_is_kept(saver, shop):
    order = shop.Order
    before = paused_with({"value": order(2), "log": ["made"]}, saver, shop)

    class Smaller(TypedDict):
        log: Annotated[list, operator.add]

    after = chain(Smaller, make=logs("made"), ask=asks("ok?")).compile(saver)
    assert after.invoke(Command(resume="yes"), thread()) == {"log": ["made", "yes"]}
    shop.Order, order.__qualname__, order.__name__ = order, "Order", "Order"
    assert before.get_state(thread()).values["value"] == order(2)


def test_new_input_gets_past_a_send_that_cannot_be_loaded(saver, shop):
    builder = StateGraph(Log).add_node("ask", asks("ok?"))
    builder.add_conditional_edges(START, lambda s: [] if s["log"] else Send("ask", shop.Order(2)))
    graph = builder.compile(saver)
    graph.invoke({}, thread())
    deploy(shop)
    with pytest.raises(SerializationError, match="Order"):
        graph.invoke(Command(resume="yes"), thread())
    assert graph.invoke({"log": ["new"]}, thread()) == {"log": ["new"]}


def test_a_join_that_had_heard_from_nobody_and_gains_a_source_that_has_run():
    saver = InMemorySaver()
    joining(["ask", "late"], saver).invoke({}, thread())
    with pytest.raises(InvalidUpdateError, match="not reached node 'ship'"):
        joining(["ask", "late", "fetch"], saver).invoke(Command(resume="yes"), thread())


def reporting(saver, name="report", defer=True):
    builder = chain(a=logs("a"), ask=asks("ok?")).add_node(name, logs(name), defer=defer)
    return builder.add_edge("a", name).compile(saver)


def test_a_waiting_node_that_is_no_longer_deferred_still_runs():
    reporting(saver := InMemorySaver()).invoke({}, thread())
    resumed = reporting(saver, defer=False).invoke(Command(resume="yes"), thread())
    assert resumed["log"] == ["a", "yes", "report"]


def test_an_edit_moves_on_from_a_deferred_node_that_is_gone():
    reporting(saver := InMemorySaver()).invoke({}, thread())
    graph = reporting(saver, "summary")
    with pytest.raises(ValueError, match=r"'report'.*update_state"):
        graph.invoke(Command(resume="yes"), thread())
    graph.update_state(thread(), None, as_node="ask")
    assert graph.invoke(None, thread())["log"] == ["a"]


def test_a_finished_task_that_leads_to_a_node_that_is_gone_is_named():
    def build(name):
        builder = parallel(ask=asks("ok?"), go=lambda state: Command(goto=name))
        return builder.add_node(name, logs(name)).compile(saver)

    saver = InMemorySaver()
    build("old").invoke({}, thread())
    with pytest.raises(ValueError, match=r"'old'.*update_state"):
        build("new").invoke(Command(resume="yes"), thread())
