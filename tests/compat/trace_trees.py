"""Traces some graphs with a real tracer, and prints the span trees: ``trace_trees.py TRACER``.

It runs on either engine. The spans go to an exporter in memory.
"""

import asyncio
import json
import operator
import sys
from typing import Annotated, TypedDict

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider, callbacks = InMemorySpanExporter(), TracerProvider(), []
if sys.argv[1] == "langfuse":
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    Langfuse(
        public_key="pk",
        secret_key="sk",
        base_url=sys.argv[2],
        tracer_provider=provider,
        span_exporter=InMemorySpanExporter(),
    )
    callbacks.append(CallbackHandler())
elif sys.argv[1] == "phoenix":
    from openinference.instrumentation.langchain import LangChainInstrumentor, get_current_span

    LangChainInstrumentor().instrument(tracer_provider=provider)
else:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument(tracer_provider=provider)
provider.add_span_processor(SimpleSpanProcessor(exporter))

# OpenLLMetry patches create_agent, so these come after it.
from langchain.agents import create_agent  # noqa: E402
from langchain_core.language_models import GenericFakeChatModel  # noqa: E402
from langchain_core.messages import AIMessage  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from langgraph.func import entrypoint, task  # noqa: E402
from langgraph.graph import START, StateGraph  # noqa: E402
from langgraph.types import Command, Send, TracePolicy, interrupt, omit_payload  # noqa: E402


class Log(TypedDict):
    log: Annotated[list, operator.add]


class Model(GenericFakeChatModel):
    disable_streaming: bool = True

    def bind_tools(self, tools, **kwargs):
        return self


def single(name, node, **options):
    return StateGraph(Log).add_node(name, node, **options).add_edge(START, name)


def fan_out():
    def spread(state):
        return [Send("ask", {"log": []})] * 2

    def ask(state):
        if sys.argv[1] == "phoenix":
            assert get_current_span().name == "ask"
        with provider.get_tracer("shop").start_as_current_span("own span"):
            return {"log": [Model(messages=iter(["yes"])).invoke("Well?").text]}

    builder = single("plan", lambda state: {}).add_node(ask)
    return builder.add_conditional_edges("plan", spread).compile(), [{"log": []}]


def subgraph():
    inner = single("leaf", lambda state: {"log": [1]}).compile(name="inner")
    return single("branch", inner).compile(), [{"log": []}]


def called_graph():
    inner = single("leaf", lambda state: {"log": [1]}).compile(name="inner")
    return single("branch", lambda state: inner.invoke(state)).compile(), [{"log": []}]


def agent():
    def price(bikes: int) -> int:
        """Price a rental."""
        return bikes * 6

    asking = AIMessage("", tool_calls=[{"name": "price", "args": {"bikes": 2}, "id": "1"}])
    return create_agent(Model(messages=iter([asking, "12"])), [price]), [{"messages": "Two"}]


def pause():
    builder = single("ask", lambda state: {"log": [interrupt("Sure?")]})
    return builder.compile(InMemorySaver()), [{"log": []}, Command(resume="yes")]


def failure():
    return single("divide", lambda state: 1 / 0).compile(), [{"log": []}]


def functional():
    @task
    def double(n):
        return n * 2

    @entrypoint()
    def main(n):
        return double(n).result()

    return main, [1]


def policy():
    hidden = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)
    return single("charge", lambda state: state, trace_policy=hidden).compile(), [{"log": ["4242"]}]


async def read(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda graph, *args: graph.invoke(*args),
    "ainvoke": lambda graph, *args: asyncio.run(graph.ainvoke(*args)),
    "stream": lambda graph, *args: list(graph.stream(*args, stream_mode="messages")),
    "astream": lambda graph, *args: asyncio.run(read(graph.astream(*args))),
}


def paths(spans):
    """Each span, as the names that lead down to it."""
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        parent = span.parent and by_id.get(span.parent.span_id)
        name = span.name if span.status.is_ok else f"{span.name} (failed)"
        return f"{path(parent)} > {name}" if parent else name

    return sorted(map(path, spans))


trees, leaks = {}, set()
for scenario in (fan_out, subgraph, called_graph, agent, pause, failure, functional, policy):
    for way, run in WAYS.items():
        graph, inputs = scenario()
        for input in inputs:
            try:
                run(graph, input, {"callbacks": callbacks, "configurable": {"thread_id": way}})
            except ZeroDivisionError:
                assert scenario is failure
        spans = exporter.get_finished_spans()
        exporter.clear()
        trees[f"{scenario.__name__} {way}"] = paths(spans)
        if scenario is policy:
            leaks |= {span.name for span in spans if "4242" in str(dict(span.attributes))}
print(json.dumps({"trees": trees, "leaks": sorted(leaks)}))
