"""The graphs that are served, each given the server's saver and store."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from uuid import UUID, uuid5

import anyio.to_thread
from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime

from surestep._runs.records import Json
from surestep.graph import StateGraph
from surestep.pregel import Pregel
from surestep.server._configs import context_for, with_server_keys
from surestep.server._errors import ConfigError, Refusal, log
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

    def check(self, graph_id: str, status: int = 404) -> None:
        if graph_id not in self.names:
            raise Refusal(status, f"Graph {graph_id!r} not found. There are: {self.names}.")

    @asynccontextmanager
    async def open(
        self, graph_id: str, config: Json, purpose: Any, context: Json | None = None
    ) -> AsyncIterator[Graph]:
        """Lend a graph. ``purpose`` is what a factory is told as its ``access_context``."""
        with acting_as(config["configurable"].get("langgraph_auth_user")):
            async with self._made(graph_id, config, purpose, context) as graph:
                yield graph

    @asynccontextmanager
    async def _made(
        self, graph_id: str, config: Json, purpose: Any, context: Json | None
    ) -> AsyncIterator[Graph]:
        if graph := self._ready.get(graph_id):
            yield graph
            return
        self.check(graph_id)
        factory, parameters = self._factories[graph_id]
        user = config["configurable"].get("langgraph_auth_user")
        shared = {"access_context": purpose, "user": user, "store": self._store}
        runtime: Any = _ReadRuntime(**shared)
        if purpose == RUNNING and any(parameters.values()):
            typed = context_for(_context_type(factory), context or {})
            runtime = _ExecutionRuntime(**shared, context=typed)
        if purpose == RUNNING:  # Factories that build a cheap stand-in for schemas look for this.
            config = with_server_keys(config, None, __is_for_execution__=True)
        given = {name: runtime if wants else config for name, wants in parameters.items()}
        async with AsyncExitStack() as stack:
            if inspect.iscoroutinefunction(factory):
                made = factory(**given)
            else:
                made = await anyio.to_thread.run_sync(lambda: factory(**given))
            if inspect.isawaitable(made):
                made = await made
            if hasattr(made, "__aenter__"):
                made = await stack.enter_async_context(made)
            elif hasattr(made, "__enter__"):
                made = stack.enter_context(made)
            yield self._equip(graph_id, made)

    def _equip(self, name: str, graph: Any) -> Graph:
        if isinstance(graph, StateGraph):
            graph = graph.compile()
        if not isinstance(graph, Pregel):
            kind = f"{type(graph).__module__}.{type(graph).__qualname__}"
            hint = " Call surestep.compat.install() first." if kind.startswith("langgraph.") else ""
            raise ConfigError(f"Graph {name!r} is a {kind}, not a surestep graph.{hint}")
        return graph.copy({"checkpointer": self._saver, "store": self._store})


def _parameters(name: str, factory: Callable[..., Any]) -> dict[str, bool]:
    """Return the parameters to fill: with the runtime where True, and else with the config."""
    found = {}
    for index, (key, parameter) in enumerate(inspect.signature(factory).parameters.items()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        described = f"{key} {parameter.annotation}".lower()
        required = parameter.default is parameter.empty
        if "runtime" in described:
            found[key] = True
        elif "config" in described or (required and index == 0):
            found[key] = False
        elif required:
            raise ConfigError(
                f"The factory of graph {name!r} needs {key!r}. It can take only a config and a "
                "ServerRuntime."
            )
    return found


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
