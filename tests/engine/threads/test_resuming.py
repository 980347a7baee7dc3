"""Answers, steering, and going back in time."""

import operator
from typing import Annotated

import anyio
import pytest
from langchain_core.messages import HumanMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError, GraphInterrupt, InvalidUpdateError
from surestep.graph import START, MessagesState
from surestep.types import Command, Send, interrupt
from tests.support.graphs import asks, chain, counts, logs, parallel, questions, thread


def before(graph, node, config=None):
    return next(s for s in graph.get_state_history(config or thread()) if s.next == (node,))


@pytest.mark.parametrize(
    ("input", "error"),
    [
        (None, EmptyInputError),
        (Command(), EmptyInputError),
        (Command(resume=1), EmptyInputError),
        (Command(graph=Command.PARENT, goto="a"), InvalidUpdateError),
    ],
)
def test_input_that_starts_nothing(input, error):
    graph = chain(a=logs("a")).compile(InMemorySaver())
    with pytest.raises(error):
        graph.invoke(input, thread())
    assert list(graph.get_state_history(thread())) == []


def test_without_a_saver_a_run_can_pause_but_not_resume():
    graph = chain(a=asks("Sure?")).compile()
    assert questions(graph.invoke({})) == ["Sure?"]
    with pytest.raises(RuntimeError, match="without checkpointer"):
        graph.invoke(Command(resume=1))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_commands_update_and_goto_are_applied_once_across_pauses(durability):
    builder = chain(a=lambda state: {"log": [interrupt(1), interrupt(2)]}).add_node("b", logs("b"))
    graph = builder.compile(InMemorySaver())
    steering = Command(resume="x", update={"log": ["steered"]}, goto=["b", Send("b", 0)])
    for input in ({}, steering, Command(resume="y")):
        output = graph.invoke(input, thread(), durability=durability)
    assert output == {"log": ["steered", "x", "y", "b", "b"]}


def test_goto_as_input_reaches_a_deferred_node():
    graph = chain(a=logs("a")).add_node("b", logs("b"), defer=True).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(Command(goto="b"), thread()) == {"log": ["a", "b"]}


def test_answer_given_at_a_breakpoint_waits_for_its_question():
    graph = chain(a=asks("Sure?")).compile(InMemorySaver(), interrupt_before="*")
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["yes"]}


def test_bare_answer_stays_ambiguous_after_an_edit():
    graph = parallel(a=asks("a?"), b=asks("b?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.update_state(thread(), {"value": 1})
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        graph.invoke(Command(resume="yes"), thread())


def test_answer_that_led_to_an_error_can_be_replaced():
    graph = chain(a=lambda state: {"log": [1 / interrupt("By?")]}).compile(InMemorySaver())
    graph.invoke({}, thread())
    for input in (Command(resume=0), None):
        with pytest.raises(ZeroDivisionError):
            graph.invoke(input, thread())
        assert [question.value for question in graph.get_state(thread()).interrupts] == ["By?"]
    assert graph.invoke(Command(resume=2), thread()) == {"log": [0.5]}


async def test_question_from_a_task_group_pauses_but_an_error_beside_it_does_not():
    async def work(question):
        interrupt(question or 1 / 0)

    async def node(state):
        async with anyio.create_task_group() as group:
            group.start_soon(work, state["value"])

    graph = chain(a=node).compile()
    assert questions(await graph.ainvoke({"value": "Sure?"})) == ["Sure?"]
    with pytest.raises(ExceptionGroup):
        await graph.ainvoke({"value": None})


def test_join_and_deferred_node_survive_a_pause():
    builder = parallel(a=logs("a"), b=logs("b")).add_node("c", asks("Sure?")).add_edge("b", "c")
    builder.add_node("joined", logs("joined")).add_edge(["a", "c"], "joined")
    builder.add_node("last", logs("last"), defer=True).add_edge("a", "last")
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="c"), thread())["log"] == ["a", "b", "c", "joined", "last"]


def test_command_for_the_parent_survives_a_siblings_pause():
    up = Command(graph=Command.PARENT, update={"log": ["up"]}, goto="z")
    inner = parallel(a=lambda state: up, b=asks("Sure?")).compile()
    graph = chain(inner=inner).add_node("z", logs("z")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="b"), thread()) == {"log": ["up", "z"]}


def test_replay_runs_nodes_again_and_leaves_the_old_branch_alone():
    graph = chain(a=counts(), b=counts()).compile(InMemorySaver())
    graph.invoke({}, thread())
    history = list(graph.get_state_history(thread()))
    assert graph.invoke(None, before(graph, "b").config) == {"log": [1, 2]}
    assert list(graph.get_state_history(thread()))[-len(history) :] == history


@pytest.mark.parametrize("nested", [False, True])
def test_old_question_can_be_answered_differently(nested):
    builder = chain(a=counts(), b=asks("Sure?"))
    graph = (chain(inner=builder.compile()) if nested else builder).compile(InMemorySaver())
    graph.invoke({}, thread())
    paused = graph.get_state(thread()).config
    graph.invoke(Command(resume="yes"), thread())
    assert graph.invoke(Command(resume="no"), paused) == {"log": [1, "no"]}


def test_going_back_inside_a_subgraph_does_not_repeat_its_sibling():
    inner = chain(a=counts(), b=counts(), c=asks("Sure?")).compile()
    graph = parallel(inner=inner, sibling=counts()).compile(InMemorySaver())
    graph.invoke({}, thread())
    inside = graph.get_state(thread(), subgraphs=True).tasks[0].state
    assert graph.invoke(Command(resume="yes"), inside.config) == {"log": [1, 1, "yes", 1]}
    graph.invoke(None, before(graph, "b", thread(checkpoint_ns=namespace_of(inside))).config)
    assert graph.invoke(Command(resume="no"), thread()) == {"log": [1, 2, "no", 1]}


def namespace_of(snapshot):
    return snapshot.config["configurable"]["checkpoint_ns"]


def test_subgraph_remembers_only_the_branch_that_the_thread_is_on():
    inner = chain(a=counts()).compile(True)
    graph = chain(call=lambda state: {"value": inner.invoke({})["log"]}).compile(InMemorySaver())
    graph.invoke({}, thread())
    first_turn = graph.get_state(thread()).config
    for _ in range(4):
        graph.invoke({}, thread())
    assert graph.invoke({}, first_turn)["value"] == [1, 6]


def test_each_call_of_a_subgraph_in_one_node_continues_its_own_run():
    inner = chain(a=counts(), b=asks("Sure?")).compile()
    graph = chain(twice=lambda state: {"log": [inner.invoke({})["log"] for _ in "12"]})
    graph = graph.compile(InMemorySaver())
    for input in ({}, Command(resume="x"), Command(resume="y")):
        output = graph.invoke(input, thread())
    assert output == {"log": [[1, "x"], [2, "y"]]}


def test_history_is_paged_filtered_and_limited():
    builder = chain(a=logs("a"))
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 70 else [])
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, thread())

    def steps(config=None, **options):
        return [s.metadata["step"] for s in graph.get_state_history(config or thread(), **options)]

    assert steps() == list(range(70, -2, -1))
    assert steps(limit=66) == list(range(70, 4, -1))
    assert steps(filter={"source": "input"}) == steps(before(graph, START).config) == [-1]
    assert steps(before=graph.get_state(thread()).config, limit=1) == [69]


def test_pause_raised_by_hand_with_a_text_is_told_the_way():
    def node(state):
        raise GraphInterrupt("Sure?")

    with pytest.raises(TypeError, match=r"call interrupt\(question\)"):
        chain(a=node).compile().invoke({})


def test_node_reads_the_state_of_its_subgraph_that_remembers():
    inner = chain(a=logs("a")).compile(True)

    def node(state, config):
        inner.invoke({}, config)
        return {"value": inner.get_state(config).values}

    assert chain(node=node).compile(InMemorySaver()).invoke({}, thread())["value"] == {"log": ["a"]}


@pytest.mark.parametrize("ns", ["", "inner:1"])
def test_unknown_checkpoint_is_refused(ns):
    graph = chain(inner=chain(a=logs("a")).compile()).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(ValueError, match="has no checkpoint 'missing'"):
        graph.invoke(None, thread(checkpoint_ns=ns, checkpoint_id="missing"))


def test_paused_node_that_a_deploy_removed_is_named():
    saver = InMemorySaver()
    chain(old=asks("Sure?")).compile(saver).invoke({}, thread())
    with pytest.raises(ValueError, match="waiting to run node 'old'"):
        chain(new=logs("new")).compile(saver).invoke(None, thread())


def test_subgraph_that_saves_nothing_starts_again():
    inner = chain(a=counts(), b=asks("Sure?")).compile(False)
    graph = chain(inner=inner).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": [2, "yes"]}


def failing_once_after(question):
    failures = [ConnectionError()]

    def node(state):
        answer = interrupt(question)
        if failures:
            raise failures.pop()
        return {"log": [answer]}

    return node


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize(
    ("update", "log"), [("a", ["a", "yes", "sent"]), ("b", ["a", "b", "yes", "sent", "sent"])]
)
def test_a_command_that_is_sent_again_after_a_failure_is_applied_once(durability, update, log):
    builder = chain(ask=failing_once_after("?")).add_node("other", logs("sent"))
    graph = builder.compile(InMemorySaver())

    def send(entry):
        command = Command(resume="yes", update={"log": [entry]}, goto=Send("other", 1))
        return graph.invoke(command, thread(), durability=durability)

    graph.invoke({}, thread())
    with pytest.raises(ConnectionError):
        send("a")
    assert send(update) == {"log": log}


@pytest.mark.parametrize("same_object", [False, True])
def test_a_message_that_is_sent_again_with_its_answer_is_added_once(same_object):
    class Chat(MessagesState):
        log: Annotated[list, operator.add]

    def request():
        return Command(resume="yes", update={"messages": [HumanMessage("hi")], "log": ["once"]})

    graph = chain(Chat, ask=failing_once_after("?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(ConnectionError):
        graph.invoke(first := request(), thread())
    done = graph.invoke(first if same_object else request(), thread())
    assert (len(done["messages"]), done["log"]) == (1, ["once", "yes"])


def test_equal_updates_that_come_with_answers_to_different_questions_are_both_applied():
    graph = chain(ask=lambda state: {"log": [interrupt(1), interrupt(2)]}).compile(InMemorySaver())
    for input in ({}, *[Command(resume="yes", update={"log": ["seen"]})] * 2):
        done = graph.invoke(input, thread())
    assert done == {"log": ["seen", "seen", "yes", "yes"]}


@pytest.mark.parametrize(
    "between", [Command(resume="yes", update={"value": "b"}), Command(update={"value": "b"})]
)
def test_an_update_that_another_has_replaced_is_applied_again(between):
    failures = [ConnectionError(), ConnectionError()]

    def node(state):
        interrupt("?")
        if failures:
            raise failures.pop()

    graph, first = (
        chain(ask=node).compile(InMemorySaver()),
        Command(resume="yes", update={"value": "a"}),
    )
    graph.invoke({}, thread())
    for command in (first, between):
        with pytest.raises(ConnectionError):
            graph.invoke(command, thread())
    assert graph.invoke(first, thread())["value"] == "a"
