"""Server-sent events, as the streams of runs and of threads write them."""

from __future__ import annotations

import json
from typing import Any

from surestep._runs.events import Event
from surestep.server import _json

EVENT_STREAM = "text/event-stream"
HEARTBEAT = b": heartbeat\n\n"


def as_modes(given: Any) -> Any:
    """Clients send a list of stream modes as repeated keys, as JSON, or with commas."""
    if not isinstance(given, str):
        return given
    return json.loads(given) if given.startswith("[") else given.split(",")


def frame(event: Event, *, with_id: bool = True) -> bytes:
    name = event.name.replace("\n", " ").replace("\r", " ")  # It may hold the names of nodes.
    id = f"id: {event.id}\n" if with_id and event.id else ""
    return b"event: %b\ndata: %b\n%b\n" % (name.encode(), event.data, id.encode())


def made_up(name: str, data: Any) -> bytes:
    """Return the frame of an event that no run has published."""
    return frame(Event(name, _json.dumps(data)))
