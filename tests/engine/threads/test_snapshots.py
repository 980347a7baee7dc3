"""What ``get_state`` and ``get_state_history`` show of a thread."""

import operator
import sys
import types
from dataclasses import make_dataclass
from typing import Annotated, TypedDict

import pytest

from surestep.channels import EphemeralValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import SerializationError
from surestep.graph import START, StateGraph
from surestep.types import Command, PregelTask, Send, StateSnapshot
from tests.support.graphs import Log, asks, chain, logs, parallel, paused_halfway, thread


def nothing_at(config):
    return StateSnapshot({}, (), config, None, None, None, (), ())


def test_a_graph_without_a_saver_has_no_threads():
    with pytest.raises(ValueError) as caught:
        chain(a=logs("a")).compile().get_state(thread())
    assert str(caught.value) == (
        "No checkpointer set. Compile the graph with one to give it threads."
    )


def test_a_thread_that_has_never_run_is_empty():
    assert chain(a=logs("a")).compile(InMemorySaver()).get_state(thread()) == nothing_at(thread())


def test_the_thread_may_be_bound_to_the_graph():
    graph = chain(a=logs("a")).compile(InMemorySaver()).with_config(thread())
    graph.invoke({})
    assert graph.get_state({}).values == {"log": ["a"]}


def test_a_saver_is_asked_for_a_thread_by_the_text_of_its_id():
    asked = []

    class Watched(InMemorySaver):
        def get_tuple(self, config):
            asked.append(config)

    chain(a=logs("a")).compile(Watched()).get_state(thread(7))
    assert asked == [thread("7", checkpoint_ns="")]


@pytest.fixture
def graph():
    return paused_halfway()


def test_the_present_shows_how_far_its_step_has_got(graph):
    stored = graph.checkpointer.get_tuple(thread())
    snapshot = graph.get_state(thread())
    (a, b), (question,) = snapshot.tasks, snapshot.interrupts
    assert question.value == "Sure?"
    assert snapshot == StateSnapshot(
        values={"log": ["a"]},
        next=("b",),
        config=stored.config,
        metadata={"source": "loop", "step": 0, "parents": {}},
        created_at=stored.checkpoint["ts"],
        parent_config=stored.parent_config,
        tasks=(
            PregelTask(a.id, "a", ("__pregel_pull", "a"), result={"log": ["a"]}),
            PregelTask(b.id, "b", ("__pregel_pull", "b"), interrupts=(question,)),
        ),
        interrupts=(question,),
    )


def test_a_checkpoint_that_is_named_is_shown_as_it_was_made(graph):
    present = graph.get_state(thread())
    assert graph.get_state(present.config) == present._replace(values={"log": []}, next=("a", "b"))


def test_history_keeps_a_question_that_has_been_answered(graph):
    paused = graph.get_state(thread())
    graph.invoke(Command(resume="yes"), thread())
    assert graph.get_state(paused.config).interrupts == paused.interrupts


def test_a_value_that_lasts_one_step_is_shown_until_that_step_runs():
    class Brief(TypedDict):
        hint: Annotated[str, EphemeralValue]

    graph = chain(Brief, a=lambda state: {"hint": "soon"}, b=lambda state: None)
    graph = graph.compile(InMemorySaver(), interrupt_before=["b"])
    graph.invoke({}, thread())
    assert graph.get_state(thread()).values == {"hint": "soon"}


def paused_before(targets, saver):
    builder = StateGraph(Log).add_conditional_edges(START, lambda state: targets)
    for name in "cbza":
        builder.add_node(name, logs(name))
    graph = builder.compile(saver, interrupt_before="*")
    graph.invoke({}, thread())
    return graph


def test_sends_are_listed_as_they_were_sent_and_before_nodes():
    graph = paused_before(["c", Send("b", 0), Send("a", 1)], InMemorySaver())
    assert [(task.name, task.path) for task in graph.get_state(thread()).tasks] == [
        ("b", ("__pregel_push", 0, False)),
        ("a", ("__pregel_push", 1, False)),
        ("c", ("__pregel_pull", "c")),
    ]


def test_nodes_are_listed_as_they_were_added():
    assert paused_before(["a", "b"], InMemorySaver()).get_state(thread()).next == ("b", "a")


def test_a_node_that_a_deploy_removed_is_listed_before_the_others():
    paused_before(["a", "z"], saver := InMemorySaver())
    assert chain(a=logs("a")).compile(saver).get_state(thread()).next == ("z", "a")


def test_an_error_is_history_once_its_task_has_succeeded():
    failures = [OSError()]

    def flaky(state):
        if failures:
            raise failures.pop()

    graph = parallel(a=flaky, b=asks("Sure?")).compile(InMemorySaver())
    with pytest.raises(OSError):
        graph.invoke({}, thread())
    assert graph.get_state(thread()).tasks[0].error == "OSError()"
    graph.invoke(None, thread())
    present = graph.get_state(thread())
    assert present.tasks[0].error is None
    assert graph.get_state(present.config).tasks[0].error == "OSError()"


def test_an_error_that_a_handler_took_over_is_still_shown():
    def fails(state):
        raise OSError

    builder = parallel(b=asks("Sure?")).add_node("a", fails, error_handler=logs("handled"))
    graph = builder.add_edge(START, "a").compile(InMemorySaver())
    graph.invoke({}, thread())
    task = graph.get_state(thread()).tasks[1]
    assert (task.error, task.result) == ("OSError()", {"log": ["handled"]})


def test_a_result_that_cannot_be_loaded_is_named_and_not_skipped(monkeypatch):
    shop = types.ModuleType("shop")
    shop.Order = order = make_dataclass("Order", ["quantity"])
    order.__module__ = "shop"
    monkeypatch.setitem(sys.modules, "shop", shop)
    graph = parallel(a=lambda state: {"value": order(2)}, b=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    del shop.Order
    order.__qualname__ = order.__name__ = "Gone"
    with pytest.raises(SerializationError, match="Order"):
        graph.get_state(thread())
    with pytest.raises(SerializationError, match="Order"):
        graph.invoke(Command(resume="yes"), thread())


# Subgraphs


class Private(Log):
    draft: str


@pytest.mark.parametrize("remembers", [None, True])
def test_subgraphs_are_shown_at_every_depth_and_by_their_own_schemas(remembers):
    inner = chain(Private, a=lambda state: {"draft": "first"}, b=asks("Sure?")).compile(remembers)
    graph = chain(middle=chain(inner=inner).compile()).compile(InMemorySaver())
    graph.invoke({}, thread())
    middle = graph.get_state(thread(), subgraphs=True).tasks[0].state
    inside = middle.tasks[0].state
    assert (middle.next, inside.next) == (("inner",), ("b",))
    assert inside.values == {"log": [], "draft": "first"}
    assert graph.get_state(inside.config) == inside
    assert list(graph.get_state_history(inside.config)) == [inside]


def test_a_subgraph_that_has_not_begun_is_empty():
    graph = chain(inner=chain(a=logs("a")).compile()).compile(InMemorySaver())
    graph.invoke({}, thread(), interrupt_before=["inner"])
    (task,) = graph.get_state(thread(), subgraphs=True).tasks
    assert task.state == nothing_at(thread(checkpoint_ns=f"inner:{task.id}"))


def test_a_subgraphs_writes_to_a_key_are_shown_as_one_result():
    class Tagged(Log):
        tags: Annotated[dict, operator.or_]

    inner = chain(Tagged, a=lambda s: {"tags": {"a": 1}}, b=lambda s: {"tags": {"b": 2}}).compile()
    graph = parallel(Tagged, inner=inner, waits=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.get_state(thread()).tasks[0].result == {"tags": {"a": 1, "b": 2}}
