"""Mistakes that type checkers must report. It is never run.

An ignore that is not needed is itself an error. The correct calls come first, since what mypy has
accepted earlier in a file can affect what it accepts later.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error
# ruff: noqa: B018

import concurrent.futures
import sqlite3
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypedDict

import aiosqlite
import attrs
import psycopg
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from psycopg_pool import AsyncConnectionPool

from surestep.channels import Topic
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.config import RunnableConfig
from surestep.errors import NodeError
from surestep.func import entrypoint, task
from surestep.graph import StateGraph, add_messages
from surestep.graph.message import push_message
from surestep.prebuilt import ToolNode, create_react_agent, tools_condition
from surestep.runtime import Runtime
from surestep.store.base import BaseStore
from surestep.types import Command, RetryPolicy, Send, StreamWriter


class State(TypedDict):
    x: int


class Part(TypedDict):
    y: int


@attrs.define
class Record:
    x: int


@dataclass
class Mine:
    user: str


@dataclass
class Other:
    count: int


class Undecorated:
    x: int


def plain(state: State) -> None: ...
def narrow(part: Part) -> None: ...
def loose(state: dict[str, Any]) -> None: ...
async def both(state: State, config: RunnableConfig, runtime: Runtime[Mine]) -> None: ...
def others(state: Record, writer: StreamWriter, *, store: BaseStore) -> None: ...
def handler(state: State, error: NodeError, runtime: Runtime[Mine]) -> None: ...
def other_context(state: State, runtime: Runtime[Other]) -> None: ...
def config_and_other(state: State, config: RunnableConfig, runtime: Runtime[Other]) -> None: ...
def no_state() -> None: ...
def unknown(state: State, colour: str) -> None: ...
def config_and_unknown(state: State, config: RunnableConfig, colour: str) -> None: ...
def wrong_store(state: State, *, store: int) -> None: ...


def spread(state: State) -> list[Send]:
    return []


def update(state: State) -> dict[str, int]:
    return {}


@task
def double(number: int) -> int:
    return 2 * number


builder = StateGraph(State, Mine)
graph = builder.compile()


def correct(model: BaseChatModel, runtime: Runtime[Mine]) -> None:
    builder.add_node(plain).add_node(narrow).add_node(loose).add_node(both).add_node(others)
    builder.add_node("a", graph).add_node("b", model).add_node("c", ToolNode([]))
    builder.add_node("a", lambda state: state["x"]).add_node("b", lambda state, config: None)
    builder.add_node("a", partial(unknown, colour="red")).add_node("b", narrow, input_schema=Part)
    builder.add_node(plain, error_handler=handler).set_node_defaults(error_handler=plain)
    builder.add_sequence([plain, narrow, ("c", both)])
    builder.add_conditional_edges("a", spread).add_conditional_edges("a", tools_condition)
    StateGraph(Record), StateGraph(dict), StateGraph(Mine, Undecorated), Topic(int | None)
    for _, (token, _) in graph.stream(None, stream_mode=["messages"]):
        token.content
    add_messages([AIMessage("a")], [("user", "b"), {"role": "user", "content": "c"}])
    PostgresSaver(psycopg.connect()), PostgresSaver(AsyncConnectionPool())
    SqliteSaver(sqlite3.connect("threads.db")), SqliteSaver(aiosqlite.connect("threads.db"))
    concurrent.futures.wait([double(1)])
    if runtime.server_info and (user := runtime.server_info.user):
        user.display_name, user["team"]


def in_building() -> Command[Literal["a"]]:
    StateGraph(Undecorated)  # type: ignore
    StateGraph(State, input_schema=int)  # type: ignore
    StateGraph(State, contxt_schema=Mine)  # type: ignore
    builder.add_node(other_context)  # type: ignore
    builder.add_node("a", other_context)  # type: ignore
    builder.add_node("a", config_and_other)  # type: ignore
    builder.add_node("a", no_state)  # type: ignore
    builder.add_node("a", lambda: None)  # type: ignore
    builder.add_node("a", unknown)  # type: ignore
    builder.add_node("a", config_and_unknown)  # type: ignore
    builder.add_node("a", wrong_store)  # type: ignore
    builder.add_node("a", builder)  # type: ignore
    builder.add_node("a")  # type: ignore
    builder.add_node("a", plain, input_schema=Part)  # type: ignore
    builder.add_node("a", plain, retry_polcy=RetryPolicy())  # type: ignore
    builder.add_node("a", plain, destinations="b")  # type: ignore
    builder.add_node("a", plain, error_handler=no_state)  # type: ignore
    builder.set_node_defaults(error_handler=other_context)  # type: ignore
    builder.add_sequence([plain, no_state])  # type: ignore
    builder.add_sequence([("a", other_context)])  # type: ignore
    builder.add_conditional_edges("a", update)  # type: ignore
    builder.add_conditional_edges("a", spread, "b")  # type: ignore
    builder.compile(interrupt_before="a")  # type: ignore
    return Command(goto="b")  # type: ignore


async def in_running() -> None:
    graph.invoke({"x": "1"})  # type: ignore
    graph.invoke(None, context=Other(1))  # type: ignore
    graph.invoke(None, durability="synk")  # type: ignore
    graph.invoke(None, stream_mode="valus")  # type: ignore
    graph.invoke(None, version="v4")  # type: ignore
    graph.invoke(None, thread_id="1")  # type: ignore
    await graph.ainvoke(None, control=True)  # type: ignore
    graph.stream(None, subgraph=True)  # type: ignore
    next(graph.stream(None)).x  # type: ignore
    graph.astream(None, durability="synk")  # type: ignore
    graph.batch([{"x": "1"}])  # type: ignore
    graph.get_graph().draw_mermad()  # type: ignore
    graph.astream_events(None, version="v4")  # type: ignore
    async for event in graph.astream_events(None):
        event["evnt"]  # type: ignore


def in_the_rest(model: BaseChatModel, runtime: Runtime[Mine]) -> None:
    double("two")  # type: ignore
    task(retry_polcy=RetryPolicy())  # type: ignore
    task(timeout="3")  # type: ignore
    entrypoint(checkpointr=InMemorySaver())  # type: ignore
    runtime.override(contxt=None)  # type: ignore
    add_messages([], 3)  # type: ignore
    push_message(AIMessage("a")).txt  # type: ignore
    PostgresSaver(sqlite3.connect("threads.db"))  # type: ignore
    SqliteSaver(psycopg.connect())  # type: ignore
    Topic(3)  # type: ignore
    tools_condition("a")  # type: ignore
    create_react_agent(plain, [])  # type: ignore
    create_react_agent(model, [], promt="a")  # type: ignore
    create_react_agent(model, [], response_format="json")  # type: ignore
