"""A base for stores that gather concurrent calls into one batch."""

from surestep._storage.protocols.batching import AsyncBatchedBaseStore

__all__ = ["AsyncBatchedBaseStore"]
