"""The graphs that are served, each given the server's saver and store."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID, uuid5

from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime

from surestep._engine.config import default_recursion_limit, merge_configs
from surestep._runs.records import Json
from surestep.graph import StateGraph
from surestep.pregel import Pregel
from surestep.server._configs import context_for, with_keys
from surestep.server._errors import ConfigError, Refusal, log
from surestep.server._surroundings import ambient_config, own_threads
from surestep.server._users import acting_as

Graph = Pregel[Any, Any, Any, Any]

RUNNING = "threads.create_run"
_ASSISTANTS = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


def default_assistant_id(graph_id: str) -> str:
    return str(uuid5(_ASSISTANTS, graph_id))


class Graphs:
    def __init__(self, sources: Mapping[str, Any], saver: Any, store: Any) -> None:
        self._saver, self._store = saver, store
        self.names = list(sources)
        self.assistant_ids = frozenset(map(default_assistant_id, sources))
        self._ready: dict[str, Graph] = {}
        self._factories: dict[str, tuple[Callable[..., Any], dict[str, bool]]] = {}
        for name, source in sources.items():
            if callable(source) and not isinstance(source, Pregel):
                self._factories[name] = source, _parameters(name, source)
                continue
            self._ready[name] = self._equip(name, source)
            for part, ours in ("checkpointer", saver), ("store", store):
                if getattr(source, part, None) not in (None, True, False, ours):
                    log.warning("Graph %r has its own %s. The server's replaces it.", name, part)

    def has_factory(self, graph_id: str) -> bool:
        return graph_id in self._factories

    def check(self, graph_id: str, status: int = 404) -> None:
        if graph_id not in self.names:
            raise Refusal(status, f"Graph {graph_id!r} not found. There are: {self.names}.")

    @asynccontextmanager
    async def open(
        self, graph_id: str, config: Json, purpose: Any, context: Json | None = None
    ) -> AsyncIterator[Graph]:
        """Lend a graph. ``purpose`` is what a factory is told as its ``access_context``."""
        self.check(graph_id)
        with acting_as(config["configurable"].get("langgraph_auth_user")), own_threads():
            async with AsyncExitStack() as stack:
                ready = self._ready.get(graph_id)
                yield ready or await self._build(graph_id, config, purpose, context or {}, stack)

    async def _build(
        self, graph_id: str, config: Json, purpose: Any, context: Json, stack: AsyncExitStack
    ) -> Graph:
        factory, parameters = self._factories[graph_id]
        config = _config_for_factory(config, purpose)
        user = config["configurable"].get("langgraph_auth_user")
        shared = {"access_context": purpose, "user": user, "store": self._store}
        runtime: Any = _ReadRuntime(**shared)
        if purpose == RUNNING and any(parameters.values()):
            typed = context_for(_context_type(factory), context)
            runtime = _ExecutionRuntime(**shared, context=typed)
        given = {name: runtime if wants else config for name, wants in parameters.items()}
        with ambient_config(self._store, config):
            if _is_async(factory):
                made = factory(**given)
            else:
                made = await stack.enter_async_context(_in_thread(partial(factory, **given)))
            if inspect.isawaitable(made):
                made = await made
            if hasattr(made, "__aenter__"):
                made = await stack.enter_async_context(made)
            elif hasattr(made, "__enter__"):
                made = stack.enter_context(made)
        graph = self._equip(graph_id, made)
        if added := _settings_in(config):
            graph = graph.copy({"config": merge_configs(added, graph.config)})
        return graph

    def _equip(self, name: str, graph: Any) -> Graph:
        if isinstance(graph, StateGraph):
            graph = graph.compile()
        if not isinstance(graph, Pregel):
            kind = f"{type(graph).__module__}.{type(graph).__qualname__}"
            hint = " Call surestep.compat.install() first." if kind.startswith("langgraph.") else ""
            raise ConfigError(f"Graph {name!r} is a {kind}, not a surestep graph.{hint}")
        name = name if graph.name == "LangGraph" else graph.name  # Traces and events show it.
        return graph.copy({"checkpointer": self._saver, "store": self._store, "name": name})


def _config_for_factory(config: Json, purpose: str) -> Any:
    """Return a config with all the usual keys, and without the id of the run's trace."""
    usual: Json = {"tags": [], "metadata": {}, "callbacks": None}
    whole = usual | {"recursion_limit": default_recursion_limit()} | config
    whole.pop("run_id", None)
    # A factory that builds a cheap stand-in, except for a run, looks for this key.
    return with_keys(whole, __is_for_execution__=purpose == RUNNING)


def _settings_in(config: Json) -> Json:
    """As on LangGraph, a factory may set a limit or callbacks in its config and not bind them.

    A run's own limits still win, as they do over any that are bound to a graph.
    """
    keys = "recursion_limit", "max_concurrency", "callbacks", "tags"
    unset: tuple[Any, ...] = None, [], default_recursion_limit()
    return {key: config[key] for key in keys if config.get(key) not in unset}


def _is_async(factory: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(factory)
    return inspect.iscoroutinefunction(factory) or inspect.isasyncgenfunction(inner)


@asynccontextmanager
async def _in_thread(factory: Callable[[], Any]) -> AsyncIterator[Any]:
    """Call a sync factory, and enter and leave any context manager, in one OS thread of its own."""
    thread, context, entered = ThreadPoolExecutor(1), copy_context(), ExitStack()

    def build() -> Any:
        made = factory()
        is_sync = hasattr(made, "__enter__") and not hasattr(made, "__aenter__")
        return entered.enter_context(made) if is_sync else made

    error_info: tuple[Any, Any, Any] = None, None, None
    try:
        made = await asyncio.wrap_future(thread.submit(context.run, build))
        for variable, value in context.items():  # The factory may have set up tracing for the run.
            variable.set(value)
        yield made
    except BaseException as error:
        error_info = type(error), error, error.__traceback__
        raise
    finally:
        leaving = thread.submit(context.run, entered.__exit__, *error_info)
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(leaving))


def _parameters(name: str, factory: Callable[..., Any]) -> dict[str, bool]:
    """Return the parameters to fill: with the runtime where True, and else with the config."""
    found, parameters = {}, inspect.signature(factory).parameters
    for index, (key, parameter) in enumerate(parameters.items()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        described = f"{key} {parameter.annotation}".lower()
        required = parameter.default is parameter.empty
        is_alone = len(parameters) == 1 and _may_be_config(parameter)
        if "runtime" in described:
            found[key] = True
        elif "config" in described or (required and index == 0) or is_alone:
            found[key] = False
        elif required:
            raise ConfigError(
                f"The factory of graph {name!r} needs {key!r}. It can take only a config and a "
                "ServerRuntime."
            )
    return found


def _may_be_config(parameter: inspect.Parameter) -> bool:
    """Tell ``cfg=None`` from ``model="large"`` and ``llm: BaseChatModel | None = None``."""
    is_untyped = parameter.annotation is parameter.empty
    fits = is_untyped or re.search(r"\b(dict|Dict|Mapping|Any)\b", str(parameter.annotation))
    return bool(fits) and isinstance(parameter.default, dict | None)


def _context_type(factory: Callable[..., Any]) -> Any:
    """Return the ``Context`` of a parameter that is annotated ``ServerRuntime[Context]``."""
    try:
        parameters = inspect.signature(factory, eval_str=True).parameters
    except NameError:  # It was imported for type checking only.
        return None
    for parameter in parameters.values():
        if "ServerRuntime[" in str(parameter.annotation):
            return parameter.annotation.__args__[0]
    return None
