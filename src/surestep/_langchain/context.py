"""Which task the calling code is running in."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from surestep._langchain.bases import RunnableConfig, var_child_runnable_config


class Running(Protocol):
    """What code inside a node may ask of its task."""

    @property
    def config(self) -> RunnableConfig: ...

    @property
    def runtime(self) -> Any: ...

    @property
    def subgraph_modes(self) -> frozenset[str]: ...

    def relay(self, namespace: Sequence[str], mode: str, data: Any) -> None: ...

    def ask(self, question: Any, schema: dict[str, Any] | None) -> Any: ...


current_attempt: ContextVar[Any] = ContextVar("current_attempt", default=None)

TASK = "__pregel_task"
RUNTIME = "__pregel_runtime"


class LazyConfig(MutableMapping[str, Any]):
    """A task's config in LangChain's context variable, which is built when it is first read."""

    __slots__ = ("attempt",)
    attempt: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict  # Other packages check for a dict with isinstance.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.attempt.config, name)

    def __getitem__(self, key: str) -> Any:
        return self.attempt.config[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.attempt.config[key] = value

    def __delitem__(self, key: str) -> None:
        del self.attempt.config[key]

    def __iter__(self) -> Iterator[str]:
        yield from self.attempt.config

    def __len__(self) -> int:
        return len(self.attempt.config)

    def __bool__(self) -> bool:
        return True

    def __or__(self, other: Any) -> Any:
        return self.attempt.config | other

    def __ror__(self, other: Any) -> Any:
        return other | self.attempt.config

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.attempt.config,)

    def __repr__(self) -> str:
        return repr(self.attempt.config)

    def items(self) -> Any:
        return self.attempt.config.items()


def get_config() -> RunnableConfig:
    """Return the config of the node, or of the Runnable inside it, that is calling.

    Raises `RuntimeError` outside a run.
    """
    config: Any = var_child_runnable_config.get()
    if type(config) is LazyConfig:
        return config.attempt.config  # type: ignore[no-any-return]
    return config or running().config


def find_running() -> Running | None:
    # A Runnable may have carried its config into a thread that our context never reached.
    attempt = current_attempt.get()
    if attempt is None and (config := var_child_runnable_config.get()):
        attempt = config.get("configurable", {}).get(TASK)
    return attempt  # type: ignore[no-any-return]


def running() -> Running:
    attempt = find_running()
    if attempt is None:
        raise RuntimeError(
            "Called get_config outside of a runnable context: interrupt(), get_store() and the "
            "like work only inside a node, a router or a task of a running surestep graph."
        )
    return attempt
