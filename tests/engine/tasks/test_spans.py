"""The spans of runs, nodes, calls and routers, and the events of pausing and resuming."""

import anyio
import pytest

from surestep._engine.spans import Span, tracers
from surestep.callbacks import GraphCallbackHandler, GraphInterruptEvent, GraphResumeEvent
from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint, task
from surestep.graph import END, START, StateGraph
from surestep.types import Command
from tests.support.graphs import Log, asks, chain, logs, thread


class SlowSpan(Span):
    """Suspends before it is closed, as one that is sent somewhere does."""

    ending = closed_in = None

    def __init__(self, work):
        self.work, self.opened_in = work, anyio.get_current_task()

    async def end(self, output):
        await anyio.sleep(0)
        self.ending, self.closed_in = output, anyio.get_current_task()

    fail = end


@pytest.fixture
def spans():
    """Traces all runs, and holds their spans by name."""
    spans = {}

    class Tracer:
        def listens(self, config):
            return True

        async def start(self, work):
            return spans.setdefault(work.name, SlowSpan(work))

    tracers.append(tracer := Tracer())
    yield spans
    tracers.remove(tracer)


async def test_spans_are_closed_in_the_task_that_opened_them(spans):
    async def fine(state):
        return {"value": 1}

    async def broken(state):
        raise error

    error = KeyError()
    with pytest.raises(KeyError):
        await chain(fine=fine, broken=broken).compile(name="run").ainvoke({})
    endings = {name: span.ending for name, span in spans.items()}
    assert endings == {"run": error, "fine": {"value": 1}, "broken": error}
    assert all(span.closed_in == span.opened_in for span in spans.values())


async def test_cancellation_closes_every_span(spans):
    async def router(state):
        scope.cancel()
        await anyio.sleep_forever()

    graph = chain(a=logs("a")).add_conditional_edges("a", router).compile(name="run")
    with anyio.CancelScope() as scope:
        await graph.ainvoke({})
    endings = {name: type(span.ending) for name, span in spans.items()}
    assert endings == dict.fromkeys(["run", "a", "router"], anyio.get_cancelled_exc_class())


async def test_call_with_the_wrong_arguments_is_traced_with_them(spans):
    @task
    async def double(number):
        return 2 * number

    @entrypoint()
    async def main(input):
        return await double(1, 2, base=3)

    with pytest.raises(TypeError, match="double"):
        await main.ainvoke({})
    assert spans["double"].work.input == {"args": (1, 2), "base": 3}


def test_routers_are_children_of_their_node_and_those_of_the_input_are_hidden():
    collector = pytest.importorskip("langchain_core.tracers.run_collector")

    def begin(state):
        return "a"

    def first(state):
        return END

    def second(state):
        return []

    def outline(run):
        hidden = "langsmith:hidden" in run.tags
        return run.name, hidden, [(child.name, child.outputs) for child in run.child_runs]

    builder = StateGraph(Log).add_node("a", logs("a")).add_conditional_edges(START, begin)
    builder.add_conditional_edges("a", first).add_conditional_edges("a", second)
    tracer = collector.RunCollectorCallbackHandler()
    builder.compile().invoke({}, {"callbacks": [tracer]})
    assert list(map(outline, tracer.traced_runs[0].child_runs)) == [
        (START, True, [("begin", {"output": "a"})]),
        ("a", False, [("first", {"output": END}), ("second", {"output": []})]),
    ]


@pytest.fixture
def listener():
    pytest.importorskip("langchain_core")

    class Listener(GraphCallbackHandler):
        def __init__(self):
            self.events, self.runs = [], {}

        def on_chain_start(self, serialized, inputs, *, name, run_id, **details):
            self.runs[name] = run_id

        def on_resume(self, event):
            self.events.append(event)

        on_interrupt = on_resume

    return Listener()


def test_pause_is_announced_with_its_run_and_checkpoint(listener):
    graph = chain(a=logs("a")).compile(InMemorySaver(), interrupt_before=["a"], name="run")
    graph.invoke({}, {**thread(), "callbacks": [listener]})
    id = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
    assert listener.events == [
        GraphInterruptEvent(listener.runs["run"], "interrupt_before", id, (), ())
    ]


def test_pause_without_a_saver_is_announced_with_the_id_that_its_node_saw(listener):
    def ask(state, runtime):
        return asks(runtime.execution_info.checkpoint_id)(state)

    result = chain(ask=ask).compile(name="run").invoke({}, {"callbacks": [listener]})
    (asked,) = result["__interrupt__"]
    assert listener.events == [
        GraphInterruptEvent(listener.runs["run"], "pending", asked.value, (), (asked,))
    ]


def test_resumption_is_announced_by_each_graph_on_the_way_to_the_question(listener):
    middle = chain(b=chain(ask=asks("ok?")).compile(name="inner")).compile(name="middle")
    graph = chain(a=middle).compile(InMemorySaver(), name="outer")
    graph.invoke({}, thread())
    state, path, places = graph.get_state(thread(), subgraphs=True), (), {}
    for name in ("outer", "middle", "inner"):
        places[name] = state.config["configurable"]["checkpoint_id"], path
        (due,) = state.tasks
        state, path = due.state, (*path, f"{due.name}:{due.id}")
    graph.invoke(Command(resume="yes"), {**thread(), "callbacks": [listener]})
    assert listener.events == [
        GraphResumeEvent(listener.runs[name], "pending", *place) for name, place in places.items()
    ]
