"""The values that pass between a program and its graphs."""

from typing import Any, Literal, TypeAlias

from surestep._compat_names import add_compat_names
from surestep._storage.protocols.saver import BaseCheckpointSaver
from surestep.types._control import Command, Interrupt, Overwrite, Send, interrupt
from surestep.types._policies import (
    CachePolicy,
    RetryPolicy,
    TimeoutPolicy,
    TracePolicy,
    default_retry_on,
    omit_payload,
)
from surestep.types._results import GraphOutput, PregelTask, StateSnapshot, StateUpdate
from surestep.types._stream import (
    CheckpointPayload,
    CheckpointStreamPart,
    CheckpointTask,
    CustomStreamPart,
    DebugPayload,
    DebugStreamPart,
    MessagesStreamPart,
    StreamMode,
    StreamPart,
    StreamWriter,
    TaskPayload,
    TaskResultPayload,
    TasksStreamPart,
    ToolsPayload,
    ToolsStreamPart,
    UpdatesStreamPart,
    ValuesStreamPart,
)

__all__ = [
    "All",
    "CachePolicy",
    "CheckpointPayload",
    "CheckpointStreamPart",
    "CheckpointTask",
    "Checkpointer",
    "Command",
    "CustomStreamPart",
    "DebugPayload",
    "DebugStreamPart",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "MessagesStreamPart",
    "Overwrite",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamPart",
    "StreamWriter",
    "TaskPayload",
    "TaskResultPayload",
    "TasksStreamPart",
    "TimeoutPolicy",
    "ToolsPayload",
    "ToolsStreamPart",
    "TracePolicy",
    "UpdatesStreamPart",
    "ValuesStreamPart",
    "default_retry_on",
    "ensure_valid_checkpointer",
    "interrupt",
    "omit_payload",
]

All: TypeAlias = Literal["*"]
Durability: TypeAlias = Literal["sync", "async", "exit"]
Checkpointer: TypeAlias = BaseCheckpointSaver[Any] | bool | None
"""A saver; or for a subgraph, True to remember between calls and False to save nothing."""


def ensure_valid_checkpointer(checkpointer: Checkpointer) -> Checkpointer:
    """Return ``checkpointer``, or raise `TypeError` if it is not one."""
    if isinstance(checkpointer, type):
        name = checkpointer.__name__
        raise TypeError(f"Invalid checkpointer provided: the class {name}. Pass {name}(...).")
    # Check for the method, because a saver from another package extends LangGraph's base class.
    if checkpointer is None or isinstance(checkpointer, bool) or hasattr(checkpointer, "get_tuple"):
        return checkpointer
    raise TypeError(
        f"Invalid checkpointer provided: {type(checkpointer).__name__}. Pass a saver such as "
        "InMemorySaver(), or True, False or None. If it is a context manager, enter it first."
    )


add_compat_names(__name__)
