"""The streams that listen to one run, and the chunks that each mode gives them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from time import time_ns
from typing import Any

from surestep._core.handback import shown_writes
from surestep._core.outcome import Write
from surestep._core.records import dump_interrupts
from surestep._core.step import by_key
from surestep._core.topology import Node, Topology
from surestep._core.view import View
from surestep._engine.program import Program
from surestep._engine.streaming.stream import Stream
from surestep._ids import timestamp
from surestep._keys import INTERRUPT
from surestep.types import Interrupt

Interrupts = Sequence[Interrupt[Any]]

_ADDRESSES = ("thread_id", "checkpoint_id", "checkpoint_ns")


class Audience:
    def __init__(self, streams: Sequence[Stream], graph: Program, ns: str, view: View) -> None:
        self.streams, self._graph = streams, graph
        self.path = tuple(ns.split("|")) if ns else ()
        self.view = view
        """The state keys that the chunks show."""
        self.modes = frozenset().union(*[stream.modes for stream in streams])
        self.taps = [stream.tap for stream in streams if stream.tap]
        self.wants_tasks = "tasks" in self.modes or "debug" in self.modes
        self.wants_checkpoints = "checkpoints" in self.modes or "debug" in self.modes

    def emit(self, mode: str, data: Any) -> None:
        for stream in self.streams:
            if mode in stream.modes:
                stream.put(self.path, mode, data)

    def show_values(
        self,
        values: dict[str, Any],
        remaining: int,
        written: Collection[str] | None = None,
        interrupts: Interrupts = (),
    ) -> None:
        """Show the state, if any key that is shown is among ``written``."""
        view, typed = self.view, self._graph.state_view
        if "values" not in self.modes or (written is not None and view.keys.isdisjoint(written)):
            return
        if typed and view is not self._graph.topology.shown and view.keys != typed.keys:
            typed = None
        for stream in self.streams:
            if "values" in stream.modes:
                data = typed.read(values, remaining) if typed and stream.v2 else view.pick(values)
                stream.put(self.path, "values", data, interrupts)

    def show_update(self, name: str, update: Any, *, cached: bool) -> None:
        for stream in self.streams:
            if "updates" in stream.modes:
                chunk = {name: update}
                if cached:
                    chunk["__metadata__"] = {"cached": True}
                stream.put(self.path, "updates", chunk)

    def show_pause(self, interrupts: Interrupts) -> None:
        self.emit("updates", {INTERRUPT: tuple(interrupts)})

    def show_task(self, step: int, task: dict[str, Any], metadata: Any, tags: Any) -> None:
        """Announce a due task. ``task`` has its id, name, input and triggers."""
        own = {
            key: value
            for key, value in metadata.items()
            if not key.startswith("langgraph_") and key not in _ADDRESSES
        }
        if tags:
            own["tags"] = tags
        self._show_detail("tasks", "task", step, {**task, "metadata": own} if own else task)

    def show_task_result(
        self, step: int, id: str, name: str, result: Any, error: Any, interrupts: Interrupts
    ) -> None:
        payload = {"id": id, "name": name, "error": error, "result": result}
        payload["interrupts"] = dump_interrupts(interrupts)
        self._show_detail("tasks", "task_result", step, payload)

    def show_checkpoint(self, step: int, checkpoint: dict[str, Any]) -> None:
        self._show_detail("checkpoints", "checkpoint", step, checkpoint)

    def _show_detail(self, mode: str, kind: str, step: int, payload: Any) -> None:
        self.emit(mode, payload)
        if "debug" in self.modes:
            now = timestamp(time_ns())
            self.emit("debug", {"step": step, "timestamp": now, "type": kind, "payload": payload})


def as_update(view: View, writes: Sequence[Write]) -> Any:
    """Format a task's writes as an update, or as a list of updates if a key was written twice."""
    update, keys = dict(writes), view.keys
    if view.whole and len(update) == len(writes) and not view.only:
        return update or None
    parts = [value if view.only else {key: value} for key, value in writes if key in keys]
    if not view.only and len(parts) == len(keys & update.keys()):
        return {key: value for key, value in writes if key in keys} or None
    return parts if len(parts) > 1 else parts[0] if parts else None


def as_result(keys: Collection[str], writes: Sequence[Write]) -> dict[str, Any]:
    """Format a task's writes as the ``tasks`` and ``debug`` modes show them."""
    return {
        key: batch[0] if len(batch) == 1 else {"$writes": batch}
        for key, batch in by_key(writes).items()
        if key in keys
    }


def task_result(topology: Topology, node: Node | None, writes: Sequence[Write]) -> Any:
    """Format a task's writes as a checkpoint chunk or a snapshot shows them."""
    view = topology.shown
    result = as_result(view.keys, shown_writes(topology, node, writes) if node else writes)
    return result.get(view.only) if view.only else result
