"""What an edit leaves behind: its checkpoint, the work that is due, and the results of tasks."""

import asyncio
import contextvars
import math
import sys
import types
from dataclasses import make_dataclass

import anyio
import pytest

from surestep._storage.ownership import rule
from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_config
from surestep.errors import InvalidUpdateError, RunInterruptedError
from surestep.func import entrypoint
from surestep.graph import END, START
from surestep.managed import RemainingSteps
from surestep.types import Command, Overwrite, Send, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, paused_halfway, thread

EDIT = {"log": ["edit"]}


@pytest.fixture
def graph():
    """A thread that is paused before c, at step 2."""
    graph = chain(a=logs("a"), b=logs("b"), c=logs("c")).compile(InMemorySaver())
    graph.invoke({}, thread(), interrupt_before=["c"])
    return graph


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "No supersteps provided"),
        ([[]], "No updates provided"),
        ([[(None, "__copy__")]], "Cannot copy: thread 'new' has no checkpoint."),
        ([[(EDIT, END)]], "Node __end__ does not exist, so as_node cannot name it."),
    ],
)
def test_a_mistake_is_named(graph, steps, message):
    with pytest.raises((ValueError, InvalidUpdateError)) as caught:
        graph.bulk_update_state(thread("new"), steps)
    assert str(caught.value) == message


@pytest.mark.parametrize(
    ("values", "as_node", "source", "due"),
    [
        (None, "a", "update", ("b",)),
        (None, END, "update", ()),
        (EDIT, "__input__", "input", (START, "c")),
        (None, "__copy__", "fork", ("c",)),
    ],
)
def test_each_kind_of_edit_is_one_step_and_only_a_copy_is_no_child(
    graph, values, as_node, source, due
):
    old = graph.get_state(thread())
    new = graph.get_state(graph.update_state(thread(), values, as_node))
    assert (new.metadata, new.next) == ({"source": source, "step": 3, "parents": {}}, due)
    assert new.parent_config == (old.parent_config if as_node == "__copy__" else old.config)


def test_clearing_a_new_thread_is_its_step_zero(graph):
    assert graph.get_state(graph.update_state(thread("new"), None, END)).metadata["step"] == 0


def test_input_that_was_stored_is_taken_by_the_next_run(graph):
    graph.update_state(thread("new"), EDIT, "__input__")
    assert graph.invoke(None, thread("new")) == {"log": ["edit", "a", "b", "c"]}


def test_editing_an_old_checkpoint_starts_a_branch_there(graph):
    old = next(s for s in graph.get_state_history(thread()) if s.next == ("b",))
    graph.update_state(old.config, EDIT)
    assert graph.get_state(thread()).parent_config == old.config
    assert graph.invoke(None, thread()) == {"log": ["a", "edit", "b", "c"]}


def test_an_entrypoint_is_edited_as_itself_whatever_it_used_to_be_called():
    def old(input):
        return input

    def new(input):
        return input

    saver = InMemorySaver()
    entrypoint(saver)(old).invoke("run", thread())
    renamed = entrypoint(saver)(new)
    assert renamed.get_state(renamed.update_state(thread(), "edited")).values == "edited"


def test_values_that_cannot_be_loaded_may_be_replaced_one_at_a_time(monkeypatch):
    shop = types.ModuleType("shop")
    shop.Order = order = make_dataclass("Order", ["quantity"])
    order.__module__ = "shop"
    monkeypatch.setitem(sys.modules, "shop", shop)
    graph = chain(a=lambda s: {"value": order(1), "log": [order(2)]}).compile(InMemorySaver())
    graph.invoke({}, thread())
    del shop.Order
    order.__qualname__ = order.__name__ = "Gone"
    graph.update_state(thread(), {"value": 1})
    graph.update_state(thread(), {"log": Overwrite([2])})
    assert graph.get_state(thread()).values == {"value": 1, "log": [2]}


# The tasks that were due


@pytest.fixture
def partly_done():
    return paused_halfway()


def test_a_checkpoint_that_is_named_is_edited_as_history_shows_it(partly_done):
    partly_done.update_state(partly_done.get_state(thread()).config, EDIT, "b")
    assert partly_done.get_state(thread()).values == {"log": ["edit"]}


@pytest.mark.parametrize("target", ["a", Send("a", {})])
def test_a_finished_task_that_the_edit_runs_again_counts_once(partly_done, target):
    partly_done.update_state(thread(), Command(goto=target), "b")
    assert partly_done.invoke(None, thread()) == {"log": ["a"]}


def test_edits_become_the_results_of_their_nodes_tasks_in_order(graph):
    fan_out = Command(goto=[Send("b", 1), Send("c", 2), Send("c", 3)])
    results = [({"log": [2]}, "c"), ({"log": [3]}, "c")]
    last = graph.bulk_update_state(thread(), [[(fan_out, "c")], results])
    tasks = graph.get_state(graph.get_state(last).parent_config).tasks
    assert [task.result for task in tasks] == [None, {"log": [2]}, {"log": [3]}]


def test_an_edit_still_stands_for_its_task_after_going_back_inside_a_sibling():
    builder = parallel(inner=chain(a=asks("a?")).compile(), b=asks("b?"))
    graph = builder.add_node("c", logs("c")).add_edge("b", "c").compile(InMemorySaver())
    graph.invoke({}, thread())
    inside = graph.get_state(thread(), subgraphs=True).tasks[0].state
    graph.update_state(thread(), EDIT, "b")
    assert graph.invoke(Command(resume="yes"), inside.config) == {"log": ["edit", "yes", "c"]}


# Joins and deferred nodes


def joining(saver, target="c"):
    builder = parallel(a=logs("a"), b=logs("b")).add_node("last", logs("last"), defer=True)
    builder.add_node(target, logs(target)).add_edge(["a", "b"], target).add_edge("a", "last")
    return builder.compile(saver, interrupt_before=[target])


def test_a_join_that_one_edit_completes_survives_the_next():
    graph = joining(InMemorySaver())
    graph.bulk_update_state(thread(), [[(EDIT, "a")], [(EDIT, "b")], [(EDIT, "b")]])
    assert graph.get_state(thread()).next == ("c",)


def test_a_join_is_spent_once_an_edit_has_stood_in_for_its_target():
    graph = joining(InMemorySaver())
    graph.invoke({}, thread())
    graph.bulk_update_state(thread(), [[(Command(goto="c"), "c")], [(EDIT, "b")]])
    assert graph.get_state(thread()).next == ("last",)


def test_a_joins_target_that_a_deploy_removed_holds_back_no_deferred_node():
    joining(saver := InMemorySaver(), "old").invoke({}, thread())
    graph = joining(saver, "new")
    graph.update_state(thread(), EDIT, "b")
    assert graph.get_state(thread()).next == ("last",)


# Questions and subgraphs


def test_an_edit_makes_a_new_question_of_one_that_was_open():
    graph = chain(a=logs("a"), b=asks("Sure?")).compile(InMemorySaver())
    (old,) = graph.invoke({}, thread())["__interrupt__"]
    graph.update_state(thread(), EDIT)
    (new,) = graph.invoke(None, thread())["__interrupt__"]
    assert new.id != old.id


def test_standing_in_for_a_subgraphs_task_spends_its_question():
    graph = chain(inner=chain(a=asks("Sure?")).compile()).compile(InMemorySaver())
    (old,) = graph.invoke({}, thread())["__interrupt__"]
    graph.update_state(graph.get_state(thread()).tasks[0].state, Command(goto="a"), "a")
    (new,) = graph.invoke(Command(resume={old.id: "yes"}), thread())["__interrupt__"]
    assert new.id != old.id


def test_an_edit_of_a_subgraph_returns_its_place_in_each_graph():
    graph = chain(inner=chain(a=asks("Sure?")).compile()).compile(InMemorySaver())
    graph.invoke({}, thread())
    outer = graph.get_state(thread())
    edited = graph.update_state(outer.tasks[0].state, EDIT)["configurable"]
    assert edited["checkpoint_map"] == {
        "": outer.config["configurable"]["checkpoint_id"],
        edited["checkpoint_ns"]: edited["checkpoint_id"],
    }


@pytest.mark.parametrize("steps", [1, 2])
def test_edits_of_a_subgraph_leave_each_concurrent_call_its_own_answer(steps):
    order, answers = ["a", "b"], {}

    async def ask(name):
        answers[name] = interrupt(name)

    async def both(state):
        await asyncio.gather(*map(ask, order))

    graph = chain(inner=chain(both=both).compile()).compile(InMemorySaver())
    asyncio.run(graph.ainvoke({}, thread()))
    graph.bulk_update_state(graph.get_state(thread()).tasks[0].state, [[(EDIT, START)]] * steps)
    order.reverse()
    asyncio.run(graph.ainvoke(Command(resume="for a"), thread()))
    assert answers == {"a": "for a"}


# Routers


def routed_by(router, schema=Log):
    return chain(schema, a=logs("a")).add_conditional_edges("a", router).compile(InMemorySaver())


def test_a_router_sees_the_edits_step_with_the_whole_recursion_limit_ahead():
    class Limited(Log):
        remaining: RemainingSteps

    seen = []

    def router(state, config):
        seen.append((config["metadata"]["langgraph_step"], state["remaining"]))
        return END

    graph = routed_by(router, Limited)
    graph.bulk_update_state({**thread(), "recursion_limit": 7}, [[(EDIT, "a")]] * 2)
    assert seen == [(0, 7), (1, 7)]


def test_work_that_a_router_leaves_behind_is_no_part_of_the_thread():
    left = []
    routed_by(lambda state: left.append(contextvars.copy_context()) or END).update_state(
        thread(), EDIT, "a"
    )
    other = chain(a=lambda state: {"value": get_config()["configurable"].get("thread_id")})
    assert left[0].run(other.compile().invoke, {})["value"] is None


# Ownership


async def test_a_run_that_meets_an_edit_goes_ahead_if_that_is_cancelled(monkeypatch):
    monkeypatch.setattr(rule, "GRACE", math.inf)
    editing, edit = anyio.Event(), anyio.CancelScope()

    async def router(state):
        if "edit" in state["log"]:
            editing.set()
            await anyio.sleep_forever()
        return END

    async def make_edit():
        with edit:
            await graph.aupdate_state(thread(), EDIT, "a")

    graph = routed_by(router)
    async with anyio.create_task_group() as group:
        group.start_soon(make_edit)
        await editing.wait()
        edit.cancel()  # The edit keeps the thread until this task next waits.
        assert await graph.ainvoke({}, thread()) == {"log": ["a"]}


async def test_an_edit_is_no_part_of_the_run_whose_config_it_borrows():
    lent, running = {}, anyio.Event()

    async def node(state, config):
        lent.update(config["configurable"])
        running.set()
        await anyio.sleep_forever()

    async def run():
        with pytest.raises(RunInterruptedError):
            await graph.ainvoke({}, thread())

    graph = chain(node=node).compile(InMemorySaver())
    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await running.wait()
        config = {"configurable": {**lent, "checkpoint_ns": "", "if_busy": "interrupt"}}
        await graph.aupdate_state(config, EDIT, "node")
    assert graph.get_state(thread()).values == {"log": ["edit"]}
