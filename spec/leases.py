"""Drives the real savers' sessions at random, as the events of OwnershipTrace.tla.

Each client is a process of its own. No heartbeat runs, and the clock is moved by making the
stored signs of life older, so a trace takes no waiting and does not depend on the machine's load.
"""

import multiprocessing
import random
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

from spec import processes
from spec.replay import Trace
from surestep._ids import observe
from surestep.errors import ThreadBusyError
from tests.support.postgres import Cluster
from tests.support.savers import Claim, open_saver, pack, thread, write

TICKS = 1
"""How many a lease lasts."""
_TICK, _EVENTS = 1000, 50
_DELETE = 0
_OWNER_MAY = {
    "sqlite": ["Write"] * 7 + ["Renew", "Release"] * 2 + ["Delete", "WriteLast"],
    "postgres": ["Write", "WriteTwice"] * 3
    + ["Renew", "Release", "ClaimLate"] * 2
    + ["Delete", "WriteLast", "WriteLate", "Evict"],
}


class _Client:
    """Each action returns whether it worked, and any statement that it leaves in the network."""

    def __init__(self, location):
        self._saver = open_saver(location, lease=(TICKS + 0.5) * _TICK)
        self._database = self._saver._backend.database

    def do(self, action, thread_id, argument):
        try:
            return True, getattr(self, f"_{action.lower()}")(thread_id, argument)
        except ThreadBusyError:
            return False, None

    def _sending(self, work, *, held_back=False):
        """Do some work, and on Postgres return the statements of its last round trip."""
        send = None if held_back else self._database.batch
        with patch.object(self._database, "batch", wraps=send) as spy:
            work()
        return spy.call_args.args[0] if self._database.dialect == "postgres" else None

    def _claim(self, thread_id, _):
        def claim():
            self._session = Claim(self._saver, thread_id)

        self._its_claim = self._sending(claim)
        self._session._lease.end()
        self._view = _updates(self._session.load("", None))

    def _claimlate(self, thread_id, _):
        [(_, _, rival, *_)], _ = self._database.batch(self._its_claim)
        if rival not in (None, self._session.owner.token):
            raise ThreadBusyError(thread_id)

    def _renew(self, thread_id, _):
        self._session.confirm()

    def _write(self, thread_id, update):
        if update == _DELETE:
            self._session.remove(None)
        else:
            write(self._session, updates=[*self._view, update])
            self._view.append(update)

    def _writetwice(self, thread_id, update):
        return self._sending(lambda: self._write(thread_id, update))

    def _writelast(self, thread_id, update):
        row = pack(self._session.packer("", {}), {"updates": [*self._view, update]})
        sent = self._sending(lambda: self._session.write([row], release=True))
        self._session.release()
        return sent

    def _writelate(self, thread_id, update):
        return self._sending(lambda: self._write(thread_id, update), held_back=True)

    def _arrive(self, thread_id, statements):
        if self._database.batch(statements) == [[]]:
            raise ThreadBusyError(thread_id)

    def _release(self, thread_id, _):
        self._session.release()

    def _evict(self, thread_id, _):
        self._saver.evict(thread_id)

    def _read(self, thread_id, _):
        return _updates(self._saver.get_tuple(thread(thread_id)))


def _updates(saved):
    if saved is None:
        return []
    observe(saved.checkpoint["id"])
    return saved.checkpoint["channel_values"]["updates"]


class _Process:
    def __init__(self, location):
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = processes.start(_serve, theirs, location)
        theirs.close()

    def do(self, action, thread_id, argument=None):
        self._pipe.send((action, thread_id, argument))
        return self._pipe.recv()

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe, location):
    client = _Client(location)
    while True:
        pipe.send(client.do(*pipe.recv()))


def record(count, seed):
    """Return ``count`` traces from each saver, each of two clients on one thread."""
    traces = []
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        path = str(Path(folder, "threads.db"))

        def tick_sqlite():
            with closing(sqlite3.connect(f"{path}-leases")) as leases, leases:
                leases.execute(f"UPDATE surestep_leases SET sign = sign - {_TICK}")

        def tick_postgres():
            cluster.execute(f"UPDATE surestep_threads SET sign = sign - {_TICK}")

        for store in (("sqlite", path, tick_sqlite), ("postgres", cluster.url(), tick_postgres)):
            with _Store(*store) as opened:
                traces += [opened.play(f"{seed}/{number}") for number in range(count)]
    return traces


class _Store(ExitStack):
    def __init__(self, backend, location, tick):
        super().__init__()
        self._backend, self._location, self._tick = backend, location, tick
        self._clients = {number: _Process(location) for number in (1, 2)}
        for number in self._clients:
            self.callback(lambda number=number: self._clients[number].kill())

    def play(self, thread_id):
        choose = random.Random(thread_id).choice
        owners, late, events = set(), None, []

        def do(action, number, update):
            nonlocal late
            worked, sent = True, None
            if action == "Tick":
                self._tick()
            elif action != "Kill":
                argument = late if action == "Arrive" else update
                worked, sent = self._clients[number].do(action, thread_id, argument)
            if action in ("Kill", "WriteLate"):
                self._clients[number].kill()
                self._clients[number] = _Process(self._location)
            if action in ("Kill", "WriteLate", "Release") or (action == "WriteLast" and worked):
                owners.remove(number)
            elif action == "Claim" and worked:
                owners.add(number)
            late = sent or late
            _, stored = self._clients[number].do("Read", thread_id)
            events.append((action, number, update, worked, stored))

        do("Claim", 1, 0)
        for update in range(1, _EVENTS):
            number = choose([*self._clients])
            own = [*_OWNER_MAY[self._backend] * 2, "Kill"] if number in owners else ["Claim"] * 20
            action = choose([*own, *["Tick"] * 16, *["Arrive"] * (6 if late else 0)])
            if action == "Delete":  # A session may write nothing afterwards.
                do("Write", number, _DELETE)
                action = "Release"
            do(action, number, update)
        for number in sorted(owners):
            do("Release", number, 0)
        return Trace(f"Leases {thread_id} ({self._backend})", self._backend, events)
