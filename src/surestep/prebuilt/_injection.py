"""The arguments of a tool that come from the graph, and never from the model."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import attrs
from langchain_core.tools.base import (
    BaseTool,
    InjectedToolArg,
    _DirectlyInjectedToolArg,
    get_all_basemodel_annotations,
)
from langchain_core.utils.pydantic import get_fields

from surestep._core.mixing import refuse_langgraphs
from surestep.prebuilt._requests import ToolCallRequest, ToolRuntime


class InjectedState(InjectedToolArg):
    """In ``Annotated``, fills a tool's parameter with the graph's state, or with one ``field``."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """In ``Annotated``, fills a tool's parameter with the graph's store."""


@attrs.define
class Injections:
    """Which of a tool's parameters get the state, the store or the runtime."""

    tool: str
    hidden: set[str] = attrs.Factory(set)
    """The parameters that the model may not set, including those that langchain-core fills in."""
    state: dict[str, str | None] = attrs.Factory(dict)
    store: set[str] = attrs.Factory(set)
    runtime: set[str] = attrs.Factory(set)
    optional: set[str] = attrs.Factory(set)

    @classmethod
    def of(cls, tool: BaseTool) -> Injections:
        found = cls(tool.name)
        for name, annotation, has_default in _parameters(tool):
            if has_default:
                found.optional.add(name)
            if name == "runtime" and _is_vague(annotation):
                annotation = ToolRuntime
            for part in _parts(annotation):
                found._note(name, part)
        return found

    def _note(self, name: str, marker: Any) -> None:
        kind = marker if isinstance(marker, type) else type(marker)
        if issubclass(kind, InjectedToolArg | _DirectlyInjectedToolArg):
            self.hidden.add(name)
            refuse_langgraphs(kind, f"The annotation of {name!r} in tool {self.tool!r}")
        if issubclass(kind, InjectedState):
            self.state[name] = getattr(marker, "field", None)
        elif issubclass(kind, InjectedStore):
            self.store.add(name)
        elif issubclass(kind, ToolRuntime):
            self.runtime.add(name)

    def arguments(self, request: ToolCallRequest, messages_key: str) -> dict[str, Any]:
        """Return the model's arguments, less any that it may not set, plus the graph's."""
        arguments = request.tool_call["args"]
        if not self.hidden:
            return arguments
        arguments = {name: value for name, value in arguments.items() if name not in self.hidden}
        state, runtime = request.state, request.runtime
        if self.state:
            arguments |= self._from_state(state, messages_key)
        if self.store and runtime.store is None:
            raise ValueError(
                f"Cannot inject store into tool {self.tool!r}, which has an InjectedStore "
                "parameter: compile your graph with a store."
            )
        if self.runtime and runtime.state is not state:  # An interceptor replaced the state.
            runtime = replace(runtime, state=state)
        arguments |= dict.fromkeys(self.store, runtime.store)
        return arguments | dict.fromkeys(self.runtime, runtime)

    def _from_state(self, state: Any, messages_key: str) -> dict[str, Any]:
        if isinstance(state, list):
            if lacking := set(self.state.values()) - {None, messages_key}:
                raise ValueError(
                    f"Invalid input to ToolNode. Tool {self.tool} requires graph state dict as "
                    f"input, with the keys {lacking}, but the node got a list of messages."
                )
            state = {messages_key: state}
        values = {}
        for name, key in self.state.items():
            try:
                if not key:
                    values[name] = state
                else:
                    values[name] = state[key] if isinstance(state, Mapping) else getattr(state, key)
            except (KeyError, AttributeError) as error:
                if name not in self.optional:
                    error.add_note(
                        f"Tool {self.tool!r} takes {name!r} from the state's {key!r}, which is "
                        "not set. Set it, or give the parameter a default."
                    )
                    raise
        return values


def _parameters(tool: BaseTool) -> Iterator[tuple[str, Any, bool]]:
    """Yield the schema's parameters, then the function's, which the schema may leave out."""
    if not isinstance(tool.args_schema, dict):
        schema = tool.get_input_schema()
        fields, defaults = get_fields(schema), inspect.signature(schema).parameters
        for name, annotation in get_all_basemodel_annotations(schema).items():
            alias = fields[name].alias or name  # The model could also set it by its alias.
            optional = alias in defaults and _has_default(defaults[alias])
            yield from ((key, annotation, optional) for key in {name, alias})
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # The hints use names that exist only for type checkers.
        signature = inspect.signature(function)
    except ValueError:  # Some builtins have no signature.
        return
    for name, parameter in signature.parameters.items():
        yield name, parameter.annotation, _has_default(parameter)


def _has_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty


def _is_vague(annotation: Any) -> bool:
    unresolved = isinstance(annotation, str) and "ToolRuntime" in annotation
    return unresolved or annotation is Any or annotation is inspect.Parameter.empty


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield the types and markers of an annotation, looking inside unions and ``Annotated``."""
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        for part in get_args(annotation):
            yield from _parts(part)
    else:
        yield origin or annotation
