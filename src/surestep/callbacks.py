"""Callbacks for a run's pauses and resumptions."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from uuid import UUID

from surestep._compat_names import add_compat_names
from surestep._langchain.bases import BaseCallbackHandler
from surestep.types import Interrupt

__all__ = [
    "GraphCallbackHandler",
    "GraphInterruptEvent",
    "GraphLifecycleEvent",
    "GraphLifecycleStatus",
    "GraphResumeEvent",
]

GraphLifecycleStatus: TypeAlias = Literal[
    "input", "pending", "done", "interrupt_before", "interrupt_after", "out_of_steps"
]


@dataclass(frozen=True)
class _Event:
    run_id: UUID | None
    status: GraphLifecycleStatus
    checkpoint_id: str
    checkpoint_ns: tuple[str, ...]


@dataclass(frozen=True)
class GraphResumeEvent(_Event):
    """A graph or subgraph is continuing from a checkpoint."""


@dataclass(frozen=True)
class GraphInterruptEvent(_Event):
    """A run has paused. ``interrupts`` is empty at a breakpoint."""

    interrupts: tuple[Interrupt[Any], ...]


GraphLifecycleEvent: TypeAlias = GraphInterruptEvent | GraphResumeEvent


class GraphCallbackHandler(BaseCallbackHandler):
    """Pass one in ``config["callbacks"]``. Either method may be a coroutine."""

    def on_interrupt(self, event: GraphInterruptEvent) -> Any:
        """Called when a run pauses."""

    def on_resume(self, event: GraphResumeEvent) -> Any:
        """Called when a run continues from a checkpoint."""


add_compat_names(__name__)
