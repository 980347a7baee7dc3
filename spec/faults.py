"""Records real processes on real databases, under real faults, for EngineTrace.tla.

Workers race for a few threads, and add each event to one file. Meanwhile they are killed and
frozen, and on Postgres their connections are dropped, and the pooler and the server restarted.

A write that was never confirmed may have been stored or not, so each carries a mark that is looked
for afterwards. A call that stored something must have had the thread to itself from its opening to
its last write. So a thread's trace is those calls, one after another, in the order of opening.
"""

import itertools
import logging
import os
import pickle
import random
import signal
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from spec import processes
from spec.graphs import NEVER, REDUCERS, build, digest, draw_graphs
from spec.recording import NO_COMMAND, STOPPED, Call, Process, Tape, current_call, saves
from spec.replay import Trace
from surestep._storage.ownership import rule
from surestep._storage.rows import WritesRow
from surestep.errors import StorageError, ThreadBusyError, UnknownInterruptError
from surestep.types import Command
from tests.storage.savers.chaos import faults_of
from tests.support.postgres import Cluster, Pooler
from tests.support.savers import open_saver, thread

_WORKERS, _LEASE, _GRAPHS = 3, 0.4, 30
_BYTES_PER_THREAD = 50_000
"""Workers move on to another thread each time that the file has grown by this much."""


class Flaky(Exception):
    """What a node raises."""


class _Journal:
    """A line for each event, added by one system call so that a kill cannot tear it."""

    def __init__(self, folder):
        self.path = folder / "journal"
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def add(self, *fields):
        os.write(self._descriptor, pickle.dumps(fields).hex().encode() + b"\n")

    def read(self):
        lines = self.path.read_text().split("\n")[:-1]
        return [pickle.loads(bytes.fromhex(line)) for line in lines]

    def close(self):
        os.close(self._descriptor)


class _Questions:
    """`Tape.questions`, shared between processes."""

    def __init__(self, folder):
        self._folder = folder

    def __setitem__(self, id, question):
        draft = self._folder / uuid.uuid4().hex
        draft.write_bytes(pickle.dumps(question))
        draft.replace(self._folder / id)

    def __getitem__(self, id):
        return pickle.loads((self._folder / id).read_bytes())


class _MarkedCall(Call):
    def __init__(self, tape, opening, add):
        super().__init__(tape, 1, opening)
        self._add = add

    def note(self, action, *details):
        with self._tape.lock:
            self._add((action, 1, *details))

    def write(self, packed, **options):
        mark = uuid.uuid4().hex
        marking = self.session.packer("marks", {}).writes("0", mark, "", [("mark", 0)])
        with self._tape.lock:
            self.note("Writing", mark, saves([entry for _, entry in packed if entry]))
            self.session.write([*marking, *(row for rows, _ in packed for row in rows)], **options)
            self.note("Written")


class _Worker:
    """A process, and the world of its graphs."""

    threaded = True

    def __init__(self, location, folder, graphs):
        self._tape = Tape(open_saver(location, lease=_LEASE))
        self._tape.questions = _Questions(folder)
        self._journal, self.path = _Journal(folder), self._tape.path
        saver = Process(self._tape, blocking=True, lease=_LEASE)
        self._graphs = [
            build(graph, REDUCERS[0], self).copy({"checkpointer": saver}) for graph in graphs
        ]

    def block(self):
        time.sleep(random.randrange(4) / 1000)

    def draw(self):
        return random.randrange(2)

    def maybe_raise(self):
        if random.random() < 0.03:
            raise Flaky

    def call(self, name):
        number = self._journal.path.stat().st_size // _BYTES_PER_THREAD + random.randrange(2)
        graph, config = self._graphs[number % len(self._graphs)], thread(str(number))
        state, value = graph.get_state(config), random.randrange(1000)
        if not state.tasks or random.random() < 0.1:
            input, opening = {"log": [value]}, ("Begin", value)
        else:
            answers = {question.id: value for question in state.interrupts}
            offered = {(question, value) for question in self._tape.asked(state.interrupts)}
            input = Command(resume=answers) if answers else None
            opening = "Resume", offered, NO_COMMAND
        call = _MarkedCall(self._tape, opening, partial(self._journal.add, number, name))
        current_call.set(call)
        config["configurable"] |= call.configurable
        try:
            output = graph.invoke(input, config | {"recursion_limit": NEVER})
        except Flaky:
            call.note("Return", "raised", (), ())
        else:
            digests = {digest(output["log"])} if output else set()
            asked = self._tape.asked((output or {}).get("__interrupt__", ()))
            call.note("Return", "returned", digests, asked)


def _work(*arguments):
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    rule.GRACE = 0  # Or each refusal would take a second.
    worker = _Worker(*arguments)
    for number in itertools.count():
        try:
            worker.call((os.getpid(), number))
        except (StorageError, ThreadBusyError, UnknownInterruptError):
            time.sleep(0.02)


class _Workers:
    def __init__(self, journal, *arguments):
        self._journal, self._arguments, self._all = journal, arguments, {}

    def start(self):
        process = processes.start(_work, *self._arguments)
        self._all[process.pid] = process

    def busy_one(self):
        """Wait until some work has been done, and return the pid of whoever did the last."""
        path, deadline = self._journal.path, time.monotonic() + 120
        wanted = path.stat().st_size + _BYTES_PER_THREAD
        while path.stat().st_size < wanted:
            assert time.monotonic() < deadline, "The workers have stopped making progress."
            time.sleep(0.005)
        *_, line, _ = path.read_bytes()[-_BYTES_PER_THREAD:].split(b"\n")
        _, (pid, _), _ = pickle.loads(bytes.fromhex(line.decode()))
        return pid

    def kill(self, pid):
        process = self._all.pop(pid)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "A worker met an unexpected error."

    def _is_midway(self, pid):
        """Tell whether a worker's present call has stored something, and still has its thread."""
        own = [(name, event[0]) for _, name, event in self._journal.read() if name[0] == pid]
        actions = {action for name, action in own if name == own[-1][0]}
        return "Written" in actions and "Release" not in actions

    def replace(self, pid):
        """Kill a worker, if possible midway through a call, and start another."""
        for _ in range(20):
            os.kill(pid, signal.SIGSTOP)
            if self._is_midway(pid):
                break
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.01)
        self.kill(pid)
        self.start()

    def freeze(self, pid):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(2 * _LEASE)
        os.kill(pid, signal.SIGCONT)

    def end(self):
        with ExitStack() as stack:
            for pid in self._all:
                stack.callback(self.kill, pid)


def record(backend, rounds, seed):
    """Bring about each fault ``rounds`` times, and return a trace of each thread."""
    graphs = draw_graphs(2 * _GRAPHS, seed)[-_GRAPHS:]  # The first are the smallest.
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        location = direct = str(folder / "threads.db")
        outages = []
        if backend == "postgres":
            cluster = stack.enter_context(Cluster())
            pooler = stack.enter_context(Pooler(cluster))
            direct, location = cluster.url(), pooler.in_front_of(cluster.url())
            outages = [lambda _, fault=fault: fault() for fault in faults_of(cluster, pooler)]
        journal = _Journal(folder)
        stack.callback(journal.close)
        workers = _Workers(journal, location, folder, graphs)
        stack.callback(workers.end)
        for _ in range(_WORKERS):
            workers.start()
        faults = [*outages, workers.replace, workers.replace, workers.freeze] * rounds
        for fault in random.Random(seed).sample(faults, len(faults)):
            fault(workers.busy_one())
        workers.busy_one()
        workers.end()
        if backend == "postgres":
            cluster.restart()  # No statement of a dead worker may still be running.
        threads = defaultdict(lambda: defaultdict(list))
        for number, name, event in journal.read():
            threads[number][name].append(event)
        saver = stack.enter_context(open_saver(direct))
        return [
            _trace(f"Thread {number} on {backend}", graphs[number % _GRAPHS], saver, number, calls)
            for number, calls in threads.items()
        ]


def _trace(name, graph, saver, number, calls):
    rows = saver._backend.rows(str(number))
    marks = {row.task_id for row in rows if isinstance(row, WritesRow) and row.ns == "marks"}
    events = [event for call in calls.values() for event in _settle(call, marks)]
    state = build(graph, REDUCERS[0], _Worker).copy({"checkpointer": saver})
    state = state.get_state(thread(str(number)))
    events.append(("Read", 0, digest(state.values.get("log", ()))))
    return Trace(name, graph, [*events, ("Look", 0, Tape(saver).asked(state.interrupts))])


def _settle(call, marks):
    """Return a call's events as Engine.tla has them, or none if it stored nothing."""
    events = []
    for index, (action, _, *details) in enumerate(call):
        if action == "Writing":
            mark, entries = details
            confirmed = call[index + 1 : index + 2] == [("Written", 1)]
            if confirmed or mark in marks:
                events += [("Save", 1, *entry) for entry in entries]
            if not confirmed:  # It must not report what it has lost, so reports are still heard.
                events += [("Crash", 1), *(e for e in call[index:] if e[0] == "Report")]
                break
        elif action != "Written":
            events.append(call[index])
    actions = {action for action, *_ in events}
    if actions.isdisjoint(("Release", "Crash")):
        events.append(("Crash", 1))
    if "Return" not in actions:
        events.append(("Return", 1, *STOPPED))
    return events if "Save" in actions else []
