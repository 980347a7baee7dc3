"""What type checkers accept as a node, a router or their options.

A node may ask for any of ``config``, ``runtime``, ``store`` and ``writer``. No one type can say
"any of these keywords, and no other", so each combination has a protocol of its own. Making
these classes takes time, so the library imports this module only for type checking.
"""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Never, Protocol, TypeAlias, TypedDict, TypeVar

from surestep._langchain.bases import Runnable, RunnableConfig
from surestep.errors import NodeError
from surestep.runtime import Runtime
from surestep.store.base import BaseStore
from surestep.types import CachePolicy, RetryPolicy, StreamWriter, TimeoutPolicy, TracePolicy
from surestep.typing import ContextT, NodeInputT

S = TypeVar("S", contravariant=True)
C = TypeVar("C")


class _Plain(Protocol[S]):
    def __call__(self, state: S, /) -> Any: ...


class _Config(Protocol[S]):
    def __call__(self, state: S, /, *, config: RunnableConfig) -> Any: ...


class _Runtime(Protocol[S, C]):
    def __call__(self, state: S, /, *, runtime: Runtime[C]) -> Any: ...


class _Store(Protocol[S]):
    def __call__(self, state: S, /, *, store: BaseStore) -> Any: ...


class _Writer(Protocol[S]):
    def __call__(self, state: S, /, *, writer: StreamWriter) -> Any: ...


class _ConfigRuntime(Protocol[S, C]):
    def __call__(self, state: S, /, *, config: RunnableConfig, runtime: Runtime[C]) -> Any: ...


class _ConfigStore(Protocol[S]):
    def __call__(self, state: S, /, *, config: RunnableConfig, store: BaseStore) -> Any: ...


class _ConfigWriter(Protocol[S]):
    def __call__(self, state: S, /, *, config: RunnableConfig, writer: StreamWriter) -> Any: ...


class _RuntimeStore(Protocol[S, C]):
    def __call__(self, state: S, /, *, runtime: Runtime[C], store: BaseStore) -> Any: ...


class _RuntimeWriter(Protocol[S, C]):
    def __call__(self, state: S, /, *, runtime: Runtime[C], writer: StreamWriter) -> Any: ...


class _StoreWriter(Protocol[S]):
    def __call__(self, state: S, /, *, store: BaseStore, writer: StreamWriter) -> Any: ...


class _ConfigRuntimeStore(Protocol[S, C]):
    def __call__(
        self, state: S, /, *, config: RunnableConfig, runtime: Runtime[C], store: BaseStore
    ) -> Any: ...


class _ConfigRuntimeWriter(Protocol[S, C]):
    def __call__(
        self, state: S, /, *, config: RunnableConfig, runtime: Runtime[C], writer: StreamWriter
    ) -> Any: ...


class _ConfigStoreWriter(Protocol[S]):
    def __call__(
        self, state: S, /, *, config: RunnableConfig, store: BaseStore, writer: StreamWriter
    ) -> Any: ...


class _RuntimeStoreWriter(Protocol[S, C]):
    def __call__(
        self, state: S, /, *, runtime: Runtime[C], store: BaseStore, writer: StreamWriter
    ) -> Any: ...


class _ConfigRuntimeStoreWriter(Protocol[S, C]):
    def __call__(
        self,
        state: S,
        /,
        *,
        config: RunnableConfig,
        runtime: Runtime[C],
        store: BaseStore,
        writer: StreamWriter,
    ) -> Any: ...


class _ErrorSecond(Protocol):
    def __call__(self, state: Any, error: NodeError, /, *args: Any, **kwargs: Any) -> Any: ...


class _ErrorThird(Protocol):
    def __call__(
        self, state: Any, _: Any, error: NodeError, /, *args: Any, **kwargs: Any
    ) -> Any: ...


class _ErrorKeyword(Protocol):
    def __call__(self, state: Any, /, *args: Any, error: NodeError, **kwargs: Any) -> Any: ...


StateNode: TypeAlias = (
    _Plain[NodeInputT]
    | _Config[NodeInputT]
    | _Runtime[NodeInputT, ContextT]
    | _Store[NodeInputT]
    | _Writer[NodeInputT]
    | _ConfigRuntime[NodeInputT, ContextT]
    | _ConfigStore[NodeInputT]
    | _ConfigWriter[NodeInputT]
    | _RuntimeStore[NodeInputT, ContextT]
    | _RuntimeWriter[NodeInputT, ContextT]
    | _StoreWriter[NodeInputT]
    | _ConfigRuntimeStore[NodeInputT, ContextT]
    | _ConfigRuntimeWriter[NodeInputT, ContextT]
    | _ConfigStoreWriter[NodeInputT]
    | _RuntimeStoreWriter[NodeInputT, ContextT]
    | _ConfigRuntimeStoreWriter[NodeInputT, ContextT]
    | Runnable[Any, Any]
)
# With Any in place of Never, mypy would accept every function, whatever its parameters.
AnyNode: TypeAlias = StateNode[Never, ContextT]
ErrorHandler: TypeAlias = AnyNode[ContextT] | _ErrorSecond | _ErrorThird | _ErrorKeyword

_Route: TypeAlias = Hashable | Sequence[Hashable]
Router: TypeAlias = Callable[..., _Route | Awaitable[_Route]] | Runnable[Any, Any]
PathMap: TypeAlias = Mapping[Any, str] | list[str] | None
Destinations: TypeAlias = Mapping[str, str] | list[str] | tuple[str, ...] | None


class PolicyOptions(TypedDict, total=False):
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None
    cache_policy: CachePolicy | None
    timeout: float | timedelta | TimeoutPolicy | None


class NodeOptions(PolicyOptions, total=False):
    defer: bool
    metadata: dict[str, Any] | None
    destinations: Destinations
    trace_policy: TracePolicy | None


class TaskOptions(PolicyOptions, total=False):
    name: str | None


class NoOptions(TypedDict):
    """For ``**kwargs`` that takes only deprecated keywords, so that checkers report every one."""
