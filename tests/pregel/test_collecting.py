"""``invoke`` goes through a ``stream`` that has been replaced, and gives the same result."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint
from surestep.graph import START, StateGraph
from surestep.pregel import Pregel
from surestep.types import Command, GraphOutput, interrupt


class State(TypedDict):
    log: Annotated[list, operator.add]
    answer: str


@dataclass
class Answer:
    answer: str = "none"


def asking(**schemas):
    builder = StateGraph(State, **schemas).add_node("note", lambda state: {"log": ["noted"]})
    builder.add_node("ask", lambda state: {"answer": interrupt("Sure?")})
    return builder.add_edge(START, "note").add_edge(START, "ask").compile(InMemorySaver())


def workflow():
    return entrypoint(InMemorySaver())(lambda state: interrupt("Sure?"))


def comparable(result):
    """Interrupts without their ids, which differ between savers."""
    if isinstance(result, GraphOutput):
        return result.value, comparable(result.interrupts)
    if isinstance(result, dict):
        return {key: comparable(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [comparable(item) for item in result]
    return getattr(result, "value", result)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", [{}, {"version": "v2"}, {"stream_mode": "updates"}])
@pytest.mark.parametrize("build", [asking, lambda: asking(output_schema=Answer), workflow])
def test_invoke_gives_the_same_through_a_replaced_stream(build, options, is_async, monkeypatch):
    def converse():
        graph, config, results = build(), {"configurable": {"thread_id": "1"}}, []
        for input in ({"log": ["hello"], "answer": ""}, Command(resume="yes"), None):
            result = (graph.ainvoke if is_async else graph.invoke)(input, config, **options)
            result = comparable(asyncio.run(result) if is_async else result)
            # The updates of nodes that run side by side come in any order.
            results.append(sorted(result, key=str) if "stream_mode" in options else result)
        return results

    expected, calls = converse(), []
    name = "astream" if is_async else "stream"
    original = getattr(Pregel, name)

    def replacement(graph, *args, **kwargs):
        calls.append(args)
        return original(graph, *args, **kwargs)

    monkeypatch.setattr(Pregel, name, replacement)
    assert converse() == expected
    assert len(calls) == 3
