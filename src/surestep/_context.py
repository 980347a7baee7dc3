"""Which task the calling code is running in."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from surestep._langchain.bases import RunnableConfig, var_child_runnable_config


class Running(Protocol):
    """What code inside a node may ask of its task."""

    @property
    def config(self) -> RunnableConfig: ...

    @property
    def runtime(self) -> Any: ...

    def ask(self, question: Any, schema: dict[str, Any] | None) -> Any: ...


current_task: ContextVar[Any] = ContextVar("current_task", default=None)

TASK = "__pregel_task"
RUNTIME = "__pregel_runtime"


class _CurrentConfig:
    """Stands for the current task's config, which is not built until somebody reads it."""

    def __bool__(self) -> bool:
        return current_task.get() is not None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return getattr(get_config(), name)  # type: ignore[no-any-return]

    def __getitem__(self, key: str) -> Any:
        return get_config()[key]  # type: ignore[literal-required]

    def __iter__(self) -> Any:
        return iter(get_config())


CURRENT_CONFIG: Any = _CurrentConfig()


def get_config() -> RunnableConfig:
    """Return the config of the node, or of the Runnable inside it, that is calling.

    Raises `RuntimeError` outside a run.
    """
    config = var_child_runnable_config.get()
    if config and config is not CURRENT_CONFIG:
        return config
    return running().config


def find_running() -> Running | None:
    # A Runnable may have carried its config into a thread that our context never reached.
    task = current_task.get()
    if task is None and (config := var_child_runnable_config.get()):
        task = config.get("configurable", {}).get(TASK)
    return task  # type: ignore[no-any-return]


def running() -> Running:
    task = find_running()
    if task is None:
        raise RuntimeError(
            "Called get_config outside of a runnable context: interrupt(), get_store() and the "
            "like work only inside a node, a router or a task of a running surestep graph."
        )
    return task
