"""Which checkpoint a run or a subgraph takes up from, and whether it is continued or copied."""

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, StateGraph
from surestep.types import Command, RetryPolicy, Send, interrupt
from tests.support.graphs import Log, asks, chain, logs, parallel, thread
from tests.support.savers import stored_bytes


class Subclassed(InMemorySaver):
    def put(self, *arguments):
        return super().put(*arguments)


def checkpoints(saver, node=""):
    """Return those of the outermost graph or of a node's subgraph, oldest first."""
    found = [
        saved
        for saved in saver.list(thread())
        if saved.config["configurable"]["checkpoint_ns"].partition(":")[0] == node
    ]
    return sorted(found, key=lambda saved: saved.checkpoint["id"])


def at_step(step, saver, node=""):
    return next(s.config for s in checkpoints(saver, node) if s.metadata["step"] == step)


def sources(saver, node):
    return [saved.metadata["source"] for saved in checkpoints(saver, node)]


@pytest.fixture(params=["memory", "protocol", "sqlite"])
def saver(request):
    if request.param == "sqlite":
        with SqliteSaver.from_conn_string(":memory:") as saver:
            yield saver
    else:
        yield InMemorySaver() if request.param == "memory" else Subclassed()


def test_a_run_starts_from_the_checkpoint_that_it_names(saver):
    graph = chain(a=logs("a"), b=logs("b")).compile(saver)
    graph.invoke({}, thread())
    assert graph.invoke({"log": ["new"]}, at_step(1, saver)) == {"log": ["a", "new", "a", "b"]}


def test_an_unknown_checkpoint_is_refused_with_advice(saver):
    with pytest.raises(ValueError) as raised:
        chain(a=logs("a")).compile(saver).invoke({}, thread(checkpoint_id="nowhere"))
    assert str(raised.value) == (
        "Thread 't' has no checkpoint 'nowhere'. Take one from get_state_history, or leave "
        "checkpoint_id out to use the newest."
    )


def test_going_back_reaches_a_subgraph_that_the_graph_does_not_declare():
    ran, saver = [], InMemorySaver()
    hidden = {"graph": chain(a=lambda s: ran.append("a"), b=lambda s: ran.append("b")).compile()}
    graph = chain(call=lambda state: hidden["graph"].invoke({})).compile(saver)
    assert list(graph.get_subgraphs()) == []
    graph.invoke({}, thread())
    graph.invoke(None, at_step(1, saver, "call"))
    assert ran == ["a", "b", "b"]


def test_a_retry_runs_again_a_subgraph_that_had_finished():
    results = iter(["bad", "good"])
    inner = chain(a=lambda state: {"value": next(results)}).compile()

    def check(state):
        if (value := inner.invoke({})["value"]) == "bad":
            raise ConnectionError
        return {"value": value}

    twice = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    builder = StateGraph(Log).add_node(check, retry_policy=twice).add_edge(START, "check")
    assert builder.compile(InMemorySaver()).invoke({}, thread())["value"] == "good"


def remembering(**nodes):
    """Return a node that gives the value to a subgraph that remembers, and takes back its log."""
    inner = chain(**nodes).compile(True)
    return lambda state: {"value": inner.invoke({"log": [state["value"]]})["log"]}


def test_a_call_that_another_has_overtaken_is_found_again_and_not_copied(saver):
    inner = chain(a=logs("a")).compile(True)

    def call(name):
        log = inner.invoke({"log": [name]})["log"]
        interrupt("Go on?")
        return {"log": [log]}

    builder = StateGraph(Log).add_node(call)
    builder.add_conditional_edges(START, lambda state: [Send("call", name) for name in "xy"])
    graph = builder.compile(saver)
    asked = graph.invoke({}, thread())["__interrupt__"]
    before = checkpoints(saver, "call")
    result = graph.invoke(Command(resume={question.id: "yes" for question in asked}), thread())
    logs_by_call = ["".join(log) for log in result["log"]]
    assert logs_by_call in (["xa", "xaya"], ["yaxa", "ya"])
    assert checkpoints(saver, "call") == before


def test_a_subgraph_that_remembers_is_resumed_in_place():
    saver = InMemorySaver()
    graph = chain(call=remembering(ask=asks("Go on?"))).compile(saver)
    graph.invoke({"value": 1}, thread())
    assert graph.invoke(Command(resume="yes"), thread())["value"] == [1, "yes"]
    assert sources(saver, "call") == ["input", "loop", "loop"]


def test_a_subgraphs_last_checkpoint_is_copied_once_the_thread_has_left_it():
    saver = InMemorySaver()
    graph = chain(call=remembering(ask=asks("Go on?"))).compile(saver)
    graph.invoke({"value": 1}, thread())
    paused = graph.get_state(thread()).config
    graph.update_state(thread(), {"value": "skipped"}, as_node="call")
    assert graph.invoke(Command(resume="yes"), paused)["value"] == [1, "yes"]
    assert sources(saver, "call") == ["input", "loop", "fork", "loop"]


def test_a_replay_forgets_what_a_subgraph_learnt_in_the_replaced_run():
    saver = InMemorySaver()
    graph = chain(call=remembering(a=logs("a"))).compile(saver)
    for value in (1, 2):
        graph.invoke({"value": value}, thread())
    assert graph.invoke(None, at_step(3, saver))["value"] == [1, "a", 2, "a"]


def test_going_back_inside_one_task_does_not_repeat_the_calls_beside_it():
    ran, saver = [], InMemorySaver()
    inner = chain(a=logs("a"), b=logs("b")).compile()
    beside = chain(note=lambda state: ran.append(state["value"])).compile(True)
    builder = parallel(inner=inner).add_node("beside", lambda state: beside.invoke(state) and None)
    builder.add_conditional_edges(START, lambda _: [Send("beside", {"value": n}) for n in (1, 2)])
    graph = builder.compile(saver)
    graph.invoke({}, thread())
    graph.invoke(None, at_step(1, saver, "inner"))
    assert sorted(ran) == [1, 2]


def test_a_subgraph_forgets_what_came_after_the_point_that_the_thread_went_back_to():
    call = remembering(a=logs("a"), b=lambda state: None, c=logs("c"))
    failures, saver = [], InMemorySaver()

    def flaky(state):
        if failures:
            raise failures.pop()
        return call(state)

    graph = chain(call=flaky).compile(saver)
    graph.invoke({"value": 1}, thread())
    failures.append(OSError())  # The thread then goes back, but the subgraph makes no copy.
    with pytest.raises(OSError):
        graph.invoke(None, at_step(1, saver, "call"))
    assert graph.invoke({"value": 2}, thread())["value"] == [1, "a", 2, "a", "c"]


def test_a_subgraph_that_goes_on_from_an_older_checkpoint_shares_its_large_values():
    saver, large = InMemorySaver(), [f"{n:0100}" for n in range(500)]
    inner = chain(a=lambda state: None).compile(True)
    graph = chain(call=lambda state: inner.invoke(inputs.pop(0)) and None).compile(saver)
    inputs = [{"value": large}, {"value": "small"}, {}]
    for _ in range(2):
        graph.invoke({}, thread())
    before = stored_bytes(saver)
    graph.invoke(None, at_step(3, saver))
    assert stored_bytes(saver) - before < 10_000
