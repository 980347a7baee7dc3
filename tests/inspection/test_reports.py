"""Timelines and steps of the less usual threads."""

import operator
from typing import Annotated, TypedDict

import pytest

from surestep._inspection import reports
from surestep._inspection.details import step_report
from surestep._inspection.sources import RowSource
from surestep._inspection.timeline import timeline as read_timeline
from surestep._inspection.transitions import transitions
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import entrypoint, task
from surestep.graph import END, START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support.savers import thread


class State(TypedDict):
    log: Annotated[list, operator.add]


def chain(**nodes):
    return StateGraph(State).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes)))


def note(text):
    return lambda state: {"log": [text]}


@pytest.fixture
def saver():
    with SqliteSaver(":memory:") as saver:
        yield saver


def timeline(saver, ns="", before=None, since="", limit=40):
    return read_timeline(RowSource(saver._backend, "t"), ns, before, since, limit)["steps"]


def newest(saver):
    source = RowSource(saver._backend, "t")
    return next(transitions(source, "", source.steps("")))


def test_a_subgraph_that_remembers_shows_each_call_under_its_own_step(saver):
    graph = chain(inner=chain(work=note("w")).compile(checkpointer=True)).compile(saver)
    for _ in range(2):
        graph.invoke({"log": []}, thread())
    calls = [call for step in timeline(saver) for call in step["subgraphs"]]
    assert [call["ns"] for call in calls] == ["inner", "inner"]
    for call in calls:
        steps = timeline(saver, "inner", call["newest"] + "~", call["oldest"])
        assert [step["title"] for step in steps] == ["work", "__start__", ""]


def test_a_question_two_subgraphs_deep_is_reached(saver):
    deepest = chain(ask=lambda state: interrupt("Sure?")).compile()
    chain(outer=chain(inner=deepest).compile()).compile(saver).invoke({"log": []}, thread())
    step, names = timeline(saver)[0], []
    while calls := step["due"]["subgraphs"]:
        [call] = calls
        names.append(call["name"])
        step = timeline(saver, call["ns"], call["newest"] + "~", call["oldest"])[0]
    assert (names, step["due"]["trouble"]) == (["outer", "inner"], "Sure?")


def test_pages_join_up(saver):
    graph = chain(a=note("a"), inner=chain(b=note("b")).compile()).compile(saver)
    for _ in range(3):
        graph.invoke({"log": []}, thread())
    paged = timeline(saver, limit=1)
    while page := timeline(saver, before=paged[-1]["id"], limit=2):
        paged += page
    assert paged == timeline(saver) and len(paged) == 12


def test_a_wide_step_lists_its_trouble_in_the_order_of_its_tasks(saver):
    builder = StateGraph(State).add_node("work", lambda n: interrupt("?") if n == 77 else None)
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(100)])
    builder.compile(saver).invoke({"log": []}, thread())
    report = step_report(newest(saver), is_due=True, tasks=3)
    assert ([task["label"] for task in report["tasks"]], report["task_count"]) == (
        ["0", "1", "77"],
        100,
    )


def test_the_calls_of_one_task_are_told_apart_by_their_input(saver):
    inner = chain(work=lambda state: interrupt("?") if state["log"] == [11] else None).compile()
    graph = chain(each=lambda state: [inner.invoke({"log": [n]}) for n in range(12)])
    graph.compile(saver).invoke({"log": []}, thread())
    calls = timeline(saver)[0]["due"]["subgraphs"]
    assert [call["label"] for call in calls] == [f"log: [{n}]" for n in range(12)]
    assert [call["status"] for call in calls] == [*["done"] * 11, "waiting"]


def test_only_edges_that_the_graph_has_are_reported(saver):
    builder = StateGraph(State).add_node("last", note(""), defer=True)
    for name in "a", "b", "a2", "b2", "b3", "joined", "after":
        builder.add_node(name, note(name))
    plain = [
        (START, "a"),
        (START, "b"),
        (START, "last"),
        ("a", "a2"),
        ("b2", "b3"),
        ("joined", "after"),
    ]
    for edge in plain:
        builder.add_edge(*edge)
    builder.add_conditional_edges("b", lambda state: "b2").add_edge(["a2", "b3"], "joined")
    builder.compile(saver).invoke({"log": []}, thread())
    # Two nodes ran before each of a2 and b3, and nothing that is stored says which led there.
    assert {edge for step in timeline(saver) for edge in step["edges"]} == {
        *plain[:3],
        *[("b", "b2"), ("a2", "joined"), ("b3", "joined"), ("joined", "after"), ("last", END)],
    }


def test_a_task_that_a_command_adds_has_its_name(saver):
    graph = chain(a=note("a"), b=note("b")).add_node("extra", note("x")).compile(saver)
    graph.invoke({"log": []}, thread(), interrupt_before=["b"])
    graph.invoke(Command(goto="extra"), thread())
    assert newest(saver).names == ["b", "extra"]


def test_an_entrypoint_shows_its_calls_and_the_answer(saver):
    double = task(lambda n: 2 * n, name="double")
    flow = entrypoint(checkpointer=saver)(lambda n: [double(n).result(), interrupt("And?")])
    flow.invoke(4, thread())
    flow.invoke(Command(resume="that"), thread())
    own, call = newest(saver).ran
    assert (own.input, own.questions[0]["answer"], call.result) == (4, "that", 8)
    assert newest(saver).seconds is None  # It would include the wait.


def test_steps_that_were_not_saved_are_not_credited_to_the_wrong_tasks(saver):
    graph = chain(a=note("a"), b=note("b"), c=note("c")).compile(saver)
    graph.invoke({"log": []}, thread(), interrupt_before=["b"], durability="exit")
    graph.invoke(None, thread(), durability="exit")
    assert (newest(saver).ran, newest(saver).names) == ([], ["c"])
    assert timeline(saver)[0]["changed"] == 'log += ["b", "c"]'


def test_a_damaged_thread_is_reported_and_not_raised(saver):
    chain(a=note("x" * 9000)).compile(saver).invoke({"log": []}, thread())
    saver._database.execute("DELETE FROM surestep_pieces")
    facts, _ = reports.thread_report(RowSource(saver._backend, "t"))
    assert facts["status"] == "damaged" and "backup" in facts["trouble"]
