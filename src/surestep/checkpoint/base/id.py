"""Checkpoint ids."""

import uuid

from surestep._ids import new_id

__all__ = ["UUID", "uuid6"]


class UUID(uuid.UUID):
    """A UUID that can tell the time of a checkpoint's id, as Python's own can only from 3.14."""

    @property
    def time(self) -> int:
        """Tenths of a microsecond since 15 October 1582."""
        if self.version != 6:
            return super().time
        return self.int >> 80 << 12 | self.int >> 64 & 0xFFF


def uuid6(node: int | None = None, clock_seq: int | None = None) -> UUID:
    """Return a new id as a UUID, with the given fields in place of random ones."""
    bits = uuid.UUID(new_id()).int
    if clock_seq is not None:
        bits = bits & ~(0x3FFF << 48) | (clock_seq & 0x3FFF) << 48
    if node is not None:
        bits = bits & ~0xFFFFFFFFFFFF | node & 0xFFFFFFFFFFFF
    return UUID(int=bits)
