"""The parts of graphs that fail."""

import operator
from typing import Annotated, Any, TypedDict

from surestep.graph import START, StateGraph


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


class PaymentError(Exception):
    def __init__(self, *, reason):
        self.reason = reason

    def __str__(self):
        return f"card {self.reason}"


def charge(state):
    try:
        {}["card"]
    except KeyError as error:
        raise PaymentError(reason="declined") from error


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder
