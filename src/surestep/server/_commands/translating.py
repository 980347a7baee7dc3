"""Turns one run's events into the protocol's events, which are called notices here.

A client that reconnects drops the notices whose ids it has seen, so ids are made of the run's id
or of an event's id. A client also orders notices by ``seq``, which must rise from run to run on
any server. So ``seq`` counts up from the microsecond at which the run began.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import attrs
from langchain_core.messages import AIMessage, HumanMessage
from pydantic_core import from_json

from surestep._keys import INTERRUPT
from surestep._runs.events import BEGIN, END, Event
from surestep._runs.records import Json, Run
from surestep.server import _views
from surestep.server._adapting import Result, messages_in
from surestep.server._commands.messages import Messages
from surestep.server._commands.modes import MODES

_SOURCES = frozenset([BEGIN, END, "messages", "tasks", *MODES])
_TOOL_EVENTS = {
    "on_tool_start": ("tool-started", "input", "input"),
    "on_tool_event": ("tool-output-delta", "delta", "data"),
    "on_tool_end": ("tool-finished", "output", "output"),
    "on_tool_error": ("tool-error", "message", "error"),
}
"""For each of a run's: the protocol's name, its key for the content, and the run's key."""
_EPOCH = datetime.fromtimestamp(0, UTC)


def is_translated(event_name: str) -> bool:
    return event_name.partition("|")[0] in _SOURCES


def seq_at(time: str) -> int:
    return (datetime.fromisoformat(time) - _EPOCH) // timedelta(microseconds=1)


@attrs.define
class Notice:
    method: str
    data: Any
    namespace: list[str] = attrs.Factory(list)
    node: str | None = None
    id: str = ""
    seq: int | None = None
    is_counted: bool = True
    """Whether every connection gives it this ``seq``, which is not so after missed events."""


class RunTranslator:
    is_heard = False
    """Whether any of the run's events has arrived."""

    def __init__(self, run: Run | None) -> None:
        """With no ``run``, it translates an earlier run, whose notices have no ``seq``."""
        self.run_id, self._graph_id = (run.run_id, run.graph_id) if run else ("", "")
        # The server that accepted the run and the server that began it may disagree on the time.
        self._seq = seq_at(max(run.created_at, run.started_at or "")) if run else None
        self._messages = Messages()
        self._graph_names: dict[tuple[str, ...], str] = {}
        self._is_whole = False
        """Whether every event of the run has arrived."""
        self._in_step: set[tuple[str, ...]] = set()
        """The namespaces whose present step has been heard from its start."""

    def _numbered(self, notices: list[Notice]) -> list[Notice]:
        for notice in notices:
            self._seq = self._seq and self._seq + 1
            notice.seq, notice.is_counted = self._seq, self._is_whole
        return notices

    def _lifecycle(self, event: str, **more: str) -> Notice:
        data = {"event": event, "graph_name": self._graph_id, **more}
        return Notice("lifecycle", data, id=f"{self.run_id}:{event}")

    def begin(self) -> Notice:
        [notice] = self._numbered([self._lifecycle("running")])
        notice.is_counted = True
        return notice

    def note_gap(self) -> None:
        self._is_whole = False
        self._in_step.clear()
        self._messages.note_gap()

    def translate(self, event: Event) -> list[Notice]:
        mode, *namespace = event.name.split("|")
        data = from_json(event.data)
        if mode == BEGIN:
            self._is_whole = data["attempt"] == 1
        self.is_heard = True
        notices = list(self._notices(mode, namespace, data))
        for index, notice in enumerate([notice for notice in notices if not notice.id]):
            notice.id = f"{event.id}:{index}"
        return self._numbered(notices)

    def _notices(self, mode: str, namespace: list[str], data: Any) -> Iterator[Notice]:
        if mode == BEGIN:
            yield from self._close_messages(None, "The run was cut short, and goes on.")
        elif mode == "messages":
            # A client prefers a streamed message to the stored message, so half of one is wrong.
            if self._is_whole or tuple(namespace) in self._in_step:
                for node, part in self._messages.add(namespace, *data):
                    yield Notice(mode, part, namespace, node)
        elif mode == "values":
            self._in_step.add(tuple(namespace))
            yield from self._close_messages(namespace, None)
            if not (isinstance(data, dict) and INTERRUPT in data):  # The run's end tells of these.
                yield Notice(mode, data, namespace)
        elif mode == "updates":
            for node, values in data.items() if isinstance(data, dict) else ():
                if not node.startswith("__"):
                    yield Notice(mode, {"node": node, "values": values}, namespace, node)
        elif mode == "tools":
            name, key, source = _TOOL_EVENTS[data["event"]]
            call = {"event": name, "tool_call_id": data["toolCallId"], "tool_name": data["name"]}
            yield Notice(mode, call | {key: data[source]}, namespace)
        elif mode == "lifecycle":
            node, _, task_id = namespace[-1].partition(":")
            name = self._graph_names.setdefault(tuple(namespace), data.get("graph_name") or node)
            data |= {"graph_name": name, "trigger_call_id": task_id}
            if call_id := data.pop("tool_call_id", None):
                data["cause"] = {"type": "toolCall", "tool_call_id": call_id}
            yield Notice(mode, data, namespace)
        elif mode == "custom":
            is_named = isinstance(data, dict) and isinstance(data.get("name"), str)
            named = {"name": data["name"]} if is_named else {}
            payload = data["payload"] if named and data.keys() == {"name", "payload"} else data
            yield Notice(mode, named | {"payload": payload}, namespace)
        elif mode == "tasks":
            yield Notice(mode, data, namespace)

    def _close_messages(self, namespace: list[str] | None, error: str | None) -> Iterator[Notice]:
        for where, node, part in self._messages.close(namespace, error):
            id = f"{part['id']}:{part['event']}:{part.get('index', '')}"
            yield Notice("messages", part, where, node, id)

    def end(self, run: Run | None, result: Result | None, *, is_latest: bool) -> list[Notice]:
        """``run`` is the run's final record, unless the run was rolled back."""
        has_succeeded = run is not None and run.status == "success"
        notices = list(self._close_messages(None, None if has_succeeded else "The run stopped."))
        if result:
            notices += self._corrections(result.output)
            if has_succeeded and not self._is_whole:
                notices += self._whole_replies(result.output)
            notices += self._state(result, is_latest)
        if run and run.error:
            last = self._lifecycle("failed", error=run.error["message"] or run.error["error"])
        else:
            is_done = has_succeeded and not (result and result.state.next)
            last = self._lifecycle("completed" if is_done else "interrupted")
        return self._numbered([*notices, last])

    def _corrections(self, output: Any) -> Iterator[Notice]:
        """Make the React hook drop the messages that are not in the stored state.

        It drops a message only if an earlier state had it, and keeps every message if the state
        comes with a checkpoint whose step is lower than before, as after a fork.
        """
        abandoned = self._messages.abandoned
        if abandoned and (stored := messages_in(output)):
            ids = {message.id for message in stored}
            stubs = [AIMessage("", id=id) for id in abandoned if id not in ids]
            with_stubs = output | {"messages": [*stored, *stubs]}
            yield Notice("values", with_stubs, id=f"{self.run_id}:abandoned")
        if abandoned or not self._is_whole:
            yield Notice("values", output, id=f"{self.run_id}:corrected")

    def _whole_replies(self, output: Any) -> Iterator[Notice]:
        """Send the turn's replies whole, since the client may hold only their beginnings."""
        messages = messages_in(output)
        turns = [index for index, one in enumerate(messages) if isinstance(one, HumanMessage)]
        for message in messages[max(turns, default=0) :]:
            if isinstance(message, AIMessage) and message.id:
                for index, (node, part) in enumerate(self._messages.whole([], None, message)):
                    yield Notice("messages", part, [], node, f"{self.run_id}:{message.id}:{index}")

    def _state(self, result: Result, is_latest: bool) -> Iterator[Notice]:
        state = _views.state(result.state)
        checkpoint: Json = {key: state["metadata"].get(key) for key in ("step", "source")}
        checkpoint |= {"id": state["checkpoint_id"], "parent_id": state["parent_checkpoint_id"]}
        yield Notice("checkpoints", checkpoint, id=f"{self.run_id}:checkpoint")
        yield Notice("values", result.output, id=f"{self.run_id}:values")
        for task in state["tasks"] if is_latest else ():
            subgraph = (task["checkpoint"] or {}).get("checkpoint_ns")
            for question in task["interrupts"]:
                # The client for JavaScript reads "payload", and the client for Python "value".
                data = {"interrupt_id": question.id, "payload": question.value}
                data["value"] = question.value
                namespace = subgraph.split("|") if subgraph else []
                yield Notice("input.requested", data, namespace, id=f"{self.run_id}:{question.id}")
