"""Checkpoint ids: version 6 UUIDs, whose text sorts by time."""

import random
import threading
import time
import uuid

_GREGORIAN_OFFSET = 0x01B21DD213814000  # 100 ns ticks from 1582 to 1970
_lock = threading.Lock()
_last_tick = 0
# Private, so that a program which seeds `random` cannot make ids repeat.
_random_bytes = random.SystemRandom().randbytes


def new_id() -> str:
    """Return an id greater than any that this process has made or observed."""
    global _last_tick
    tick = time.time_ns() // 100 + _GREGORIAN_OFFSET
    with _lock:
        _last_tick = tick = tick if tick > _last_tick else _last_tick + 1
    clock, noise = f"{tick:015x}", _random_bytes(8).hex()
    return f"{clock[:8]}-{clock[8:12]}-6{clock[12:]}-8{noise[:3]}-{noise[4:]}"


def observe(checkpoint_id: str) -> None:
    """Keep new ids above this one, which a machine with a faster clock may have made."""
    global _last_tick
    if len(checkpoint_id) == 36 and checkpoint_id[14] == "6":
        tick = int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)
        with _lock:
            _last_tick = max(_last_tick, tick)


def uuid6(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
    """Return a new id as a UUID, with the given fields in place of random ones."""
    bits = uuid.UUID(new_id()).int
    if clock_seq is not None:
        bits = bits & ~(0x3FFF << 48) | (clock_seq & 0x3FFF) << 48
    if node is not None:
        bits = bits & ~0xFFFFFFFFFFFF | node & 0xFFFFFFFFFFFF
    return uuid.UUID(int=bits)
