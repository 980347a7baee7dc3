"""Checkpoint ids."""

import uuid

from surestep._ids import new_id

__all__ = ["uuid6"]


def uuid6(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
    """Return a new id as a UUID, with the given fields in place of random ones."""
    bits = uuid.UUID(new_id()).int
    if clock_seq is not None:
        bits = bits & ~(0x3FFF << 48) | (clock_seq & 0x3FFF) << 48
    if node is not None:
        bits = bits & ~0xFFFFFFFFFFFF | node & 0xFFFFFFFFFFFF
    return uuid.UUID(int=bits)
