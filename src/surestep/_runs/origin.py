"""Tells which run, thread and node the calling code belongs to, for the lines of a log."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar

from surestep._runs.records import Run
from surestep.config import get_config

current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def origin() -> dict[str, str]:
    """Return ``run_id``, ``thread_id``, ``graph_id`` and ``node``, as far as there are any."""
    found = {}
    if run := current_run.get():
        found = {"run_id": run.run_id, "thread_id": run.thread_id, "graph_id": run.graph_id}
    with suppress(RuntimeError, KeyError):  # The caller is not inside a node.
        found["node"] = get_config()["metadata"]["langgraph_node"]
    return found
