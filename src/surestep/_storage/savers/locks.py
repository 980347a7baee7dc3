"""Tells for certain whether a process that shares a SQLite file is dead.

While a process owns any thread, it locks one byte of an empty file. The operating system frees that
lock when the process dies. It also frees all of a process's locks on a file when the process closes
any descriptor of the file, so each file is opened only here, and only once.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

    def _copy_rights(descriptor: int, model: os.stat_result) -> None:
        """Do nothing. On Windows a new file inherits its folder's rights, as the database did."""

else:
    import fcntl

    def _set_lock(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(
            descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset
        )

    def _copy_rights(descriptor: int, model: os.stat_result) -> None:
        os.fchmod(descriptor, model.st_mode & 0o666)
        os.fchown(descriptor, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)


_OFFSETS = 2**31 - 1  # The C library of Windows accepts no greater offset.


class _Lock(NamedTuple):
    descriptor: int
    offset: int
    tokens: set[int]


_guard = threading.Lock()
_locks: dict[str, _Lock] = {}


def create_beside(database: str, suffix: str) -> str:
    """Create a file beside the database, with the database's rights, and return its path."""
    with suppress(FileExistsError):
        descriptor = os.open(database + suffix, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(OSError):  # Some file systems have no owners or modes.
            _copy_rights(descriptor, os.stat(database))
        os.close(descriptor)
    return database + suffix


def _try_lock(descriptor: int, offset: int) -> bool:
    try:
        _set_lock(descriptor, offset, True)
    except OSError:  # Systems differ in the error number for a lock that is held.
        return False
    return True


def lock(database: str, token: int) -> int:
    """Lock a byte until `unlock` has been called for each token, and return the byte's offset."""
    with _guard:
        if database not in _locks:
            descriptor = os.open(create_beside(database, "-locks"), os.O_RDWR)
            try:
                offsets = ((token + step) % _OFFSETS for step in range(100))
                offset = next((each for each in offsets if _try_lock(descriptor, each)), None)
                if offset is None:
                    raise OSError(f"{database}-locks cannot be locked. Is it on a local disk?")
            except BaseException:
                os.close(descriptor)
                raise
            _locks[database] = _Lock(descriptor, offset, set())
        _locks[database].tokens.add(token)
        return _locks[database].offset


def is_locked(database: str, offset: int) -> bool:
    """Tell whether any process has locked that byte. Call this between `lock` and `unlock`."""
    with _guard:
        own = _locks[database]
        if offset == own.offset or not _try_lock(own.descriptor, offset):
            return True
        _set_lock(own.descriptor, offset, False)
        return False


def unlock(database: str, token: int) -> None:
    with _guard:
        if own := _locks.get(database):
            own.tokens.discard(token)
            if not own.tokens:
                os.close(_locks.pop(database).descriptor)


def _forget_after_fork() -> None:
    global _guard
    _guard = threading.Lock()
    while _locks:  # A child inherits no locks.
        os.close(_locks.popitem()[1].descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
