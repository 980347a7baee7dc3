"""A compiled graph: its settings, what it is made of, and how it fits into LangChain."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Self, cast
from warnings import warn

from surestep._core.topology import Topology
from surestep._engine.config import default_recursion_limit, merge_configs
from surestep._engine.program import breakpoints, subgraph_of
from surestep._engine.saving.protocol import call_saver
from surestep._engine.streaming.consumer import Consumer
from surestep._engine.tasks.caching import cache_namespace
from surestep._extras import needs_extra
from surestep._langchain.bases import RunnableConfig
from surestep._scheduling import BLOCKING, Scheduler, current_scheduler, drive
from surestep.channels import BaseChannel
from surestep.constants import START
from surestep.pregel import _schemas
from surestep.pregel._node import PregelNode
from surestep.pregel._running import RunMethods
from surestep.pregel.protocol import PregelProtocol
from surestep.types import Command, ensure_valid_checkpointer
from surestep.typing import ContextT, InputT, OutputT, StateT
from surestep.warnings import LangGraphDeprecatedSinceV10

if TYPE_CHECKING:
    from langchain_core.runnables.schema import StreamEvent
    from pydantic import BaseModel

    from surestep.drawing import Picture

_NO_VERSION_3 = (
    "surestep does not provide version 3 event streams. "
    "Use astream_events(version='v2'), stream or astream."
)


class Pregel(  # type: ignore[misc]
    RunMethods[StateT, ContextT, InputT, OutputT],
    PregelProtocol[StateT, ContextT, InputT, OutputT],
    Generic[StateT, ContextT, InputT, OutputT],
):
    """Made by ``StateGraph.compile`` and ``@entrypoint``. With langchain-core, a Runnable."""

    context_schema: type[ContextT] | None
    input_type: Any = Any
    output_type: Any = Any
    input_channels = START

    def __init__(self, topology: Topology | None = None, **settings: Any) -> None:
        if topology is None:
            raise TypeError("A Pregel cannot be built by hand. Use StateGraph or @entrypoint.")
        self.topology = topology
        vars(self).update(settings)
        self.validate()

    def validate(self) -> Self:
        """Check the checkpointer and the breakpoints."""
        ensure_valid_checkpointer(self.checkpointer)
        self.interrupt_before_nodes = breakpoints(self.topology, self.interrupt_before_nodes)
        self.interrupt_after_nodes = breakpoints(self.topology, self.interrupt_after_nodes)
        return self

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        """Return the same graph with other attributes, such as another ``checkpointer``."""
        copied = copy.copy(self)
        vars(copied).update(update or {})
        return copied.validate()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()  # The nodes never change, and the saver and store must be shared.

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        """Return a copy of the graph that uses ``config`` as the defaults of every call."""
        merged = merge_configs(self.config, config, kwargs)
        return self.copy({"config": {key: value for key, value in merged.items() if value != {}}})

    @property
    def nodes(self) -> dict[str, PregelNode]:
        """The nodes and their error handlers, by name."""
        nodes = self.topology.nodes
        handlers = {node.handler.name: node.handler for node in nodes.values() if node.handler}
        return cast("dict[str, PregelNode]", nodes | handlers)

    @property
    def channels(self) -> dict[str, BaseChannel[Any, Any, Any]]:
        """The channel of each state key. The channels hold no run's values."""
        return dict(self.topology.channels)

    @property
    def output_channels(self) -> str | list[str]:
        """The keys that a run returns, or the one key whose bare value it returns."""
        return self.topology.output.only or list(self.topology.output.keys)

    @property
    def stream_channels(self) -> str | list[str]:
        """The keys that streams and snapshots show, in the form of `output_channels`."""
        return self.topology.shown.only or self.stream_channels_list

    stream_channels_asis = stream_channels

    @property
    def stream_channels_list(self) -> list[str]:
        return list(self.topology.shown.keys)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, Pregel[Any, Any, Any, Any]]]:
        """Yield the subgraphs of this graph's nodes, by node name or ``"outer|inner"``."""
        for name, node in self.topology.nodes.items():
            if namespace is not None and name != namespace.partition("|")[0]:
                continue
            if not isinstance(graph := subgraph_of(node), Pregel):
                continue
            if namespace in (None, name):
                yield name, graph
            if recurse and namespace != name and graph.topology is not self.topology:
                rest = namespace and namespace.partition("|")[2]
                for inner, found in graph.get_subgraphs(namespace=rest, recurse=True):
                    yield f"{name}|{inner}", found

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, Pregel[Any, Any, Any, Any]]]:
        """Like `get_subgraphs`."""
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Forget the cached results of ``nodes``, by default of all."""
        drive(self._clear_cache(nodes, BLOCKING))

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Like `clear_cache`."""
        await self._clear_cache(nodes, current_scheduler())

    async def _clear_cache(self, names: Sequence[str] | None, scheduler: Scheduler) -> None:
        if self.cache is None:
            raise ValueError("No cache is set for this graph. Compile it with cache=...")
        nodes = [node for name, node in self.topology.nodes.items() if not names or name in names]
        await call_saver(scheduler, self.cache, "clear", [cache_namespace(node) for node in nodes])

    # Pictures

    def get_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Picture:
        """Return a drawable graph. ``xray`` opens all subgraphs, or that many levels of them."""
        from surestep.drawing import picture_of

        return picture_of(self, xray=xray)

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Picture:
        """Like `get_graph`."""
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        from surestep.drawing import mimebundle

        return mimebundle(self)

    # Schemas

    @property
    def InputType(self) -> Any:
        return self.input_type

    @property
    def OutputType(self) -> Any:
        return self.output_type

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """Return a pydantic model of the input."""
        return _schemas.model_of(self.input_type, self._title("Input"))

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """Return a pydantic model of the output."""
        return _schemas.model_of(self.output_type, self._title("Output"))

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return self._json_schema(self.input_type, "Input")

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return self._json_schema(self.output_type, "Output")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return _schemas.declared_json_schema(self.context_schema) if self.context_schema else None

    def config_schema(self, *, include: Sequence[str] | None = None) -> type[BaseModel]:
        """Return a pydantic model of a config whose ``configurable`` is the context. Deprecated."""
        advice = "`config_schema` is deprecated. Use `get_context_jsonschema`."
        warn(advice, LangGraphDeprecatedSinceV10, stacklevel=2)
        return _schemas.config_model(self._title("Config"), self.context_schema, include)

    def get_config_jsonschema(self, *, include: Sequence[str] | None = None) -> dict[str, Any]:
        """Return `config_schema` as JSON. Deprecated."""
        advice = "`get_config_jsonschema` is deprecated. Use `get_context_jsonschema`."
        warn(advice, LangGraphDeprecatedSinceV10, stacklevel=2)
        model = _schemas.config_model(self._title("Config"), self.context_schema, include)
        return model.model_json_schema()

    def _title(self, side: str) -> str:
        return self.name + side if self.name[:1].isupper() else f"{self.name}_{side.lower()}"

    def _json_schema(self, schema: Any, side: str) -> dict[str, Any]:
        is_state = self.topology.input is not None
        return _schemas.json_schema_of(schema, self._title(side), is_state=is_state)

    def stream_events(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Left out: LangChain has it only for version 3."""
        raise NotImplementedError(_NO_VERSION_3)

    def astream_events(  # type: ignore[override]
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        version: Literal["v1", "v2"] = "v2",
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        """Stream LangChain's events, of version 1 or 2."""
        if version not in ("v1", "v2"):
            raise NotImplementedError(_NO_VERSION_3)
        with needs_extra("langchain", "astream_events"):
            import langchain_core  # noqa: F401
        kwargs.pop("transformers", None)
        # LangChain would fill in its own limit of 25 steps.
        limit = (self.config or {}).get("recursion_limit", default_recursion_limit())
        config = {"recursion_limit": limit, **(config or {})}
        reader = Consumer()
        events = super().astream_events(
            input, config, version=version, event_reader=reader, **kwargs
        )
        return cast("AsyncGenerator[StreamEvent, None]", reader.read(events))
