"""What a builder remembers of each node and router."""

from __future__ import annotations

import inspect
import types
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from surestep._core.action import Action, action_of, annotations_of, name_of
from surestep._core.policies import Policies
from surestep._core.schema import Schema
from surestep._engine.program import Program
from surestep._langchain.bases import Runnable
from surestep._langchain.runnables import RunnableCallable, action_of_runnable, as_runnable
from surestep.channels.base import ValueChannel
from surestep.pregel import Pregel
from surestep.pregel._node import runnable_of
from surestep.types import CachePolicy, Command, RetryPolicy, TimeoutPolicy, TracePolicy

_GENERATES = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@attrs.frozen
class NodeSpec:
    action: Action
    input_schema: Any
    annotation: Any
    """The type of the node's first parameter."""
    ends: Sequence[str] | Mapping[str, str]
    """Where the node's Commands may go, perhaps with labels. Only pictures and checks use this."""
    defer: bool
    metadata: dict[str, Any] | None
    policies: Policies
    trace_policy: TracePolicy | None

    def __class_getitem__(cls, item: object) -> type[NodeSpec]:
        return cls  # Other packages subscript this class, as LangGraph's is generic.

    @property
    def runnable(self) -> Runnable[Any, Any]:
        return runnable_of(self.action)

    @property
    def cache_policy(self) -> CachePolicy | None:
        return self.policies.cache_policy

    @property
    def timeout(self) -> TimeoutPolicy | None:
        return self.policies.timeout

    @property
    def retry_policy(self) -> RetryPolicy | tuple[RetryPolicy, ...] | None:
        policies = self.policies.retry_policy
        return policies[0] if len(policies) == 1 else policies or None


@attrs.frozen
class BranchSpec:
    action: Action
    input_schema: Any
    ends: dict[Hashable, str] | None
    """Maps each result of the router to its target. None if the results are not declared."""

    @property
    def path(self) -> Runnable[Any, Any]:
        """The router, as a Runnable."""
        return runnable_of(self.action)


class Builder:
    """The nodes and edges added to a `StateGraph` so far, which are all that compiling reads."""

    def __init__(self, state_schema: Any, input_schema: Any, output_schema: Any) -> None:
        self.state_schema = state_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, dict[str, BranchSpec]] = defaultdict(dict)
        self.channels: dict[str, ValueChannel[Any]] = {}
        self.managed: dict[str, Any] = {}
        self.read_schemas: dict[Any, Schema] = {}
        self.node_defaults = Policies()


def label_of(thing: Any) -> str:
    if isinstance(thing, Program):
        return thing.name
    return thing.get_name() if isinstance(thing, Runnable) else name_of(thing)


def make_action(thing: Any, name: str) -> Action:
    code = getattr(thing, "__code__", None)
    if (isinstance(code, types.CodeType) and code.co_flags & _GENERATES) or isinstance(thing, dict):
        thing = as_runnable(thing)
    if type(thing) is not types.FunctionType and isinstance(thing, Runnable):
        action = action_of_runnable(thing, name)
        kind: Any = type(thing)
        if (kind.invoke, kind.ainvoke) == (Pregel.invoke, Pregel.ainvoke):
            action.graph = thing
        return action
    if not callable(thing):
        hint = " Call its compile() first." if hasattr(thing, "add_node") else ""
        raise TypeError(f"Expected a Runnable, callable or dict for {name!r}, got {thing!r}.{hint}")
    return action_of(thing, name)


def hints_of(thing: Any) -> tuple[Any, Any]:
    if type(thing) is not types.FunctionType and isinstance(thing, RunnableCallable):
        thing = thing.func or thing.afunc
    return annotations_of(thing)


def literals_in(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) is Literal else ()


def destinations_in(returns: Any) -> tuple[str, ...]:
    """Read the targets from a result type such as ``Command[Literal["a", "b"]]``."""
    if returns is None or isinstance(returns, type):
        return ()
    options = get_args(returns) if get_origin(returns) in (Union, types.UnionType) else (returns,)
    commands = [option for option in options if get_origin(option) is Command]
    return tuple(name for command in commands for name in literals_in(get_args(command)[0]))
