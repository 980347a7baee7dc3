"""Small graphs for the tests of what surestep promises."""

import asyncio
import logging
import operator
import warnings
from contextlib import contextmanager
from typing import Annotated, Any, TypedDict

from surestep.graph import START, StateGraph


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


class Box(TypedDict, total=False):
    value: Any


def thread():
    return {"configurable": {"thread_id": "t"}}


def logs(entry):
    return lambda state: {"log": [entry]}


def in_sequence(schema, **nodes):
    builder, previous = StateGraph(schema), START
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(previous, name)
        previous = name
    return builder


def in_parallel(schema, **nodes):
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(START, name)
    return builder


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 10))


@contextmanager
def notices(caplog):
    """Collect the text of every warning, whether issued or logged."""
    texts = []
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.WARNING):
        warnings.simplefilter("always")
        yield texts
    texts += [str(warning.message) for warning in caught]
    texts += [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
