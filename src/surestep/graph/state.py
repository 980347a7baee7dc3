"""The graph builder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, Unpack, overload

from typing_extensions import TypeVar

from surestep._compat_names import add_compat_names
from surestep._core.harmless import harmless_check
from surestep._core.policies import Policies
from surestep._core.schema import ROOT, Schema, has_fields, read_schema
from surestep._core.view import View
from surestep._engine.program import breakpoints
from surestep._langchain.bases import Runnable
from surestep.channels import LastValue
from surestep.checkpoint.serde import types as reserved
from surestep.constants import END, START
from surestep.graph._compile import build_topology, check
from surestep.graph._keywords import renamed, warn_of_unknown
from surestep.graph._specs import (
    BranchSpec,
    Builder,
    NodeSpec,
    destinations_in,
    hints_of,
    label_of,
    literals_in,
    make_action,
)
from surestep.pregel import Pregel
from surestep.types import All, CachePolicy, Checkpointer, RetryPolicy, TimeoutPolicy, TracePolicy
from surestep.typing import ContextT, NodeInputT, StateLike, StateT

if TYPE_CHECKING:
    from surestep.cache.base import BaseCache
    from surestep.graph._signatures import (
        AnyNode,
        Destinations,
        ErrorHandler,
        NodeOptions,
        NoOptions,
        PathMap,
        Router,
        StateNode,
    )
    from surestep.store.base import BaseStore

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]

InputT = TypeVar("InputT", bound=StateLike, default=StateT)
OutputT = TypeVar("OutputT", bound=StateLike, default=StateT)

_RESERVED_KEYS = {getattr(reserved, name) for name in reserved.__all__}


class StateGraph(Builder, Generic[StateT, ContextT, InputT, OutputT]):
    """Nodes that share a state, and the edges between them. `compile` makes it runnable.

    Args:
        state_schema: A TypedDict, dataclass, attrs class or pydantic model, or one annotated
            value. ``Annotated[type, reducer]`` says how a key combines writes.
        context_schema: The type of the ``context`` that a run is given.
        input_schema: The keys that input may set, by default the state's.
        output_schema: The keys that a run returns, by default the state's.
    """

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        **kwargs: Unpack[NoOptions],
    ) -> None:
        context_schema = renamed(kwargs, "config_schema", context_schema)
        input_schema = renamed(kwargs, "input", input_schema)
        output_schema = renamed(kwargs, "output", output_schema)
        warn_of_unknown(kwargs)
        super().__init__(state_schema, input_schema, output_schema)
        self.context_schema = context_schema
        self._add_schema(state_schema)
        for schema in (self.input_schema, self.output_schema):
            managed = self._add_schema(schema).managed
            if managed and schema is not state_schema:
                raise ValueError(
                    f"Invalid managed channels detected in {schema.__name__}: {list(managed)}. "
                    "Managed channels are not permitted in Input/Output schema."
                )

    @property
    def schemas(self) -> dict[Any, dict[str, Any]]:
        """The keys of each schema that the graph uses."""
        return {schema: read.channels | read.managed for schema, read in self.read_schemas.items()}

    def _add_schema(self, schema: Any) -> Schema:
        if read := self.read_schemas.get(schema):
            return read
        read = read_schema(schema)
        for key, channel in read.channels.items():
            if key in _RESERVED_KEYS:
                raise ValueError(f"Key {key!r} is reserved for the engine. Rename it.")
            known = self.channels.setdefault(key, channel)
            if known != channel and type(channel) is not LastValue:
                raise ValueError(
                    f"Channel '{key}' already exists with a different type. Give the key the "
                    "same reducer in each schema, or declare it in the state schema alone."
                )
        self.managed |= read.managed
        self.read_schemas[schema] = read
        return read

    def _schema_from(self, hint: Any) -> Any:
        """Return the schema that a parameter's type asks for, if it is one."""
        if not isinstance(hint, type) or ROOT in self.channels:
            return None
        try:
            if hint not in self.read_schemas and not has_fields(hint):
                return None
        except NameError:  # The class's annotations exist only for type checkers.
            return None
        self._add_schema(hint)
        return hint

    @overload
    def add_node(
        self,
        node: StateNode[NodeInputT, ContextT],
        *,
        input_schema: type[NodeInputT] | None = None,
        error_handler: ErrorHandler[ContextT] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self: ...
    @overload  # This overload tells a checker the type of a lambda's parameter.
    def add_node(
        self,
        node: str,
        action: StateNode[StateT, ContextT],
        *,
        error_handler: ErrorHandler[ContextT] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self: ...
    @overload
    def add_node(
        self,
        node: str,
        action: StateNode[NodeInputT, ContextT],
        *,
        input_schema: type[NodeInputT] | None = None,
        error_handler: ErrorHandler[ContextT] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self: ...
    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: type[Any] | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: ErrorHandler[ContextT] | None = None,
        destinations: Destinations = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        trace_policy: TracePolicy | None = None,
        **kwargs: Any,
    ) -> Self:
        """Add a function, Runnable or compiled graph, under a name or under its own.

        Args:
            defer: Run the node only once nothing else is due.
            metadata: Added to the node's config, for traces and streams.
            input_schema: The keys that the node reads, by default those of its parameter's type.
            retry_policy: When to try the node again. Of several, the first that matches applies.
            cache_policy: When to reuse the node's result, if the graph is compiled with a cache.
            error_handler: Runs in the node's place, without its edges, once retries are used up.
            destinations: Where the node's Commands may go, for pictures and checks.
            timeout: A limit on each attempt. The node must be async.
            trace_policy: What tracers are told of the node's input and output.
        """
        retry_policy = renamed(kwargs, "retry", retry_policy)
        input_schema = renamed(kwargs, "input", input_schema)
        warn_of_unknown(kwargs)
        if not isinstance(node, str):
            action = node
            node = label_of(action)
        elif action is None:
            raise RuntimeError(f"Node {node!r} needs a function: add_node({node!r}, function).")
        name = str.__str__(node)  # This gives a plain string, even from an enum.
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present. Give this one another name.")
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved.")
        for mark in ":|":
            if mark in name:
                raise ValueError(
                    f"'{mark}' is a reserved character and is not allowed in the node names, "
                    f"as in {name!r}."
                )
        compiled = make_action(action, name)
        first, returns = hints_of(action)
        if input_schema is not None:
            self._add_schema(input_schema)
        self.nodes[name] = NodeSpec(
            compiled,
            input_schema or self._schema_from(first) or self.state_schema,
            first,
            destinations_in(returns) if destinations is None else destinations,
            defer,
            metadata,
            Policies(
                retry_policy=retry_policy,
                cache_policy=cache_policy,
                timeout=timeout,
                error_handler=error_handler,
            ),
            trace_policy,
        )
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        error_handler: ErrorHandler[ContextT] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
    ) -> Self:
        """Set the policies of every node that has none of its own. Subgraphs keep theirs."""
        new = Policies(
            retry_policy=retry_policy,
            cache_policy=cache_policy,
            timeout=timeout,
            error_handler=error_handler,
        )
        self.node_defaults = Policies(**self.node_defaults.given() | new.given())
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run ``end_key`` after ``start_key``. With several starts, wait for all of them."""
        starts = [start_key] if isinstance(start_key, str) else list(start_key)
        if not starts or not all(isinstance(name, str) for name in (*starts, end_key)):
            raise ValueError(
                f"An edge joins the names of nodes, not {start_key!r} and {end_key!r}. "
                "To reach several nodes, add an edge to each."
            )
        if END in starts:
            raise ValueError("END cannot be a start node")
        if end_key == START:
            raise ValueError("START cannot be an end node")
        starts, end = [str.__str__(start) for start in starts], str.__str__(end_key)
        if isinstance(start_key, str):
            self.edges.add((starts[0], end))
            return self
        for name in (*starts, end):
            if name not in self.nodes and name != END:
                raise ValueError(f"Need to add_node `{name}` first")
        self.waiting_edges.add((tuple(starts), end))
        return self

    def add_conditional_edges(self, source: str, path: Router, path_map: PathMap = None) -> Self:
        """After ``source``, run what the router ``path`` returns: names, `Send`s or END.

        ``path_map`` translates the router's results into names, or lists the names that the router
        may return.
        """
        name = label_of(path)
        name = "condition" if name == "<lambda>" else name
        branches = self.branches[source]
        if name in branches:
            if name != "condition":
                raise ValueError(f"Branch with name `{name}` already exists for node `{source}`")
            name = f"condition {len(branches) + 1}"
        action = make_action(path, name)
        if action.func and not action.wants:
            action.cannot_block = harmless_check(action.func)
        if not isinstance(path, Runnable):  # A Runnable does its own tracing.
            action.span = name
        first, returns = hints_of(path)
        ends: dict[Hashable, str] | None
        if path_map and isinstance(path_map, Mapping):
            ends = dict(path_map)
        else:
            listed = path_map if isinstance(path_map, list) else ()
            ends = {end: end for end in listed or literals_in(returns)} or None
        branches[name] = BranchSpec(action, self._schema_from(first), ends)
        return self

    def add_sequence(
        self, nodes: Sequence[AnyNode[ContextT] | tuple[str, AnyNode[ContextT]]]
    ) -> Self:
        """Add nodes, as functions or ``(name, function)``, with an edge from each to the next."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (label_of(node), node)
            if name in self.nodes:
                raise ValueError(f"Node names must be unique, but {name!r} is there already.")
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        """Short for ``add_edge(START, key)``."""
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Router, path_map: PathMap = None) -> Self:
        """Short for ``add_conditional_edges(START, path, path_map)``."""
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        """Short for ``add_edge(key, END)``."""
        return self.add_edge(key, END)

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `ValueError` if there is no entry, or an edge or breakpoint names no node."""
        check(self)
        if interrupt:
            breakpoints(build_topology(self), interrupt)
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | list[str] | tuple[str, ...] | None = None,
        interrupt_after: All | list[str] | tuple[str, ...] | None = None,
        debug: bool = False,
        name: str | None = None,
        transformers: Sequence[Callable[..., Any]] | None = None,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Return a graph that can run. Later changes to the builder do not affect how it runs.

        Args:
            checkpointer: Keeps threads. A subgraph uses its parent's: with True it remembers
                between calls, and with False it saves nothing.
            cache: Holds the results of nodes that have a ``cache_policy``.
            store: Long-term memory, shared by all threads.
            interrupt_before: Nodes to pause before, or ``"*"``.
            interrupt_after: Nodes to pause after, or ``"*"``.
            debug: Print each update and state.
            name: Its name in traces, and as a node.
            transformers: Accepted for LangChain's agents, and unused.
        """
        topology = build_topology(self.validate())
        state = self.read_schemas[self.state_schema]
        return CompiledStateGraph(
            topology,
            builder=self,
            name=name or "LangGraph",
            state_view=View.of(topology.channels, state) if state.build else None,
            input_type=self.input_schema,
            output_type=self.output_schema,
            context_schema=self.context_schema,
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before_nodes=interrupt_before,
            interrupt_after_nodes=interrupt_after,
            debug=debug,
        )


class CompiledStateGraph(
    Pregel[StateT, ContextT, InputT, OutputT], Generic[StateT, ContextT, InputT, OutputT]
):
    """What `StateGraph.compile` returns."""

    builder: StateGraph[StateT, ContextT, InputT, OutputT]

    def attach_node(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Left out, since a compiled graph never changes."""
        raise NotImplementedError(
            "surestep cannot change a compiled graph. Add the node or edge to its `builder`, "
            "and compile that again."
        )

    attach_edge = attach_branch = attach_node


add_compat_names(__name__)
