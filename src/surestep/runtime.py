"""What a node can know about, and do to, the run that it is part of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, Unpack, runtime_checkable

from surestep._compat_names import add_compat_names
from surestep._langchain.context import RUNTIME, find_running, get_config
from surestep.typing import ContextT

if TYPE_CHECKING:
    from surestep._storage.protocols.store import BaseStore

    class _Fields(TypedDict, total=False):
        context: Any
        store: BaseStore | None
        stream_writer: Callable[[Any], None]
        heartbeat: Callable[[], None]
        previous: Any
        execution_info: ExecutionInfo | None
        server_info: ServerInfo | None
        control: RunControl | None


__all__ = ["BaseUser", "ExecutionInfo", "RunControl", "Runtime", "ServerInfo", "get_runtime"]


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Where a task stands.

    ``task_id`` stays the same when the task is retried, resumed or run again after a crash,
    so it serves as an idempotency key.
    """

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **overrides: Any) -> ExecutionInfo:
        return replace(self, **overrides)


@runtime_checkable
class BaseUser(Protocol):
    """Whoever a server has authenticated."""

    @property
    def identity(self) -> str: ...

    if TYPE_CHECKING:  # A server's users have these too, but `isinstance` does not check them.

        @property
        def display_name(self) -> str: ...
        @property
        def is_authenticated(self) -> bool: ...
        @property
        def permissions(self) -> Sequence[str]: ...
        def __getitem__(self, key: str) -> Any: ...
        def __contains__(self, key: str) -> bool: ...
        def __iter__(self) -> Iterator[str]: ...


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """What a hosting server put in the run's ``configurable``."""

    assistant_id: str
    graph_id: str
    user: BaseUser | None = None


class RunControl:
    """Asks runs to stop at their next step boundary. Safe to use from any thread."""

    __slots__ = ("_reason",)

    def __init__(self) -> None:
        self._reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Make each run with this control raise `GraphDrained` before its next step."""
        self._reason = reason

    @property
    def drain_requested(self) -> bool:
        return self._reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self._reason


def _ignore(*_: Any) -> None:
    pass


@dataclass(frozen=True, kw_only=True, slots=True)
class Runtime(Generic[ContextT]):
    """Given to a node that has a ``runtime`` parameter."""

    context: ContextT = None  # type: ignore[assignment]
    store: BaseStore | None = None
    stream_writer: Callable[[Any], None] = _ignore
    heartbeat: Callable[[], None] = _ignore
    previous: Any = None
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None

    def merge(self, other: Runtime[ContextT]) -> Runtime[ContextT]:
        """Return this runtime with whatever ``other`` sets."""
        given = ((f.name, getattr(other, f.name), f.default) for f in fields(other))
        return replace(self, **{name: new for name, new, default in given if new is not default})

    def override(self, **overrides: Unpack[_Fields]) -> Runtime[ContextT]:
        return replace(self, **overrides)

    def patch_execution_info(self, **overrides: Any) -> Runtime[ContextT]:
        if self.execution_info is None:
            raise RuntimeError("Cannot patch execution_info before it has been set.")
        return replace(self, execution_info=self.execution_info.patch(**overrides))

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """Return the calling node's runtime. ``context_schema`` only informs type checkers."""
    task = find_running()
    runtime = task.runtime if task else get_config().get("configurable", {}).get(RUNTIME)
    return runtime or Runtime()


add_compat_names(__name__)
