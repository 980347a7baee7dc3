"""Everything surestep raises. A node's own errors are never wrapped in these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from surestep._compat_names import add_compat_names

__all__ = [
    "EmptyChannelError",
    "EmptyInputError",
    "ErrorCode",
    "GraphBubbleUp",
    "GraphDrained",
    "GraphInterrupt",
    "GraphRecursionError",
    "InvalidUpdateError",
    "NodeCancelledError",
    "NodeError",
    "NodeTimeoutError",
    "ParentCommand",
    "RunInterruptedError",
    "SerializationError",
    "StorageError",
    "StorageUnavailableError",
    "TaskNotFound",
    "ThreadBusyError",
    "UnknownInterruptError",
    "is_invalid_resume",
]


class ErrorCode(Enum):
    """Labels for the commonest mistakes."""

    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


class _Detailed(Exception):
    """An error with fields of its own, which survives a trip between processes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), *self.args), self.__dict__


class GraphRecursionError(RecursionError):
    """A run took more steps than its ``recursion_limit``."""


class InvalidUpdateError(Exception):
    """An update or a route cannot be applied to this graph."""


class EmptyInputError(Exception):
    """A run was given no input, and its thread holds nothing to continue."""


class EmptyChannelError(Exception):
    """A channel was read before it had a value."""


class TaskNotFound(Exception):
    """No task has the id that was asked for."""


class ThreadBusyError(_Detailed, RuntimeError):
    """Another run owns the thread, or has taken it over."""

    def __init__(self, thread_id: str, reason: str | None = None) -> None:
        self.thread_id = thread_id
        reason = reason or (
            "is busy with another run. Try again when that has ended, or wait your turn with "
            "{'configurable': {'if_busy': 'wait'}}"
        )
        super().__init__(f"Thread {thread_id!r} {reason}.")


class RunInterruptedError(ThreadBusyError):
    """This run was stopped by a later call on its thread, made with ``if_busy="interrupt"``."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(
            thread_id,
            "was taken by a later call with if_busy='interrupt', which stopped this run. "
            "The steps that it finished are kept",
        )


class StorageError(RuntimeError):
    """A saver or store could not read or write. What it had stored is unchanged."""


class StorageUnavailableError(StorageError):
    """The database cannot be reached or is busy, so the same call may succeed later."""


class SerializationError(TypeError):
    """A value cannot be stored, or stored bytes cannot be turned back into their value."""


class UnknownInterruptError(_Detailed):
    """An answer was addressed to an interrupt that is not waiting."""

    def __init__(
        self,
        message: str,
        *,
        reason: str,
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class NodeCancelledError(_Detailed):
    """A node raised ``CancelledError`` although nobody had cancelled its run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        self.node = node
        super().__init__(
            message
            or f"Node {node!r} raised asyncio.CancelledError, but its run was not cancelled."
        )


class NodeTimeoutError(_Detailed):
    """A node ran, or stayed silent, for longer than its ``timeout``."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        timeout = idle_timeout if kind == "idle" else run_timeout
        if timeout is None:
            raise ValueError(f"{kind}_timeout is required when kind={kind!r}")
        self.node, self.elapsed, self.kind, self.timeout = node, elapsed, kind, timeout
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        super().__init__(
            f"Node {node!r} exceeded its {kind} timeout of {timeout:.3f}s after {elapsed:.3f}s."
        )


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an error handler is told: the node that failed, and how."""

    node: str
    error: BaseException


class GraphBubbleUp(Exception):
    """Control flow on its way to the engine. Code that catches one must raise it again."""


class GraphInterrupt(GraphBubbleUp):
    """A task is pausing. ``args[0]`` holds its `Interrupt`s, and is empty at a breakpoint."""

    def __init__(self, interrupts: Sequence[Any] = ()) -> None:
        if isinstance(interrupts, str):
            raise TypeError("To pause a node with a question, call interrupt(question).")
        super().__init__(interrupts)


class ParentCommand(GraphBubbleUp):
    """A subgraph is handing control to its parent. ``args`` holds the commands."""

    def __init__(self, command: Any, *more: Any) -> None:
        super().__init__(command, *more)


class GraphDrained(_Detailed, GraphBubbleUp):
    """A run stopped between two steps, as its ``RunControl`` asked."""

    def __init__(self, reason: str = "shutdown") -> None:
        self.reason = reason
        super().__init__(f"Graph drained: {reason}")


INVALID_RESUME_NOTE = "The answer does not fit the interrupt's response_schema. Resume again."


def is_invalid_resume(error: BaseException) -> bool:
    """Tell whether ``error`` is an answer failing its interrupt's ``response_schema``."""
    return INVALID_RESUME_NOTE in getattr(error, "__notes__", ())


add_compat_names(__name__)
