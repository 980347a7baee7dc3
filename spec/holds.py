"""Drives the real savers' sessions at random, as the events of OwnershipTrace.tla.

On SQLite and Postgres each client is a process of its own, and the faults are real.
"""

import copy
import multiprocessing
import random
import tempfile
from contextlib import ExitStack, nullcontext
from pathlib import Path
from time import time_ns

from spec.replay import Trace
from surestep._ids import new_id, observe
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import ThreadBusyError
from tests.support.postgres import Cluster
from tests.support.savers import Claim

_EVENTS = 30
BACKENDS = {
    "memory": [],
    "sqlite": ["Kill"],
    "postgres": ["Evict"],
}
"""With what can befall each."""


class _Client:
    """Each action returns whether it worked."""

    def __init__(self, saver):
        self._saver = saver

    def do(self, action, thread_id, update=0):
        try:
            if action == "Claim":
                self._session = self._claim(thread_id)
                self._view = _updates(self._session.load("", None))
            elif action == "Write":
                self._write([*self._view, update])
            elif action == "Release":
                self._session.release()
            elif action == "Delete":
                session = self._claim(thread_id)
                session.remove(None)
                session.release()
            elif action == "Evict":
                self._saver.evict(thread_id)
            else:
                return _updates(self._saver.get_tuple({"configurable": {"thread_id": thread_id}}))
        except ThreadBusyError:
            return False
        return True

    def _claim(self, thread_id):
        saver = copy.copy(self._saver)
        if saver.blocking:  # The database is to decide, and not this process.
            saver.ownership_scope = saver
        return Claim(saver, thread_id)

    def _write(self, updates):
        draft = new_id(), {"updates": updates}, time_ns(), (), ["updates"]
        self._session.write([self._session.packer("", {}, ()).checkpoint(None, draft, {}, None)])
        self._view = updates

    def kill(self):
        pass


def _updates(saved):
    if saved is None:
        return []
    observe(saved.checkpoint["id"])
    return saved.checkpoint["channel_values"]["updates"]


class _Process:
    """A client in a process of its own."""

    def __init__(self, saver_class, place):
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, saver_class, place))
        self._process.start()
        theirs.close()

    def do(self, *request):
        self._pipe.send(request)
        return self._pipe.recv()

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe, saver_class, place):
    client = _Client(saver_class.from_conn_string(place, lease=600))
    while True:
        pipe.send(client.do(*pipe.recv()))


def record(backend, count, seed):
    """Return ``count`` traces, each of two clients on one thread."""
    server = Cluster() if backend == "postgres" else nullcontext()
    with tempfile.TemporaryDirectory() as folder, server as cluster, ExitStack() as stack:
        store = _Store(backend, Path(folder, "threads.db"), cluster)
        stack.callback(store.close)
        return [store.play(f"{seed}/{number}") for number in range(count)]


class _Store:
    def __init__(self, backend, path, cluster):
        self._backend, self._path, self._cluster = backend, path, cluster
        self._shared = InMemorySaver()
        self._clients = {number: self._start(number) for number in (1, 2)}

    def _start(self, number):
        if self._backend == "memory":
            return _Client(self._shared)
        if self._backend == "sqlite":
            return _Process(SqliteSaver, self._path)
        return _Process(PostgresSaver, self._cluster.url())

    def close(self):
        for client in self._clients.values():
            client.kill()

    def play(self, thread_id):
        choose = random.Random(thread_id).choice
        options = {
            "none": ["Claim"] * 8,
            "held": ["Write"] * 8 + ["Release"] * 4,
            "released": ["Claim"] * 8,
        }
        after = {"Claim": "held", "Release": "released", "Kill": "none"}
        holds, events = dict.fromkeys(self._clients, "none"), []
        for update in range(_EVENTS):
            number = choose([*holds])
            action = choose([*options[holds[number]], "Delete", *BACKENDS[self._backend]])
            if worked := self._do(action, number, thread_id, update):
                holds[number] = after.get(action, holds[number])
            stored = self._clients[number].do("Read", thread_id)
            events.append((action, number, update, worked, stored))
        for number, hold in holds.items():
            if hold == "held":
                self._clients[number].do("Release", thread_id)
        return Trace(f"Holds {thread_id} ({self._backend})", self._backend, events)

    def _do(self, action, number, thread_id, update):
        if action != "Kill":
            return self._clients[number].do(action, thread_id, update)
        self._clients[number].kill()
        self._clients[number] = self._start(number)
        return True
