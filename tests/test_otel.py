import operator
from typing import Annotated, TypedDict

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, get_current_span

from surestep import otel
from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint, task
from surestep.graph import START, StateGraph
from surestep.types import Command, RetryPolicy, Send, TracePolicy, interrupt, omit_payload

THREAD = {"configurable": {"thread_id": "t"}}
SECRET = {"log": ["hunter2"]}


class State(TypedDict):
    log: Annotated[list, operator.add]


class Recorder:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def all(self):
        return self.exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.all() if span.name == name]

    def outcomes(self):
        return [(span.name, span.attributes["surestep.outcome"]) for span in self.all()]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.all()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])}/{span.name}" if span.parent else span.name

        return sorted(map(path, self.all()))

    def text(self):
        return "".join(span.to_json() for span in self.all())


@pytest.fixture
def spans():
    recorder = Recorder()
    otel.instrument(recorder.provider)
    yield recorder
    otel.uninstrument()


def single(node, name="graph", checkpointer=None, **options):
    builder = StateGraph(State).add_node("node", node, **options).add_edge(START, "node")
    return builder.compile(name=name, checkpointer=checkpointer)


def nested(spans):
    def query(state):
        with spans.span("query"):
            return {}

    inner = single(query, "inner")
    builder = StateGraph(State).add_node("sub", inner)
    builder.add_node("caller", lambda state: inner.invoke(state))
    builder.add_conditional_edges(START, lambda state: [Send("sub", state), Send("sub", state)])
    return builder.add_edge("sub", "caller").compile(name="outer")


NESTED = sorted(
    ["request", "request/outer"]
    + [
        f"request/outer/{node}{rest}"
        for node in ("sub", "sub", "caller")
        for rest in ("", "/inner", "/inner/node", "/inner/node/query")
    ]
)


def test_spans_nest_under_the_callers_and_through_subgraphs(spans):
    with spans.span("request") as request:
        for _ in nested(spans).stream({"log": []}):
            assert get_current_span() is request
    assert spans.paths() == NESTED


async def test_spans_nest_in_async_runs(spans):
    with spans.span("request") as request:
        async for _ in nested(spans).astream({"log": []}):
            assert get_current_span() is request
    assert spans.paths() == NESTED


def test_tasks_nest_under_their_caller(spans):
    @task
    def leaf(n):
        return n

    @task
    def branch(n):
        return leaf(n).result()

    @entrypoint()
    def main(n):
        return [future.result() for future in (branch(n), leaf(n))]

    main.with_config(run_name="run").invoke(1)
    top = "run/main"
    assert spans.paths() == ["run", top, f"{top}/branch", f"{top}/branch/leaf", f"{top}/leaf"]
    assert spans.named("branch")[0].attributes["surestep.kind"] == "task"


async def test_async_tasks_nest_under_their_caller(spans):
    @task
    async def leaf(n):
        await anyio.sleep(0)

    @entrypoint()
    async def main(n):
        with spans.span("batch"):
            await leaf(n)

    await main.ainvoke(1, {"run_name": "run"})
    assert spans.paths() == ["run", "run/main", "run/main/batch", "run/main/batch/leaf"]


async def test_attempts_are_siblings(spans):
    failures = [ConnectionError()]

    async def flaky(state):
        if failures:
            raise failures.pop()

    await single(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).ainvoke(SECRET)
    assert spans.paths() == ["graph", "graph/node", "graph/node"]
    assert spans.outcomes() == [("node", "error"), ("node", "ok"), ("graph", "ok")]


def test_a_pause_is_not_an_error(spans):
    inner = single(lambda state: {"log": [interrupt(state)]}, "inner")
    graph = single(inner, checkpointer=InMemorySaver())
    graph.invoke(SECRET, THREAD)
    assert [outcome for _, outcome in spans.outcomes()] == ["paused"] * 4
    graph.invoke(Command(resume="hunter2"), THREAD)
    assert [outcome for _, outcome in spans.outcomes()[4:]] == ["ok"] * 4
    assert {span.status.status_code for span in spans.all()} == {StatusCode.UNSET}
    assert {span.attributes["surestep.thread_id"] for span in spans.all()} == {"t"}
    assert "hunter2" not in spans.text()


async def test_cancellation_is_not_an_error(spans):
    async def hang(state):
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await single(hang).ainvoke(SECRET)
    assert spans.outcomes() == [("node", "cancelled"), ("graph", "cancelled")]


def test_a_stream_that_is_left_ends_its_span(spans):
    stream = single(lambda state: {}).stream(SECRET, stream_mode="values")
    next(stream)
    stream.close()
    assert spans.outcomes() == [("graph", "cancelled")]


def quote_state(state):
    try:
        return int(state["log"][0])
    except ValueError as error:
        raise LookupError(state) from error


def test_an_error_shows_its_type_and_place_but_not_its_message(spans):
    with pytest.raises(LookupError):
        single(quote_state).invoke(SECRET)
    assert [span.status.status_code for span in spans.all()] == [StatusCode.ERROR] * 2
    assert spans.named("node")[0].attributes["error.type"] == "LookupError"
    assert "quote_state" in spans.text()
    assert "hunter2" not in spans.text()


def test_state_is_recorded_when_asked_for(spans):
    otel.instrument(spans.provider, record_state=True)
    single(lambda state: {"log": ["out"]}).invoke(SECRET)
    (node,) = spans.named("node")
    assert node.attributes["surestep.input"] == repr(SECRET)
    assert node.attributes["surestep.output"] == "{'log': ['out']}"
    with pytest.raises(LookupError):
        single(quote_state).invoke(SECRET)
    assert "hunter2" in spans.named("node")[1].events[0].attributes["exception.message"]


def test_a_trace_policy_applies_to_recorded_state(spans):
    otel.instrument(spans.provider, record_state=True)
    policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)
    single(lambda state: state, trace_policy=policy).invoke(SECRET)
    assert "hunter2" not in spans.named("node")[0].to_json()


def test_a_value_that_cannot_be_shown_does_not_fail_the_run(spans):
    class Shy:
        def __repr__(self):
            raise RuntimeError

    otel.instrument(spans.provider, record_state=True)
    single(lambda state: {}).invoke({"log": [Shy()]})
    assert spans.outcomes() == [("node", "ok"), ("graph", "ok")]


def test_uninstrument(spans):
    otel.uninstrument()
    single(lambda state: {}).invoke(SECRET)
    assert not spans.all()
