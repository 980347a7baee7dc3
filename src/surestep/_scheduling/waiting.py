"""Lets a client tell the worker around it that the running graph now waits for another run."""

from collections.abc import Callable
from contextvars import ContextVar

on_waiting_for_run: ContextVar[Callable[[], None]] = ContextVar(
    "on_waiting_for_run", default=lambda: None
)
"""Called, from any OS thread, so that a waiting run does not keep the other run from starting."""
