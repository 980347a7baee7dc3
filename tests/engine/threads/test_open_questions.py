"""Which questions a run finds open, and what it says when it cannot start."""

import asyncio
import itertools

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError, UnknownInterruptError
from surestep.graph import START
from surestep.types import Command, interrupt
from tests.support.graphs import asks, chain, logs, parallel, questions, thread


def fails_once():
    failures = [OSError()]

    def node(state):
        if failures:
            raise failures.pop()

    return node


@pytest.mark.parametrize(
    ("saver", "message"),
    [
        (None, "Received no input for __start__."),
        (
            InMemorySaver(),
            "Received no input for __start__, and thread 't' has nothing to continue.",
        ),
    ],
)
def test_no_input_is_refused_where_there_is_nothing_to_continue(saver, message):
    with pytest.raises(EmptyInputError) as caught:
        chain(a=logs("a")).compile(saver).invoke(None, thread())
    assert str(caught.value) == message


def test_a_thread_that_waits_for_a_node_that_is_gone_is_told_the_ways_out():
    chain(old=asks("Sure?")).compile(saver := InMemorySaver()).invoke({}, thread())
    with pytest.raises(ValueError) as caught:
        chain(new=logs("new")).compile(saver).invoke(None, thread())
    assert str(caught.value) == (
        "Thread 't' is waiting to run node 'old', which this graph does not have. "
        "Add the node back, or move the thread on with update_state(as_node=...)."
    )


def test_an_answer_that_is_refused_names_its_thread():
    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(UnknownInterruptError, match="Thread 't' has no open question"):
        graph.invoke(Command(resume="yes", goto="a"), thread())


def test_the_last_of_several_questions_takes_a_bare_answer():
    graph = parallel(a=asks("a?"), b=asks("b?")).compile(InMemorySaver())
    first, _ = graph.invoke({}, thread())["__interrupt__"]
    graph.invoke(Command(resume={first.id: "a"}), thread())
    assert graph.invoke(Command(resume="b"), thread()) == {"log": ["a", "b"]}


def test_a_subgraph_that_failed_after_its_breakpoint_keeps_no_answer_for_later():
    inner = chain(a=fails_once(), b=asks("Sure?")).compile(interrupt_before=["a"])
    graph = chain(inner=inner).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(OSError):
        graph.invoke(None, thread())
    assert questions(graph.invoke(Command(resume="unasked"), thread())) == ["Sure?"]


def test_a_question_that_a_failure_reopened_is_closed_while_its_task_is_tried_again():
    open_meanwhile, fail = [], fails_once()

    def node(state):
        interrupt("Sure?")
        open_meanwhile.append(graph.get_state(thread()).interrupts)
        fail(state)

    graph = chain(node=node).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(OSError):
        graph.invoke(Command(resume="yes"), thread())
    graph.invoke(None, thread())
    assert open_meanwhile == [(), ()]


def test_a_command_is_stored_as_its_writes_and_its_targets():
    graph = chain(a=asks("Sure?")).compile(saver := InMemorySaver())
    graph.invoke({}, thread())
    graph.invoke(Command(update={"value": 1}, goto="a"), thread())
    writes = saver.get_tuple(thread()).pending_writes
    stored = {key: value for task, key, value in writes if task.endswith("-000000000001")}
    assert stored == {"__route__": {"goto": ["a"]}, "value": 1}


# After an edit that was made while several questions were open


def test_a_bare_answer_is_ambiguous_only_until_something_has_run():
    builder = parallel(a=asks("a?"), b=asks("b?"), c=asks("c?"))
    graph = builder.add_node("d", fails_once()).add_edge("a", "d").compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.update_state(thread(), {"log": ["edit"]}, "a")
    with pytest.raises(OSError):
        graph.invoke(None, thread())
    assert graph.invoke(Command(resume="spare"), thread()) == {"log": ["edit"]}


def test_it_is_ambiguous_also_if_concurrent_code_asked():
    async def ask(question):
        interrupt(question)

    async def gathers(state):
        await asyncio.gather(ask("a?"))

    graph = parallel(a=gathers, b=asks("b?")).compile(InMemorySaver())
    asyncio.run(graph.ainvoke({}, thread()))
    graph.update_state(thread(), {"value": 1}, START)
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        asyncio.run(graph.ainvoke(Command(resume="yes"), thread()))


def test_it_is_ambiguous_also_in_a_subgraph():
    inner = parallel(a=asks("a?"), b=asks("b?")).compile(True)
    inputs = itertools.chain([{}], itertools.repeat(Command(resume="yes")))
    graph = chain(call=lambda state: inner.invoke(next(inputs))).compile(InMemorySaver())
    graph.invoke({}, thread())
    graph.update_state(thread(checkpoint_ns="call"), {"value": 1}, START)
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        graph.invoke({}, thread())
