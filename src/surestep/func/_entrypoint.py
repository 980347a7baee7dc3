"""``@entrypoint``: a graph of one node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, get_args, get_origin

from surestep._core.action import action_of, annotations_of, name_of
from surestep._core.outcome import Outcome, read_result
from surestep._core.policies import Policies
from surestep._core.topology import Node, Topology
from surestep._core.view import View
from surestep._engine.tasks.policies import sync_timeout_error
from surestep.channels import LastValue
from surestep.channels.base import ValueChannel
from surestep.constants import END, PREVIOUS, START
from surestep.graph._keywords import renamed, warn_of_unknown
from surestep.pregel import Pregel
from surestep.pregel._node import PregelNode
from surestep.types import CachePolicy, Checkpointer, Command, RetryPolicy, TimeoutPolicy
from surestep.typing import ContextT

if TYPE_CHECKING:
    from surestep.cache.base import BaseCache
    from surestep.graph._signatures import NoOptions
    from surestep.store.base import BaseStore

R = TypeVar("R")
S = TypeVar("S")


class entrypoint(Generic[ContextT]):
    """Make a function of one argument into a graph.

    With a checkpointer it can pause, and a ``previous`` parameter is given what the thread's
    last run returned. The policies are the function's own, and the defaults of its tasks.
    """

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return ``value`` to the caller, and keep ``save`` as the next run's ``previous``."""

        value: R
        save: S

    def __init__(
        self,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        context_schema: type[ContextT] | None = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        **kwargs: Unpack[NoOptions],
    ) -> None:
        context_schema = renamed(kwargs, "config_schema", context_schema)
        retry_policy = renamed(kwargs, "retry", retry_policy)
        warn_of_unknown(kwargs)
        if inspect.isfunction(checkpointer):
            raise TypeError("Write @entrypoint() with parentheses, even if it has no arguments.")
        self.checkpointer, self.store, self.cache = checkpointer, store, cache
        self.context_schema = context_schema
        self._policies = Policies(
            retry_policy=retry_policy, cache_policy=cache_policy, timeout=timeout
        )

    def __call__(self, func: Callable[..., Any]) -> Pregel[Any, ContextT, Any, Any]:
        if inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func):
            raise NotImplementedError(
                "Generators are not supported as entrypoints. Stream with get_stream_writer()."
            )
        if not inspect.signature(func).parameters:
            raise ValueError("Entrypoint function must have at least one parameter, its input.")
        name, policies = name_of(func), self._policies
        action = action_of(func, name)
        if policies.timeout and not action.afunc:
            raise sync_timeout_error(name)
        takes, returns = annotations_of(func)
        output = returns or Any
        if (get_origin(returns) or returns) is entrypoint.final:
            output = next(iter(get_args(returns)), Any)
        channels: dict[str, ValueChannel[Any]] = {END: LastValue(Any), PREVIOUS: LastValue(Any)}
        node = PregelNode(name, action, triggers=(START,), timeout=policies.timeout, read=_read)
        result = View(channels, END)
        return Pregel(
            Topology(channels, {name: node}, name, None, result, result, types=(takes, returns)),
            name="LangGraph",
            input_type=takes or Any,
            output_type=output,
            checkpointer=self.checkpointer,
            store=self.store,
            cache=self.cache,
            context_schema=self.context_schema,
            retry_policy=policies.retry_policy,
            cache_policy=policies.cache_policy,
        )


def _read(topology: Topology, node: Node, result: Any) -> Outcome:
    if isinstance(result, Command) and result.graph == Command.PARENT:
        return read_result(topology, node, result)
    value, save = (
        (result.value, result.save) if type(result) is entrypoint.final else (result, result)
    )
    return Outcome(node, [(END, value), (PREVIOUS, save)], [])
