import asyncio
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from surestep._storage.ownership import heartbeat, owner, rule
from tests.storage.ownership.simulation import Clock, Database, Run, Saver


class Process:
    """Has no owners yet. Its heartbeats and exit handlers run when the test says, in its thread."""

    def __init__(self):
        self.heartbeats, self.exit_handlers = [], []

    def make_thread(self, **options):
        thread = threading.Thread(**options)
        thread.start = partial(self.heartbeats.append, thread)
        return thread

    def beat(self):
        """Run the oldest heartbeat until it ends."""
        self.heartbeats.pop(0).run()

    def register(self, handler):
        self.exit_handlers.append(handler)

    def unregister(self, handler):
        self.exit_handlers = [each for each in self.exit_handlers if each != handler]

    def exit(self):
        for handler in reversed(self.exit_handlers):
            handler()

    def become_child(self):
        """Do what the child of a fork does first, had other threads been holding the locks."""
        owner._lock.acquire()
        heartbeat._lock.acquire()
        self.heartbeats.clear()
        owner._disown_after_fork()
        heartbeat._forget_after_fork()


def end_real_heartbeats():
    """One that an earlier test left behind would move the simulated clock."""
    for leases in list(heartbeat._heartbeats.values()):
        leases.clear()
    for thread in threading.enumerate():
        if thread.name == "surestep heartbeat":
            thread.join()


@pytest.fixture
def process(monkeypatch):
    end_real_heartbeats()
    process = Process()
    threads = SimpleNamespace(Thread=process.make_thread, Lock=threading.Lock)
    monkeypatch.setattr(heartbeat, "threading", threads)
    monkeypatch.setattr(heartbeat, "atexit", process)
    for module, name in (heartbeat, "_heartbeats"), (owner, "_owners"), (owner, "_lines"):
        monkeypatch.setattr(module, name, {})
    for module in heartbeat, owner:
        monkeypatch.setattr(module, "_lock", threading.Lock())
    monkeypatch.delenv("SURESTEP_IF_BUSY", raising=False)
    return process


@pytest.fixture
def clock(process, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(heartbeat, "time", clock)
    for module in owner, rule:
        monkeypatch.setattr(module, "monotonic", clock.monotonic)
    for module in heartbeat, owner:
        monkeypatch.setattr(module, "spawn", clock.soon)
    return clock


@pytest.fixture
def database(clock):
    return Database(clock)


@pytest.fixture
def saver(database):
    return Saver(database)


@pytest.fixture
def run(clock, saver):
    """Makes runs, by default of the thread "t" in `saver`."""
    return lambda thread_id="t", saver=saver: Run(clock, saver, thread_id)


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner
