"""Reach the current run from any code that a node calls."""

from __future__ import annotations

from typing import TYPE_CHECKING

from surestep._compat_names import add_compat_names
from surestep._langchain.bases import RunnableConfig
from surestep._langchain.context import get_config
from surestep.runtime import get_runtime

if TYPE_CHECKING:
    from surestep._storage.protocols.store import BaseStore
    from surestep.types import StreamWriter

__all__ = ["RunnableConfig", "get_config", "get_store", "get_stream_writer"]


def get_store() -> BaseStore:
    """Return the store that the running graph was compiled with, or None if it has none."""
    return get_runtime().store  # type: ignore[return-value]


def get_stream_writer() -> StreamWriter:
    """Return the function that sends a value to the run's ``custom`` stream."""
    return get_runtime().stream_writer


add_compat_names(__name__)
