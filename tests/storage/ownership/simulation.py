"""A clock, a lease table and runs, with which minutes of contention pass at once in one thread."""

import asyncio
import heapq
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count

import pytest

from surestep._scheduling import Wakeup, drive
from surestep._scheduling.blocking import BlockingScheduler
from surestep._storage.ownership import Lease, Owner, Renewal, Rival, acquire
from surestep.errors import ThreadBusyError

tenant = ContextVar("tenant", default="")
"""Chooses among a database's tables, as a user's pool may."""


class Clock:
    """Time passes only while somebody sleeps, and what is due meanwhile happens in order."""

    _START = 1024

    def __init__(self):
        self.now = 0
        """The seconds since the test began."""
        self._due, self._numbers = [], count()

    def monotonic(self):
        return self._START + self.now

    def at(self, time, action):
        heapq.heappush(self._due, (time, next(self._numbers), action))

    def soon(self, action):
        self.at(self.now, action)

    def every(self, seconds, action):
        def repeat():
            action()
            self.every(seconds, action)

        self.at(self.now + seconds, repeat)

    def sleep(self, seconds, until=lambda: False):
        end = round(self.now + seconds, 6)
        if end > 300:
            pytest.fail("It would wait for ever.")
        while self._due and self._due[0][0] <= end and not until():
            self.now, _, action = heapq.heappop(self._due)
            action()
        if not until():
            self.now = end


class _Wakeup(Wakeup):
    def __init__(self, clock):
        self._clock = clock

    def _wake(self):
        pass

    async def wait(self, timeout=None):
        self._clock.sleep(timeout, until=lambda: self.is_set)
        self.is_set = False


class Scheduler(BlockingScheduler):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock
        self.trips = 0
        """How often an event loop would have handed work to a worker thread."""

    def wakeup(self):
        return _Wakeup(self._clock)

    async def io(self, work, *args):
        self.trips += 1
        return work(*args)


@dataclass
class Row:
    token: int | None = None
    sign: float = 0
    lease: float = 0
    stopping: bool = False
    asked: bool = False
    finished: int | None = None
    locked: bool = False
    """Whether a renewal would have to wait for another transaction."""


class Database:
    """The actions of "Ownership" in docs/storage-format.md, with a log of them."""

    def __init__(self, clock):
        self.clock, self.address, self.failure = clock, object(), None
        self._rows = defaultdict(Row)
        self.claims, self.requests, self.renewals = [], [], []

    def __getitem__(self, thread_id):
        return self._rows[tenant.get(), thread_id]

    def has_lapsed(self, thread_id):
        return self.clock.now > self[thread_id].sign + self[thread_id].lease

    def claim(self, thread_id, token, lease, stopping):
        row, now = self[thread_id], self.clock.now
        self.claims.append(now)
        if row.token and not self.has_lapsed(thread_id):
            return Rival(row.token, row.sign, now, row.stopping)
        row.token, row.sign, row.lease, row.stopping, row.asked = token, now, lease, stopping, False
        return None

    def renew(self, renewals, *, insist):
        self.renewals.append((self.clock.now, sorted(each.thread_id for each in renewals)))
        if self.failure:
            raise self.failure
        asked = {}
        for thread_id, token, age, stopping in renewals:
            row = self[thread_id]
            if row.token == token and (insist or not row.locked):
                row.sign, row.stopping = self.clock.now - age, stopping
                asked[token] = row.asked
        return asked

    def ask_to_stop(self, thread_id, token):
        self.requests.append((thread_id, token))
        self[thread_id].asked |= self[thread_id].token == token

    def release(self, thread_id, token, stopped):
        if (row := self[thread_id]).token == token:
            row.token, row.finished = None, row.finished if stopped else token


class Saver:
    """Keeps other processes out, as a built-in saver does, and stores nothing."""

    def __init__(self, database, lease=10, *, blocking=True):
        self.database, self.lease, self.blocking = database, lease, blocking
        self.ask_to_stop = database.ask_to_stop

    def claim(self, thread_id, owner):
        rival = self.database.claim(thread_id, owner.token, self.lease, owner.stopping)
        return rival or _Session(self.database, owner, self.lease)


class _Session:
    def __init__(self, database, owner, seconds):
        self._database, self._owner = database, owner
        self._lease = Lease(database, owner, seconds, database.clock.monotonic())
        self.may_have_lapsed = self._lease.may_have_lapsed
        self.follows = database[owner.thread_id].finished

    def confirm(self):
        if not self._lease.renew():
            raise ThreadBusyError(self._owner.thread_id)

    def release(self, stopped):
        self._lease.end()
        self._database.release(self._owner.thread_id, self._owner.token, stopped)


class Remote:
    """A run of another process, which owns the thread "t"."""

    _tokens = count(1)

    def __init__(self, database, *, frozen=False, stopping=False):
        self._database, self.token = database, next(self._tokens)
        assert database.claim("t", self.token, 10, stopping) is None
        if not frozen:
            renewal = Renewal("t", self.token, 0, stopping)
            database.clock.every(0.5, lambda: database.renew([renewal], insist=True))

    def finish(self):
        self._database.release("t", self.token, stopped=False)

    def stop(self):
        self._database.release("t", self.token, stopped=True)


class Run:
    """A run of this process. It notes what is done to it, and ends only when the test says."""

    read_by_caller = pausing = cancelled = False

    def __init__(self, clock, saver, thread_id="t"):
        self.scheduler, self.events = Scheduler(clock), []
        self.owner = Owner(saver, thread_id, self)

    def acquire(self, if_busy=None, *, changes_thread=True):
        async def answer():
            return changes_thread

        return drive(acquire(self.owner, self.scheduler, if_busy, answer))

    def start(self):
        assert drive(self.owner.try_to_own(self.scheduler)) is None
        return self

    def queue(self):
        self.owner.join_line(self.scheduler.wakeup(), at_front=False)
        return self

    def rest(self):
        self.owner.rest()
        return self

    def wake(self):
        drive(self.owner.wake(self.scheduler))

    def end(self):
        drive(self.owner.release(self.scheduler))

    @property
    def owns(self):
        return self.owner.present_owner() is self.owner

    def is_read_by_caller(self):
        return self.read_by_caller

    def is_pausing(self):
        return self.pausing

    def is_cancelled(self):
        return self.cancelled

    def cancel(self, error):
        self.events.append(f"cancelled: {error}")

    async def save(self, scheduler):
        self.events.append("saved")


def on_loop(runner: asyncio.Runner, make):
    """Call ``make`` on an event loop, which then stands still until it is closed."""

    async def main():
        return make()

    return runner.run(main())
