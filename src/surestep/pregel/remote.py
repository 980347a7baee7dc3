"""A graph that runs on a server. It needs langgraph-sdk, but can be imported without it."""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any, Self
from uuid import NAMESPACE_URL, uuid5

from surestep._engine.config import merge_configs
from surestep._extras import needs_extra
from surestep._langchain.bases import RunnableConfig
from surestep._langchain.context import find_running, get_config
from surestep._scheduling import drive
from surestep._scheduling.waiting import on_waiting_for_run
from surestep.errors import GraphInterrupt, ParentCommand
from surestep.pregel import _protocol_json as wire
from surestep.pregel.protocol import PregelProtocol
from surestep.types import Command, GraphOutput, StateSnapshot, interrupt

__all__ = ["RemoteException", "RemoteGraph"]

_INTERRUPT = "__interrupt__"
_CALL = "remote_call"
"""The key of a run's metadata that says which task made the call, and how many answers it gave."""


class RemoteException(Exception):
    """The run failed on the server. The argument is ``{"error": class name, "message": text}``."""


class RemoteGraph(PregelProtocol[Any, Any, Any, Any]):
    """An assistant of a server, with the methods of a compiled graph. It can be a node.

    Args:
        assistant_id: The id of an assistant, or the name of a graph.
        url: The server. Without one, the async methods call the server that this code runs in.
        client: An async client of langgraph-sdk, in place of ``url``, ``api_key`` and ``headers``.
        sync_client: The same, for the sync methods.
        distributed_tracing: Make the run a part of the caller's LangSmith trace.

    Values come back as JSON, so messages are dicts. Every method also takes ``headers`` and
    ``params``, and `stream` and `invoke` pass other keywords on to the SDK's ``runs.stream``.
    """

    def __init__(
        self,
        assistant_id: str,
        /,
        *,
        url: str | None = None,
        api_key: str | None = None,
        headers: dict[str, str] | None = None,
        client: Any = None,
        sync_client: Any = None,
        config: RunnableConfig | None = None,
        name: str | None = None,
        distributed_tracing: bool = False,
    ) -> None:
        self.assistant_id, self.name, self.config = assistant_id, name or assistant_id, config
        self.distributed_tracing = distributed_tracing
        self._connection = {"url": url, "headers": headers}
        self._connection |= {} if api_key is None else {"api_key": api_key}
        self._is_own_server = not (url or client or sync_client)
        if client or (sync_client and not url):
            self.client = client
        if sync_client or not url:
            self.sync_client = sync_client

    @cached_property
    def client(self) -> Any:
        return _sdk().get_client(**self._connection)

    @cached_property
    def sync_client(self) -> Any:
        return _sdk().get_sync_client(**self._connection)

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        """Return the same graph with other attributes."""
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        """Return a copy of the graph that uses ``config`` as the defaults of every call."""
        return self.copy({"config": merge_configs(self.config, config, kwargs)})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the graph until it ends or pauses, and return its state."""
        return drive(_Call(self, config, sync=True).invoke(input, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await _Call(self, config).invoke(input, **kwargs)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        """Run the graph, and yield chunks in the shapes that a local graph would."""
        return _iterate(_Call(self, config, sync=True).stream(input, **kwargs))

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        return _Call(self, config).stream(input, **kwargs)

    def astream_events(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        raise NotImplementedError("Use astream(stream_mode='events') for a RemoteGraph's events.")

    def get_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        return drive(_Call(self, config, sync=True).get_state(**kwargs))

    async def aget_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        return await _Call(self, config).get_state(**kwargs)

    def get_state_history(self, config: RunnableConfig, **kwargs: Any) -> Iterator[StateSnapshot]:
        return _iterate(_Call(self, config, sync=True).history(**kwargs))

    def aget_state_history(
        self, config: RunnableConfig, **kwargs: Any
    ) -> AsyncIterator[StateSnapshot]:
        return _Call(self, config).history(**kwargs)

    def update_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, **kwargs: Any
    ) -> Any:
        return drive(_Call(self, config, sync=True).update_state(values, as_node, **kwargs))

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, **kwargs: Any
    ) -> Any:
        return await _Call(self, config).update_state(values, as_node, **kwargs)

    def get_graph(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return drive(_Call(self, config, sync=True).get_graph(**kwargs))

    async def aget_graph(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await _Call(self, config).get_graph(**kwargs)


def _sdk() -> Any:
    with needs_extra("server", "RemoteGraph"):
        import httpx  # noqa: F401  (Under the alias, a missing SDK has a stand-in.)
        import langgraph_sdk
    return langgraph_sdk


def _iterate(items: AsyncGenerator[Any, None]) -> Iterator[Any]:
    """Read an async generator that never has to wait."""

    async def take() -> list[Any]:
        async for item in items:
            return [item]
        return []

    try:
        while taken := drive(take()):
            yield taken[0]
    finally:
        drive(items.aclose())


class _Call:
    """One call to the server. With the sync client, these coroutines never suspend."""

    def __init__(self, graph: RemoteGraph, config: Any, *, sync: bool = False) -> None:
        self._graph, self._sync = graph, sync
        self._client = graph.sync_client if sync else graph.client
        if self._client is None:
            needed = "sync_client" if sync else "client"
            raise ValueError(f"Give this RemoteGraph a url, or a {needed}, to call it this way.")
        self._task: Any = find_running()
        around = merge_configs(get_config()) if self._task else {}
        self._config = merge_configs(around, graph.config, config)
        self._named, inherited = self._config["configurable"], around.get("configurable", {})
        thread_id = self._named.get("thread_id")
        if graph._is_own_server and thread_id and thread_id == inherited.get("thread_id"):
            # On the caller's own thread, the run would wait for the caller to end.
            self._named["thread_id"] = uuid5(NAMESPACE_URL, f"{thread_id}/{graph.assistant_id}")
        # In a node, the config's checkpoint is the caller's own, and unknown to the server.
        own_ns = inherited.get("checkpoint_ns")
        is_inherited = self._task and self._named.get("checkpoint_ns") == own_ns
        self._checkpoint = {} if is_inherited else wire.checkpoint_in(self._named)

    @property
    def _thread_id(self) -> str:
        if self._named.get("thread_id") is None:
            raise ValueError("Name a thread, as in {'configurable': {'thread_id': a_uuid}}.")
        return str(self._named["thread_id"])

    async def _reply(self, request: Any) -> Any:
        return request if self._sync else await request

    async def get_graph(self, **options: Any) -> Any:
        request = self._client.assistants.get_graph(self._graph.assistant_id, **options)
        return wire.picture(await self._reply(request))

    async def get_state(self, **options: Any) -> StateSnapshot:
        request = self._client.threads.get_state(self._thread_id, self._checkpoint, **options)
        return wire.snapshot(await self._reply(request), self._thread_id)

    async def update_state(self, values: Any, as_node: str | None, **options: Any) -> Any:
        request = self._client.threads.update_state(
            self._thread_id, values, as_node=as_node, checkpoint=self._checkpoint, **options
        )
        return wire.config_at((await self._reply(request))["checkpoint"])

    async def history(
        self, *, filter: Any = None, before: Any = None, limit: int | None = None, **options: Any
    ) -> AsyncGenerator[StateSnapshot, None]:
        left = float("inf") if limit is None else limit
        options |= {"metadata": filter, "checkpoint": self._checkpoint}
        while (size := min(left, 100)) > 0:
            id = before and before["configurable"]["checkpoint_id"]
            before = id and {"configurable": {"checkpoint_id": id}}
            threads = self._client.threads
            request = threads.get_history(self._thread_id, limit=size, before=before, **options)
            page = await self._reply(request)
            for state in page:
                snapshot = wire.snapshot(state, self._thread_id)
                before = snapshot.config
                yield snapshot
            left = left - size if len(page) == size else 0

    async def invoke(self, input: Any, *, version: str = "v1", **options: Any) -> Any:
        values = None
        interrupts: dict[str, Any] = {}
        options["stream_mode"] = "values"
        async for namespace, _, data in self._chunks(input, **options):
            if not namespace:
                values, asked = wire.split_interrupts(data)
                interrupts |= {question["id"]: question for question in asked}
        if version == "v2":
            return GraphOutput(values, wire.interrupts(interrupts.values()))
        return {**(values or {}), _INTERRUPT: [*interrupts.values()]} if interrupts else values

    async def stream(
        self, input: Any, *, version: str = "v1", **options: Any
    ) -> AsyncGenerator[Any, None]:
        from langgraph_sdk.schema import StreamPart

        labelled = isinstance(options.get("stream_mode"), list)
        async with aclosing(self._chunks(input, **options)) as chunks:
            async for namespace, mode, data in chunks:
                if version == "v2":
                    data, asked = wire.split_interrupts(data) if mode == "values" else (data, ())
                    questions = wire.interrupts(asked)
                    yield {"type": mode, "ns": namespace, "data": data, "interrupts": questions}
                elif options.get("subgraphs"):
                    yield (namespace, mode, data) if labelled else (namespace, data)
                else:
                    yield StreamPart(mode, data) if labelled else data

    async def _chunks(
        self,
        input: Any,
        *,
        stream_mode: str | Sequence[str] | None = None,
        subgraphs: bool = False,
        **options: Any,
    ) -> AsyncGenerator[tuple[tuple[str, ...], str, Any], None]:
        """Yield a run's chunks. Inside a node, ask the run's questions, and send the answers."""
        modes = [stream_mode] if isinstance(stream_mode, str) else [*(stream_mode or ["updates"])]
        relayed = self._task.subgraph_modes if self._task else ()
        asked_for = dict.fromkeys([*modes, *relayed, "updates"])
        options["stream_mode"] = ["messages-tuple" if m == "messages" else m for m in asked_for]
        options["stream_subgraphs"] = subgraphs or bool(relayed)
        call, answered, questions = await self._earlier_call(input)
        while True:
            if questions is not None:
                answers = {one.id: _ask(one) for one in questions}
                input = Command(resume=answers) if answers else None
                answered += len(answers)
            label = {_CALL: json.dumps([call, answered])} if call else {}
            pauses = []
            async with aclosing(self._run(input, label, options)) as chunks:
                async for namespace, mode, data in chunks:
                    if mode == "updates" and not namespace and _INTERRUPT in (data or ()):
                        pauses.append(data[_INTERRUPT])
                    if mode in relayed:
                        self._task.relay(namespace, mode, data)
                    if mode in modes and (subgraphs or not namespace):
                        yield namespace, mode, data
            if not (pauses and self._task):
                return
            questions = wire.interrupts(question for asked in pauses for question in asked)
            if not (questions and call):  # The run is at a breakpoint, or cannot be continued.
                raise GraphInterrupt(questions)

    async def _earlier_call(self, input: Any) -> tuple[str | None, int, Any]:
        """Name a node's call. If it has paused before, also return its progress and questions.

        A resumed node runs again from its top, and must not send its input a second time.
        """
        from langgraph_sdk.errors import NotFoundError

        if not (self._task and self._named.get("thread_id")) or isinstance(input, Command):
            return None, 0, None
        call = f"{self._task.runtime.execution_info.task_id}:{self._graph.assistant_id}"
        try:
            state = await self.get_state()
        except NotFoundError:
            return call, 0, None
        metadata: Mapping[str, Any] = state.metadata or {}
        earlier, answered = json.loads(metadata.get(_CALL, "[null, 0]"))
        if earlier != call or not (state.next or state.interrupts):
            return call, 0, None
        for _ in range(answered):  # Answers are matched to questions by order.
            interrupt(None)
        return call, answered, state.interrupts

    async def _run(
        self, input: Any, label: dict[str, str], options: dict[str, Any]
    ) -> AsyncGenerator[tuple[tuple[str, ...], str, Any], None]:
        given = {"command": wire.command(input)} if isinstance(input, Command) else {"input": input}
        options = {"if_not_exists": "create", "checkpoint": self._checkpoint or None, **options}
        options["metadata"] = {**(options.get("metadata") or {}), **label} or None
        if self._graph.distributed_tracing:
            from langsmith import get_current_run_tree

            if trace := get_current_run_tree():
                options["headers"] = {**trace.to_headers(), **(options.get("headers") or {})}
        thread_id = None if self._named.get("thread_id") is None else self._thread_id
        config = wire.sendable(self._config)
        on_waiting_for_run.get()()  # The other graph may be served by this very process.
        parts = self._client.runs.stream(
            thread_id, self._graph.assistant_id, config=config, **given, **options
        )
        try:
            while part := next(parts, None) if self._sync else await anext(parts, None):
                mode, *namespace = part.event.split("|")
                if mode == "error":
                    raise RemoteException(part.data)
                if mode == "end" and (part.data or {}).get("status", "success") != "success":
                    ending = f"The run did not finish. Its status is {part.data['status']!r}."
                    raise RemoteException({"error": "RunUnfinished", "message": ending})
                if mode == "command" and part.data.get("graph") == Command.PARENT:
                    raise ParentCommand(Command(**part.data))
                yield tuple(namespace), mode, tuple(part.data) if mode == "messages" else part.data
        finally:
            await self._reply(parts.close() if self._sync else parts.aclose())


def _ask(question: Any) -> Any:
    return interrupt(question.value, response_schema=question.response_schema)
