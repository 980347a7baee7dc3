"""Renews this process's leases in the database, and learns which owners are asked to stop.

All the leases that a process holds in one database are renewed by one statement, from one OS
thread, which ends when no lease is left. A run that ends within one beat is never renewed.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple, Protocol

from surestep._scheduling import BLOCKING, drive, spawn
from surestep._storage.ownership.owner import Owner
from surestep.errors import RunInterruptedError, StorageError

_BEAT = 0.5
_LEASES_A_SECOND = 5000
"""With more leases than this, the heartbeat slows down, and rivals see signs of life later."""


class Renewal(NamedTuple):
    thread_id: str
    token: int
    age: float
    """The seconds since the owner's last sign of life."""
    stopping: bool


class LeaseDatabase(Protocol):
    """A database that records leases."""

    @property
    def address(self) -> Hashable:
        """A value that is equal for backends that can renew each other's leases."""

    def renew(self, renewals: Sequence[Renewal], *, insist: bool) -> Mapping[int, bool]:
        """Return the tokens that were renewed, each with whether its owner has been asked to stop.

        Without ``insist``, a lease whose row is locked may be skipped.
        """


class Lease:
    """An owner's lease, which the heartbeat renews from its creation until `end`."""

    def __init__(self, database: LeaseDatabase, owner: Owner, seconds: float, since: float) -> None:
        self.database, self.owner, self.seconds = database, owner, seconds
        self.recorded = since
        """The owner's last sign of life that the database has recorded, by `time.monotonic`."""
        self.context = copy_context()
        """The owner's context variables, by which the user's pool may choose a tenant's tables."""
        key = database.address, seconds
        with _lock:
            if key not in _heartbeats:
                _start(key, seconds)
            self._peers = _heartbeats[key]
            self._peers.add(self)

    def end(self) -> None:
        self._peers.discard(self)

    def may_have_lapsed(self) -> bool:
        # While half of the lease is left, the heartbeat has time to renew it.
        return time.monotonic() - self.recorded > self.seconds / 2

    def renew(self) -> bool:
        """Renew the lease at once, and tell whether the thread was still ours."""
        return self not in _renew_together({self: time.monotonic()}, insist=True)


_lock = threading.Lock()
_heartbeats: dict[Hashable, set[Lease]] = {}


def _start(key: Hashable, seconds: float) -> None:
    threading.Thread(
        target=_keep_beating, args=(key, seconds), name="surestep heartbeat", daemon=True
    ).start()
    _heartbeats[key] = set()
    # Register the handler again, so that it runs before handlers that close connections at exit.
    atexit.unregister(_give_up_all)
    atexit.register(_give_up_all)


def _keep_beating(key: Hashable, seconds: float) -> None:
    with _lock:
        leases = _heartbeats[key]
    while True:
        time.sleep(min(max(_BEAT, len(leases) / _LEASES_A_SECOND), seconds / 4))
        with _lock:
            if not leases:
                del _heartbeats[key]
                return
        # The runs will meet the same error in their own writes, and report it.
        with suppress(Exception):
            _beat(leases.copy())


def _beat(leases: set[Lease]) -> None:
    signs = {}
    for lease in leases:
        owner = lease.owner
        if not owner.idle and owner.loop.is_closed():
            _evict_soon(owner)
        elif time.monotonic() - (sign := owner.last_sign()) < lease.seconds:
            signs[lease] = sign
    _renew(signs)


def _evict_soon(owner: Owner) -> None:
    spawn(lambda: drive(owner.evict(BLOCKING, RunInterruptedError(owner.thread_id))))


def _renew(signs: dict[Lease, float]) -> None:
    """Renew leases with one statement for each tenant's tables, which is usually one in all."""
    while signs:
        first = next(iter(signs))
        signs = _renew_together(signs, insist=False)
        signs.pop(first, None)


def _renew_together(signs: dict[Lease, float], *, insist: bool) -> dict[Lease, float]:
    """Renew leases in the first lease's context, and return the leases that were not renewed."""
    now, first = time.monotonic(), next(iter(signs))
    renewals = [
        Renewal(lease.owner.thread_id, lease.owner.token, now - sign, lease.owner.stopping)
        for lease, sign in signs.items()
    ]
    asked = first.context.copy().run(first.database.renew, renewals, insist=insist)
    for lease, sign in signs.items():
        if lease.owner.token in asked:
            lease.recorded = sign
            if asked[lease.owner.token]:
                lease.owner.stop()
    return {lease: sign for lease, sign in signs.items() if lease.owner.token not in asked}


def let_lapse(chosen: Callable[[Lease], bool]) -> None:
    """Make leases lapse now, so that nobody has to wait for streams that were left open."""
    for leases in list(_heartbeats.values()):
        if lapsing := list(filter(chosen, leases.copy())):
            for lease in lapsing:
                lease.owner.fall_silent()
            with suppress(StorageError):
                _renew({lease: time.monotonic() - 2 * lease.seconds for lease in lapsing})


def _give_up_all() -> None:
    let_lapse(lambda lease: True)
    for leases in list(_heartbeats.values()):
        leases.clear()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _heartbeats.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
