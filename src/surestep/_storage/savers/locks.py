"""Holds on threads, as locks on single bytes of an empty file beside the database.

The operating system frees them when their process dies. It also frees all of a process's locks
on a file when that process closes it anywhere, so each file is opened only here, and only once.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
from contextlib import suppress
from hashlib import sha256

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(
            descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset
        )


Place = str | int
"""The path of a database, or the id of the connection to one that has no file."""

_guard = threading.Lock()
_holders: dict[Place, dict[int, int]] = {}
_descriptors: dict[Place, int] = {}


def _offset(thread_id: str) -> int:
    return int.from_bytes(sha256(ascii(thread_id).encode()).digest()[:8]) >> 2


def lock(place: Place, thread_id: str, token: int) -> bool:
    """Try to take a thread, and tell whether that worked."""
    offset = _offset(thread_id)
    with _guard:
        holders = _holders.setdefault(place, {})
        if offset in holders:
            return False
        try:
            if isinstance(place, str):
                if place not in _descriptors:
                    mode = os.stat(place).st_mode & 0o666
                    _descriptors[place] = os.open(f"{place}-locks", os.O_RDWR | os.O_CREAT, mode)
                try:
                    _set_lock(_descriptors[place], offset, True)
                except OSError as error:
                    if error.errno in (errno.EACCES, errno.EAGAIN):
                        return False
                    raise
            holders[offset] = token
            return True
        finally:
            _close_if_unused(place)


def unlock(place: Place, thread_id: str, token: int) -> None:
    offset = _offset(thread_id)
    with _guard, suppress(OSError):
        if _holders.get(place, {}).get(offset) == token:
            del _holders[place][offset]
            _close_if_unused(place)
            if place in _descriptors:
                _set_lock(_descriptors[place], offset, False)


def _close_if_unused(place: Place) -> None:
    if not _holders[place]:
        del _holders[place]
        if place in _descriptors:
            os.close(_descriptors.pop(place))


def _forget_after_fork() -> None:
    global _guard
    _guard = threading.Lock()
    _holders.clear()  # A child inherits no locks.
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
