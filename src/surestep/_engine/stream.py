"""The queue between a run and whoever reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from pprint import pformat
from typing import TYPE_CHECKING, Any, get_args

from surestep._engine.messages import Tap
from surestep._scheduling import Bell, current_scheduler
from surestep.checkpoint.serde.types import INTERRUPT
from surestep.types import Interrupt, StreamMode

if TYPE_CHECKING:
    from surestep._engine.run import Run

_MODES = frozenset(get_args(StreamMode))
_FROM_INSIDE_NODES = frozenset({"custom", "messages", "tools"})


read_here: ContextVar[int] = ContextVar("read_here")


class Stream:
    bell: Bell | None = None
    hungry = False
    """Whether the consumer is waiting, with nothing left to read."""
    held = False
    """Whether chunks must wait for the step to be over, so that the run is parked by then."""
    reader: object = None
    """The task or thread that has taken chunks and not yet come back for more."""
    wrapped = False
    """Whether a Runnable passes its chunks on, and so hides the reader's context."""

    def __init__(self, mode: str | Sequence[str], *, subgraphs: bool, version: str = "v1") -> None:
        self._labelled = isinstance(mode, list)  # and not for a tuple, as in LangGraph
        self.modes = frozenset([mode] if isinstance(mode, str) else mode)
        if unknown := self.modes - _MODES:
            raise ValueError(f"Unknown stream mode {min(unknown)!r}. Use any of {sorted(_MODES)}.")
        self.subgraphs = subgraphs
        self.v2 = version == "v2"
        self.live = subgraphs or not self.modes.isdisjoint(_FROM_INSIDE_NODES)
        """Whether chunks can arrive while a node runs."""
        self.chunks: deque[Any] = deque()
        self.tap = Tap(self) if "messages" in self.modes or "tools" in self.modes else None

    def is_read_by_caller(self) -> bool:
        scheduler = current_scheduler()
        if self.reader is None or self.reader is not scheduler.caller():
            return False
        return scheduler.is_async or self.wrapped or read_here.get(None) == id(self)

    def put(
        self, run: Run, mode: str, data: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        chunk: Any
        if self.v2:
            chunk = {"type": mode, "ns": run.path, "data": data}
            if mode == "values":
                chunk["interrupts"] = tuple(interrupts)
        else:
            if interrupts:
                data = {**(data if isinstance(data, dict) else {}), INTERRUPT: tuple(interrupts)}
            if self.subgraphs:
                chunk = (run.path, mode, data) if self._labelled else (run.path, data)
            else:
                chunk = (mode, data) if self._labelled else data
        self.hungry = False
        self.chunks.append(chunk)
        if self.bell and not self.held:
            self.bell.ring()


class Printer(Stream):
    """For ``print_mode`` and ``debug``."""

    def put(
        self, run: Run, mode: str, data: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        where = f" [graph={run.path}]" if run.path else ""
        print(f"[{mode}]{where} {pformat(data, width=120, sort_dicts=False)}")
