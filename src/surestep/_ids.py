"""Ids. A checkpoint id is a version 6 UUID, whose text sorts by time. A task id is a digest."""

import hashlib
import os
import threading
import time
from operator import itemgetter

_GREGORIAN_OFFSET = 0x01B21DD213814000  # 100 ns ticks from 1582 to 1970
_UUID_PARTS = itemgetter(*map(slice, (0, 8, 12, 16, 20), (8, 12, 16, 20, 32)))
_BLANK = hashlib.blake2s(digest_size=16)  # Copying a hasher is cheaper than making one.
_lock = threading.Lock()
_last_tick = 0
_last_second = (0, "")
_process = ""


def _name_process() -> None:
    """Choose this process's random suffix. Its ticks never repeat, so its ids are unique."""
    global _lock, _process
    _lock = threading.Lock()  # A forked child may inherit a lock that is held.
    noise = os.urandom(8).hex()
    _process = f"8{noise[:3]}-{noise[4:]}"


_name_process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_name_process)


def new_id() -> str:
    """Return an id greater than any that this process has made or observed."""
    global _last_tick
    tick = time.time_ns() // 100 + _GREGORIAN_OFFSET
    with _lock:
        _last_tick = tick = tick if tick > _last_tick else _last_tick + 1
    clock = hex(tick)
    return f"{clock[2:10]}-{clock[10:14]}-6{clock[14:]}-{_process}"


def digest(text: str) -> str:
    hasher = _BLANK.copy()
    hasher.update(text.encode("utf-8", "surrogatepass"))
    return hasher.hexdigest()


def task_id(anchor: str, name: str, index: int | str | None) -> str:
    """Return an id that is the same whenever this task of this checkpoint is planned."""
    return "-".join(_UUID_PARTS(digest(f"{anchor}|{name}|{index}")))


def timestamp(now: int) -> str:
    """Write what `time.time_ns` gave in ISO 8601, at a third of the cost of `datetime`."""
    global _last_second
    second, text = _last_second
    if second != now // 1_000_000_000:
        second = now // 1_000_000_000
        text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        _last_second = second, text
    return f"{text}.{str(now)[-9:-3]}+00:00"


def observe(checkpoint_id: str) -> None:
    """Keep new ids above this one, which a machine with a faster clock may have made."""
    global _last_tick
    if len(checkpoint_id) == 36 and checkpoint_id[14] == "6":
        tick = int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)
        with _lock:
            _last_tick = max(_last_tick, tick)
