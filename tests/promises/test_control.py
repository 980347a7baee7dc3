"""Send, Command, deferred nodes and error handlers. Each docstring is a promise."""

import asyncio

from surestep.graph import START, StateGraph
from surestep.types import Command, Send
from tests.support.promises import Log, in_parallel, in_sequence, logs, run


def test_deferred_node_waits_for_pending_sends():
    """A deferred node runs once, after all other pending work, including work begun by Send."""
    builder = in_sequence(Log, plan=logs("plan"))
    builder.add_node("work", lambda job: {"log": [job["name"]]})
    builder.add_node("report", logs("report"), defer=True)
    builder.add_conditional_edges("plan", lambda state: [Send("work", {"name": n}) for n in "xy"])
    builder.add_edge("plan", "report").add_edge("work", "report")

    assert builder.compile().invoke({}) == {"log": ["plan", "x", "y", "report"]}


def test_every_command_for_the_parent_takes_effect():
    """When a node returns several Commands for the parent, each update and each goto is applied."""

    def hand_over(state):
        return [Command(graph=Command.PARENT, goto="close", update={"log": [n]}) for n in "abc"]

    child = in_sequence(Log, hand_over=hand_over).compile()
    graph = in_sequence(Log, child=child).add_node("close", logs("close")).compile()
    assert graph.invoke({}) == {"log": ["a", "b", "c", "close"]}


def test_handled_error_beside_a_parallel_node_is_not_raised():
    """An error taken by the node's error handler does not fail the run."""

    def broken(state):
        raise ValueError("no data")

    builder = in_parallel(Log, healthy=logs("healthy"))
    builder.add_node("broken", broken, error_handler=logs("fallback")).add_edge(START, "broken")
    assert sorted(builder.compile().invoke({})["log"]) == ["fallback", "healthy"]


def test_max_concurrency_limits_sends_without_dropping_any():
    """With max_concurrency=1, every Send still runs, one at a time."""
    active, peaks = [], []

    async def work(job):
        active.append(job)
        peaks.append(len(active))
        await asyncio.sleep(0.002)
        active.remove(job)
        return {"log": [job["n"]]}

    builder = StateGraph(Log).add_node("work", work)
    builder.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(5)])

    assert run(builder.compile().ainvoke({}, {"max_concurrency": 1})) == {"log": [0, 1, 2, 3, 4]}
    assert max(peaks) == 1
