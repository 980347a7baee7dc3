"""``@task``."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Generator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from surestep._core.action import action_of, name_of
from surestep._core.policies import Policies
from surestep._core.topology import Node
from surestep._engine.tasks.caching import cache_namespace
from surestep._engine.tasks.calls import read_return, start_call
from surestep._engine.tasks.policies import sync_timeout_error
from surestep.graph._keywords import renamed, warn_of_unknown
from surestep.types import CachePolicy, RetryPolicy, TimeoutPolicy

if TYPE_CHECKING:
    from concurrent.futures import Future as _FutureBase

    from surestep.cache.base import BaseCache
    from surestep.graph._signatures import TaskOptions
else:
    _FutureBase = Protocol  # The object itself is a future of the caller's scheduler.

P = ParamSpec("P")
T = TypeVar("T")


class Future(_FutureBase[T]):
    """In sync code, call ``result()``. In async code, await it."""

    def __await__(self) -> Generator[Any, None, T]:
        raise NotImplementedError


class TaskFunction(Generic[P, T]):
    """What ``@task`` makes. Calling it starts the function and returns a future."""

    def __init__(self, func: Callable[..., Any], name: str | None, policies: Policies) -> None:
        name = name or name_of(func)
        action = action_of(func, name, spreads=True)
        if policies.timeout and not action.afunc:
            raise sync_timeout_error(name)
        functools.update_wrapper(self, func, updated=())
        self.func = func
        self._node = Node(name, action, read=read_return, **policies.given())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return start_call(self._node, args, kwargs)  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)  # type: ignore[arg-type]

    def clear_cache(self, cache: BaseCache[Any]) -> None:
        """Forget this function's results."""
        cache.clear([cache_namespace(self._node)])

    async def aclear_cache(self, cache: BaseCache[Any]) -> None:
        """Like `clear_cache`."""
        await cache.aclear([cache_namespace(self._node)])


class _Decorator(Protocol):
    @overload
    def __call__(self, func: Callable[P, Awaitable[T]], /) -> TaskFunction[P, T]: ...
    @overload
    def __call__(self, func: Callable[P, T], /) -> TaskFunction[P, T]: ...


@overload
def task(
    __func_or_none__: Callable[P, Awaitable[T]], **options: Unpack[TaskOptions]
) -> TaskFunction[P, T]: ...
@overload
def task(
    __func_or_none__: Callable[P, T], **options: Unpack[TaskOptions]
) -> TaskFunction[P, T]: ...
@overload
def task(__func_or_none__: None = None, **options: Unpack[TaskOptions]) -> _Decorator: ...
def task(
    __func_or_none__: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
    cache_policy: CachePolicy | None = None,
    timeout: float | timedelta | TimeoutPolicy | None = None,
    **kwargs: Any,
) -> Any:
    """Make a function a unit of saved work, to call from an entrypoint, a node or a task.

    Calls run at the same time as their caller. Each result is saved, so a caller that runs
    again gets it back without repeating the call. Calls are recognised by their arguments and
    their order.
    """
    retry_policy = renamed(kwargs, "retry", retry_policy)
    warn_of_unknown(kwargs)
    policies = Policies(retry_policy=retry_policy, cache_policy=cache_policy, timeout=timeout)
    if __func_or_none__ is None:
        return lambda func: TaskFunction(func, name, policies)
    return TaskFunction(__func_or_none__, name, policies)
