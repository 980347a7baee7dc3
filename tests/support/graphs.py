"""Small graphs for the engine's tests."""

import itertools
import operator
from typing import Annotated, TypedDict

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, StateGraph
from surestep.types import interrupt


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: object


def thread(name="t", **configurable):
    return {"configurable": {"thread_id": name, **configurable}}


def logs(entry):
    return lambda state: {"log": [entry]}


def counts():
    numbers = itertools.count(1)
    return lambda state: {"log": [next(numbers)]}


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def chain(schema=Log, /, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def parallel(schema=Log, /, **nodes):
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def paused_halfway():
    """A thread in whose step a has finished, and b has asked."""
    graph = parallel(a=logs("a"), b=asks("Sure?")).compile(InMemorySaver())
    graph.invoke({}, thread())
    return graph


def questions(result):
    return [question.value for question in result.get("__interrupt__", ())]
