"""``update_state`` and ``bulk_update_state``."""

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import InvalidUpdateError
from surestep.graph import END, START, StateGraph
from surestep.types import Command, Send, StateUpdate
from tests.support.graphs import Log, asks, chain, logs, parallel, questions, thread

EDIT = {"log": ["edit"]}


@pytest.fixture
def graph():
    """A thread that is paused between a and b."""
    graph = chain(a=logs("a"), b=logs("b")).compile(InMemorySaver())
    graph.invoke({}, thread(), interrupt_before=["b"])
    return graph


@pytest.mark.parametrize(
    ("values", "as_node", "due", "log"),
    [
        (EDIT, None, ("b",), ["a", "edit", "b"]),
        (EDIT, "b", (), ["a", "edit"]),
        (EDIT, START, ("a",), ["a", "edit", "a", "b"]),
        (Command(goto="a"), "b", ("a",), ["a", "a", "b"]),
        (None, END, (), ["a"]),
        (None, "__copy__", ("b",), ["a", "b"]),
        ([(EDIT, "b")], "__copy__", (), ["a", "edit"]),
    ],
)
def test_edit_decides_what_is_due(graph, values, as_node, due, log):
    config = graph.update_state(thread(), values, as_node)
    assert graph.get_state(thread()).config == config
    assert graph.get_state(config).next == due
    assert graph.invoke(None, thread()) == {"log": log}


async def test_history_can_be_written_without_running_anything(graph):
    steps = [[({}, "__input__")], [(EDIT, START)], [({"log": [1]}, "a"), ({"log": [2]}, "b")]]
    await graph.abulk_update_state(thread("new"), steps)
    history = [s async for s in graph.aget_state_history(thread("new"))]
    assert [(s.metadata["step"], s.values["log"], s.next) for s in history] == [
        (1, ["edit", 1, 2], ("b",)),
        (0, ["edit"], ("a",)),
        (-1, [], (START,)),
    ]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "No supersteps"),
        ([[]], "No updates"),
        ([[(EDIT, "a")], [(EDIT, "missing")]], "Node missing does not exist"),
        ([[(EDIT, "a"), (EDIT, None)]], "as_node is required"),
        ([[(EDIT, "a"), (None, END)]], "when clearing state"),
        ([[({"value": 1}, "a"), ({"value": 2}, "b")]], "only one value per step"),
        ([[("text", "a")]], "Expected dict"),
    ],
)
def test_refused_edit_stores_nothing(graph, steps, message):
    before = list(graph.get_state_history(thread()))
    with pytest.raises((ValueError, InvalidUpdateError), match=message):
        graph.bulk_update_state(thread(), steps)
    assert list(graph.get_state_history(thread())) == before


def test_what_does_not_exist_cannot_be_edited(graph):
    with pytest.raises(InvalidUpdateError, match="has no checkpoint"):
        graph.update_state(thread("new"), None, "__copy__")
    with pytest.raises(ValueError, match="Subgraph a not found"):
        graph.update_state(thread(checkpoint_ns="a:1"), EDIT)


def test_after_parallel_nodes_the_edit_must_name_one():
    graph = parallel(a=logs("a"), b=logs("b")).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(InvalidUpdateError, match="Ambiguous update"):
        graph.update_state(thread(), EDIT)


@pytest.mark.parametrize(("values", "as_node", "log"), [(EDIT, "b", ["edit"]), (None, END, [])])
def test_finished_sibling_keeps_its_result(values, as_node, log):
    graph = parallel(a=logs("a"), b=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.update_state(thread(), values, as_node)
    assert graph.invoke(None, thread()) == {"log": ["a", *log]}


def test_edit_gets_a_thread_past_a_step_that_cannot_be_merged():
    graph = parallel(a=lambda s: {"value": 1}, b=lambda s: {"value": 2}).compile(InMemorySaver())
    with pytest.raises(InvalidUpdateError):
        graph.invoke({}, thread())
    assert graph.get_state(thread()).next == ("a", "b")
    graph.update_state(thread(), {"value": 3}, "a")
    assert graph.invoke(None, thread())["value"] == 3


def test_edits_speak_for_sends_by_task_id():
    builder = StateGraph(Log).add_node("a", logs("a"))
    builder.add_conditional_edges(START, lambda state: [Send("a", 1), Send("a", 2)])
    graph = builder.compile(InMemorySaver(), interrupt_before=["a"])
    graph.invoke({}, thread())
    paused = graph.get_state(thread())
    edits = [StateUpdate({"log": [n]}, "a", task.id) for n, task in enumerate(paused.tasks[::-1])]
    graph.bulk_update_state(thread(), [edits])
    results = [task.result for task in graph.get_state(paused.config).tasks]
    assert results == [{"log": [1]}, {"log": [0]}]


@pytest.mark.parametrize("remembers", [None, True])
def test_edit_inside_a_paused_subgraph_keeps_its_question_and_reaches_the_parent(remembers):
    inner = chain(a=logs("a"), b=asks("Sure?")).compile(remembers)
    graph = chain(inner=inner).compile(InMemorySaver())
    assert questions(graph.invoke({}, thread())) == ["Sure?"]
    graph.update_state(graph.get_state(thread()).tasks[0].state, EDIT)
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["a", "edit", "yes"]}


def test_node_that_a_join_made_due_survives_an_edit():
    builder = parallel(a=logs("a"), b=logs("b")).add_node("c", logs("c")).add_edge(["a", "b"], "c")
    graph = builder.compile(InMemorySaver(), interrupt_before=["c"])
    graph.invoke({}, thread())
    graph.update_state(thread(), EDIT, "a")
    assert graph.invoke(None, thread()) == {"log": ["a", "b", "edit", "c"]}
