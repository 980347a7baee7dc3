"""A user's callable, with what its signature asks for already worked out."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from types import FunctionType
from typing import Any, get_type_hints

import attrs

# Each parameter that the engine fills in, and a word that its annotation must have, if any.
_INJECTED = {
    "config": "Config",
    "writer": "Callable",
    "store": "Store",
    "runtime": "",
    "previous": "",
    "error": "NodeError",
}

Wants = tuple[str, ...]


@attrs.define(eq=False)
class Action:
    """The code of a node or router: a sync function, an async function, or both."""

    name: str
    source: Any
    func: Callable[..., Any] | None = None
    afunc: Callable[..., Awaitable[Any]] | None = None
    wants: Wants = ()
    awants: Wants = ()
    spreads: bool = False
    """Whether the input is ``(args, kwargs)``, and not one value."""
    span: str | None = None
    """The name of the child span that each call opens within its task's span, if any."""
    graph: Any = None
    """The compiled graph, if the action is a subgraph."""
    mentions: tuple[Any] | None = None
    """Caches the subgraph that the action runs or refers to. None means not yet looked for."""
    identity: Any = None
    """The `NodeIdentity` under which results are cached, made at the first run with a cache."""
    cannot_block: Callable[[Any], bool] | None = None
    """For a router, tests whether ``func(state)`` is sure not to block. See `harmless`."""


def action_of(function: Callable[..., Any], name: str, *, spreads: bool = False) -> Action:
    wants = wanted_by(function, skip=0 if spreads else 1)
    if is_async(function):
        return Action(name, function, afunc=function, awants=wants, spreads=spreads)
    return Action(name, function, func=function, wants=wants, spreads=spreads)


def is_async(function: Any) -> bool:
    if type(function) is FunctionType and not function.__dict__:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", None) or type(function).__name__


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Some builtins have no signature.
        return []


def wanted_by(function: Any, skip: int = 1) -> Wants:
    """List the parameters of ``function`` that the engine should fill in."""
    code = getattr(function, "__code__", None)
    if (
        code
        and not hasattr(function, "__wrapped__")
        and _INJECTED.keys().isdisjoint(code.co_varnames)
    ):
        return ()  # Most nodes end here, which is far cheaper than reading a signature.
    bound = function.keywords if isinstance(function, partial) else ()
    return tuple(p.name for p in _parameters(function)[skip:] if p.name not in bound and _fits(p))


def _fits(parameter: inspect.Parameter) -> bool:
    word = _INJECTED.get(parameter.name)
    if word is None or parameter.kind not in (
        parameter.POSITIONAL_OR_KEYWORD,
        parameter.KEYWORD_ONLY,
    ):
        return False
    if parameter.default is parameter.empty:
        return True
    if parameter.annotation is parameter.empty:
        return parameter.name != "error"
    # Compare the annotation as text, so that a postponed annotation need not be resolvable.
    text = str(parameter.annotation).replace("StreamWriter", "Callable")
    if parameter.name == "config":
        # Without langchain-core, RunnableConfig is an alias of a plain dict.
        is_dict = text.removeprefix("typing.Optional[").startswith("dict[str, typing.Any]")
        return "RunnableConfig" in text or is_dict
    return word in text


def annotations_of(function: Any) -> tuple[Any, Any]:
    """Return the types of the first parameter and of the result, or None where unknown."""
    if type(function) is not FunctionType and not inspect.isroutine(function):
        function = getattr(function, "__call__", None)  # noqa: B004
    hints = getattr(function, "__annotations__", None)
    if not hints:
        return None, None
    if not all(isinstance(hint, type) for hint in hints.values()):
        try:
            hints = get_type_hints(function)
        except (NameError, TypeError):  # The hints use names that exist only for type checkers.
            return None, None
    if type(function) is FunctionType and not function.__dict__:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
    else:
        names = tuple(parameter.name for parameter in _parameters(function))
    return hints.get(names[0]) if names else None, hints.get("return")
