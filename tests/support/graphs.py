"""Small graphs for the engine's tests."""

import operator
from typing import Annotated, TypedDict

from surestep.graph import START, StateGraph
from surestep.types import interrupt


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: object


def thread(name="t", **configurable):
    return {"configurable": {"thread_id": name, **configurable}}


def logs(entry):
    return lambda state: {"log": [entry]}


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def chain(schema=Log, /, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def parallel(schema=Log, /, **nodes):
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def questions(result):
    return [question.value for question in result.get("__interrupt__", ())]
