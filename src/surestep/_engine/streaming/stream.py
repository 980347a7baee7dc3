"""The queue between a run and whoever reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from pprint import pformat
from typing import Any, get_args

from surestep._engine.streaming.messages import Path, Tap
from surestep._keys import INTERRUPT
from surestep._scheduling import Wakeup
from surestep.types import Interrupt, StreamMode

_MODES = frozenset(get_args(StreamMode))
_FROM_INSIDE_NODES = frozenset({"custom", "messages", "tools"})


class Stream:
    wakeup: Wakeup | None = None
    starved = False
    """Whether the reader is waiting, with nothing left to read."""
    held = False
    """Whether chunks must wait for the step to be over, so that the run is idle by then."""

    def __init__(self, mode: str | Sequence[str], *, subgraphs: bool, version: str = "v1") -> None:
        self._labelled = isinstance(mode, list)  # As in LangGraph, a tuple gives no labels.
        self.modes = frozenset([mode] if isinstance(mode, str) else mode)
        if unknown := self.modes - _MODES:
            raise ValueError(f"Unknown stream mode {min(unknown)!r}. Use any of {sorted(_MODES)}.")
        self.subgraphs = subgraphs
        self.v2 = version == "v2"
        self.live = subgraphs or not self.modes.isdisjoint(_FROM_INSIDE_NODES)
        """Whether chunks can arrive while a node runs."""
        self.chunks: deque[Any] = deque()
        taps = "messages" in self.modes or "tools" in self.modes
        self.tap = Tap(self.modes, self.put) if taps else None

    def put(
        self, path: Path, mode: str, data: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        chunk: Any
        if self.v2:
            chunk = {"type": mode, "ns": path, "data": data}
            if mode == "values":
                chunk["interrupts"] = tuple(interrupts)
        else:
            if interrupts:
                data = {**(data if isinstance(data, dict) else {}), INTERRUPT: tuple(interrupts)}
            if self.subgraphs:
                chunk = (path, mode, data) if self._labelled else (path, data)
            else:
                chunk = (mode, data) if self._labelled else data
        self.starved = False
        self.chunks.append(chunk)
        if self.wakeup and not self.held:
            self.wakeup.set()


class Printer(Stream):
    """Prints chunks, for ``print_mode`` and ``debug``."""

    def put(
        self, path: Path, mode: str, data: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        where = f" [graph={path}]" if path else ""
        print(f"[{mode}]{where} {pformat(data, width=120, sort_dicts=False)}")
