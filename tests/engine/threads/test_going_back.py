"""Running from a checkpoint that the caller names, and what the new branch keeps of the old."""

import copy

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START
from surestep.types import Command, interrupt
from tests.support.graphs import asks, chain, counts, logs, parallel, questions, thread


def before(graph, node, ns=""):
    history = graph.get_state_history(thread(checkpoint_ns=ns))
    return next(snapshot for snapshot in history if snapshot.next == (node,))


def sources(graph):
    return [snapshot.metadata["source"] for snapshot in graph.get_state_history(thread())][::-1]


def test_a_replay_starts_from_a_copy_whose_tasks_are_new():
    graph = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile(InMemorySaver())
    graph.invoke({}, thread())
    old = before(graph, "c")
    graph.invoke(None, old.config)
    new = before(graph, "c")
    assert new.metadata == {"source": "fork", "step": 3, "parents": {}}
    assert new.parent_config == old.config
    assert new.tasks[0].id != old.tasks[0].id


@pytest.mark.parametrize(
    ("input", "log"), [(None, [2]), (Command(update={"log": ["steered"]}), ["steered", 1])]
)
def test_naming_the_head_replays_it_unless_a_command_steers_it(input, log):
    graph = parallel(a=counts(), b=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(input, graph.get_state(thread()).config)["log"] == log


def test_only_a_copy_that_nothing_has_run_from_needs_no_other():
    graph = chain(a=asks("Sure?")).compile(InMemorySaver(), interrupt_before=["a"])
    graph.invoke({}, thread())
    graph.invoke(None, graph.get_state(thread()).config)
    assert sources(graph) == ["input", "loop", "fork"]
    edited = graph.update_state(thread(), {"value": 1}, START)
    graph.invoke(None, edited)
    assert sources(graph) == ["input", "loop", "fork", "update"]
    graph.invoke(None, edited)
    assert sources(graph) == ["input", "loop", "fork", "update", "fork"]


def test_answering_a_nodes_last_question_anew_keeps_its_earlier_answers():
    graph = chain(a=lambda state: {"log": [interrupt(1), interrupt(2)]}).compile(InMemorySaver())
    for input in ({}, Command(resume="first"), Command(resume="second")):
        graph.invoke(input, thread())
    done = graph.invoke(Command(resume="other"), before(graph, "a").config)
    assert done == {"log": ["first", "other"]}


def test_an_old_question_is_found_two_subgraphs_down():
    inner = chain(a=counts(), b=asks("Sure?")).compile()
    graph = chain(middle=chain(inner=inner).compile()).compile(InMemorySaver())
    for input in ({}, Command(resume="yes")):
        graph.invoke(input, thread())
    assert graph.invoke(Command(resume="no"), before(graph, "middle").config) == {"log": [1, "no"]}


# Inside a subgraph


@pytest.mark.parametrize("nested", [False, True])
def test_the_task_that_is_entered_runs_again_though_its_code_hides_the_subgraph(nested):
    graphs = {"inner": chain(a=counts(), b=asks("Sure?")).compile()}

    def twice(state):
        return {"log": [graphs["inner"].invoke({})["log"] for _ in "12"]}

    builder = parallel(twice=twice, sibling=counts())
    graph = (chain(middle=builder.compile()) if nested else builder).compile(InMemorySaver())
    for input in ({}, Command(resume="x")):
        graph.invoke(input, thread())
    second_call = next(graph.checkpointer.list(thread())).config
    graph.invoke(Command(resume="y"), thread())
    assert graph.invoke(Command(resume="z"), second_call) == {"log": [1, [1, "x"], [2, "z"]]}


def test_a_sibling_that_remembers_goes_back_too_and_is_not_repeated():
    memory, inner = chain(a=counts()).compile(True), chain(a=asks("Sure?")).compile()
    graph = parallel(first=lambda state: {"value": memory.invoke({})["log"]}, second=inner)
    graph = graph.compile(InMemorySaver()).with_config(max_concurrency=1)
    graph.invoke({}, thread())
    inside = graph.get_state(thread(), subgraphs=True).tasks[1].state
    for input in (Command(resume="yes"), {}):
        graph.invoke(input, thread())
    assert graph.invoke(Command(resume="no"), inside.config) == {"log": ["no"], "value": [1]}


def test_a_sibling_is_not_repeated_for_having_the_name_of_a_node_further_in():
    middle = chain(work=chain(a=logs("a")).compile(True)).compile()
    graph = parallel(middle=middle, work=counts()).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(None, before(graph, "a", "middle|work").config) == {"log": ["a", 1]}


def test_what_a_saver_hands_out_is_not_changed():
    handed = []

    class Lending(InMemorySaver):
        def get_tuple(self, config):
            if found := super().get_tuple(config):
                handed.append((found.metadata, copy.deepcopy(found.metadata)))
            return found

    graph = chain(inner=chain(a=logs("a")).compile(True)).compile(Lending())
    graph.invoke({}, thread())
    graph.invoke(None, before(graph, "a", "inner").config)
    assert handed and all(now == then for now, then in handed)


# What a subgraph remembers


def remembering(**nodes):
    """Return a graph that puts in ``value`` all that its subgraph has logged."""
    inner = chain(**nodes).compile(True)
    return chain(call=lambda state: {"value": inner.invoke({})["log"]}).compile(InMemorySaver())


def test_editing_the_past_makes_a_subgraph_forget_what_came_after():
    graph = remembering(a=counts())
    graph.invoke({}, thread())
    first_turn = graph.get_state(thread()).config
    graph.invoke({}, thread())
    graph.update_state(first_turn, {"value": None})
    assert graph.invoke({}, thread())["value"] == [1, 3]


def test_editing_the_present_makes_it_forget_nothing():
    graph = remembering(a=counts(), b=asks("Sure?"))
    graph.invoke({}, thread())
    graph.update_state(thread(), {"value": None}, START)
    assert questions(graph.invoke(None, thread())) == ["Sure?"]
    assert graph.invoke(Command(resume="yes"), thread())["value"] == [1, 2, "yes"]


@pytest.mark.parametrize("by_edit", [False, True])
def test_going_back_to_a_fork_forgets_the_part_of_its_step_that_it_had_kept(by_edit):
    graph = remembering(a=counts(), b=logs("b"))
    graph.invoke({}, thread())
    assert graph.invoke(None, before(graph, "b", "call").config)["value"] == [1, "b"]
    fork = before(graph, "call").config
    config = graph.update_state(fork, {"value": None}, START) if by_edit else fork
    assert graph.invoke(None, config)["value"] == [2, "b"]


def test_a_result_after_the_point_gone_back_to_is_forgotten_even_if_the_replay_never_gets_there():
    inner, failures = chain(one=logs("one"), two=logs("two")).compile(checkpointer=True), []

    def call(state):
        if failures:
            raise failures.pop()
        return {"value": inner.invoke({})["log"]}

    graph = chain(call=call).compile(InMemorySaver())
    graph.invoke({}, thread())
    history = graph.get_state_history(thread(checkpoint_ns="call"))
    halfway = next(snapshot for snapshot in history if snapshot.next == ("two",))
    failures.append(ConnectionError())
    with pytest.raises(ConnectionError):
        graph.invoke(None, halfway.config)
    assert graph.invoke({}, thread())["value"] == ["one", "one", "two"]
