"""Real graphs on each saver: space, pruning and concurrency."""

import operator
import os
import random
from contextlib import suppress
from typing import Annotated, TypedDict

import anyio
import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import UnknownInterruptError
from surestep.graph import START, StateGraph, add_messages
from surestep.types import Command, Overwrite, Send, interrupt
from tests.support.savers import stored_bytes, thread


def concatenate(left, right):
    return [*left, *right]


def chain(reducer=operator.add, /, **nodes):
    schema = TypedDict("State", {"log": Annotated[list, reducer]})  # noqa: UP013
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def message():
    return {"role": "user", "content": os.urandom(500).hex()}


def reply(state):
    return {"log": [message()]}


CHATS = {
    "add": lambda: chain(reply=reply),
    "add_messages": lambda: chain(add_messages, reply=reply),
    "unknown reducer": lambda: chain(concatenate, reply=reply),
    "whole list": lambda: chain(add_messages, reply=lambda s: {"log": [*s["log"], message()]}),
    "overwrite": lambda: chain(reply=lambda s: {"log": Overwrite([*s["log"], message()])}),
    "subgraph": lambda: chain(child=chain(reply=reply).compile()),
    "message subgraph": lambda: chain(add_messages, child=chain(add_messages, r=reply).compile()),
    "reducer subgraph": lambda: chain(concatenate, child=chain(concatenate, r=reply).compile()),
    "send": lambda: chain(a=lambda s: Command(goto=Send("b", s))).add_node("b", reply),
}


class Customized(InMemorySaver):
    def put(self, *args):
        return super().put(*args)


@pytest.mark.parametrize("saver_class", [InMemorySaver, Customized])
@pytest.mark.parametrize("shape", CHATS)
def test_a_chat_takes_linear_space(shape, saver_class):
    saver, sizes = saver_class(), []
    graph = CHATS[shape]().compile(saver)
    for _ in range(3):
        for _ in range(15):
            log = graph.invoke({"log": [message()]}, thread())["log"]
        sizes.append(stored_bytes(saver))
    assert len(log) == 90
    assert graph.get_state(thread()).values["log"] == log
    assert sizes[2] - sizes[1] < 1.5 * sizes[0]


def test_every_old_checkpoint_of_a_chat_is_readable(saver):
    graph = CHATS["add_messages"]().compile(saver)
    for _ in range(30):
        log = graph.invoke({"log": [message()]}, thread())["log"]
    lengths = [length for turn in range(30) for length in range(2 * turn, 2 * turn + 3)]
    history = [state.values["log"] for state in graph.get_state_history(thread())]
    assert history[::-1] == [log[:length] for length in lengths]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("own_thread", [None, True])
def test_a_pruned_thread_resumes_inside_its_subgraphs(saver, durability, own_thread):
    ran = []

    def work(state):
        ran.append(len(ran))
        return {"log": [str(ran[-1]) * 1000]}

    inner = chain(work=work, ask=lambda state: {"log": [interrupt("ok?")]}).compile()
    middle = chain(work=work, inner=inner).compile(own_thread)
    graph = chain(middle=middle).compile(saver)
    for turn in range(3):
        graph.invoke({"log": []}, thread(), durability=durability)
        paused = graph.get_state(thread(), subgraphs=True)
        saver.prune(["t"])
        assert graph.get_state(thread(), subgraphs=True) == paused
        assert len(list(saver.list(thread()))) == 3
        log = graph.invoke(Command(resume="yes"), thread(), durability=durability)["log"]
        assert log[-3:] == [str(2 * turn) * 1000, str(2 * turn + 1) * 1000, "yes"]
    saver.prune(["t"])
    assert len(list(saver.list(thread()))) == (2 if own_thread else 1)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_pruning_never_changes_what_a_thread_does_next(durability):
    class Memory(TypedDict):
        log: Annotated[list, operator.add]
        calls: Annotated[int, operator.add]

    def count(state):
        ran.append("count")
        return {"calls": 1, "log": [state["calls"]]}

    def ask(state):
        return {"log": [interrupt(len(state["log"]))]}

    remembering = StateGraph(Memory).add_sequence([count, ask]).add_edge(START, "count")
    asking = chain(note=lambda state: ran.append("note"), ask=ask).compile()
    builder = chain(first=remembering.compile(True), second=chain(inner=asking).compile())
    builder.add_node("third", asking).add_edge("first", "third")

    def advance(graph, config):
        questions = graph.get_state(config).interrupts
        given = Command(resume={q.id: "yes" for q in questions}) if questions else {"log": ["new"]}
        graph.invoke(given, config, durability=durability)

    for seed in range(60):
        choose, ran = random.Random(seed), []
        graph = builder.compile(saver := InMemorySaver())
        advance(graph, thread())
        for _ in range(choose.randrange(8)):
            past = choose.choice(list(graph.get_state_history(thread()))).config
            config = choose.choice([thread(), thread(), past])
            match choose.randrange(9):
                case 0:
                    graph.update_state(config, {"log": ["edit"]}, choose.choice([START, "first"]))
                case 1:
                    graph.invoke(None, config, durability=durability)
                case 2:
                    graph.update_state(config, None, "__copy__")
                case 3 | 4 if durability == "sync":  # Under "exit" their parents go unsaved.
                    inner = [s for s in saver.list(thread()) if s.metadata["parents"]]
                    graph.invoke(None, choose.choice(inner).config, durability=durability)
                case _:
                    with suppress(UnknownInterruptError):  # An old question may be spent.
                        advance(graph, config)
        saver.copy_thread("t", "pruned")
        outcomes = []
        for name in ("t", "pruned"):
            ran.clear()
            for _ in range(4):
                saver.prune(["pruned", "pruned"] * (name == "pruned"))
                advance(graph, thread(name))
            outcomes.append((graph.get_state(thread(name)).values, sorted(ran)))
        assert outcomes[0] == outcomes[1], seed


def test_pruning_keeps_what_a_subgraph_learnt_beside_the_one_that_was_replayed():
    def count(state):
        return {"calls": 1, "log": [state["calls"]]}

    added = {"log": Annotated[list, operator.add], "calls": Annotated[int, operator.add]}
    counter = StateGraph(TypedDict("Memory", added)).add_node(count).add_edge(START, "count")
    builder = chain(other=chain(note=lambda state: None).compile())
    builder.add_node("counter", counter.compile(True)).add_edge(START, "counter")
    graph = builder.compile(saver := InMemorySaver())
    graph.invoke({"log": []}, thread())
    inside_other = next(s for s in saver.list(thread()) if "note" in s.checkpoint["versions_seen"])
    graph.invoke({"log": []}, thread())
    graph.invoke(None, inside_other.parent_config)
    saver.prune(["t"])
    assert graph.invoke({"log": []}, thread())["log"][-1] == 1


def test_pruning_keeps_every_paused_call_of_a_subgraph_that_remembers():
    ran = []
    inner = chain(work=lambda state: ran.append(1), ask=lambda s: {"log": [interrupt("ok?")]})
    builder = chain(fan=lambda state: Command(goto=[Send("child", {"log": []})] * 2))
    builder.add_node("child", chain(inner=inner.compile()).compile(True))
    graph = builder.compile(saver := InMemorySaver())
    questions = graph.invoke({"log": []}, thread())["__interrupt__"]
    saver.prune(["t"])
    result = graph.invoke(Command(resume={q.id: "yes" for q in questions}), thread())
    assert (set(result["log"]), list(result), len(ran)) == ({"yes"}, ["log"], 2)


def test_pruning_keeps_a_paused_subgraph_whose_parent_was_edited():
    ran = []
    inner = chain(work=lambda state: ran.append(1), ask=lambda s: {"log": [interrupt("ok?")]})
    middle = chain(before=lambda state: None, inner=inner.compile())
    graph = chain(middle=middle.compile()).compile(saver := InMemorySaver())
    graph.invoke({"log": []}, thread())
    graph.update_state(graph.get_state(thread()).tasks[0].state, {"log": ["edit"]})
    saver.prune(["t"])
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["edit", "yes"]}
    assert len(ran) == 1


def test_pruning_frees_what_only_the_history_needed(saver):
    graph = chain(lambda old, new: new, reply=reply).compile(saver)
    for _ in range(10):
        result = graph.invoke({"log": [message()]}, thread())
    saver.prune(["t"])
    assert stored_bytes(saver) < 2000
    assert graph.get_state(thread()).values == result


async def test_many_runs_are_under_way_at_once(saver):
    arrived, everyone = [], anyio.Event()

    async def meet(state):
        arrived.append(state)
        if len(arrived) == 100:
            everyone.set()
        await everyone.wait()
        return {"log": ["met"]}

    graph = chain(meet=meet).compile(saver)
    async with anyio.create_task_group() as tasks:
        for n in range(100):
            tasks.start_soon(graph.ainvoke, {"log": [n]}, thread(n))
    for n in range(100):
        assert (await graph.aget_state(thread(n))).values == {"log": [n, "met"]}
