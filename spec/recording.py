"""Turns what the real engine does into the events of EngineTrace.tla.

There are two windows: the engine's probe, and the session that it saves through. This is the
only file that knows the engine's attributes, or the form of what it stores.
"""

import re
import threading
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace

from spec.graphs import Join, digest, number_of
from surestep import _ids as ids
from surestep._core.records import caller_id
from surestep._engine.settings import PROBE
from surestep._keys import ERROR, FRONTIER, INTERRUPT, RESUME, ROUTE, WROTE
from surestep._storage.session import Session
from surestep.checkpoint.base import BaseCheckpointSaver
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import StorageError

current_call = ContextVar("current_call")


class Tape:
    """One thread's store, and all that has happened to it."""

    def __init__(self):
        self.saver = InMemorySaver()
        self.events = []
        self.lock = threading.RLock()
        """Held across each change and its event, so that events are in their true order."""
        self.tasks = {}
        """By id: ``(step, node, send)``."""
        self.questions = {}
        """By id: ``(path, number)``."""

    def path(self, ns):
        return tuple(self.tasks[part.partition(":")[2]] for part in ns.split("|") if part)

    def question(self, id, value):
        ns, number = value
        self.questions[id] = self.path(ns), number
        return self.questions[id]

    def is_pausing(self):
        """Tell whether a question has been asked, and is on its way to the store."""
        for action, _, *details in reversed(self.events):
            if action in ("Pause", "Save") and details[0] == ():
                return action == "Pause"
        return False

    def asked(self, interrupts):
        return {self.question(interrupt.id, interrupt.value) for interrupt in interrupts}


class Process(BaseCheckpointSaver):
    """A process's saver. Calls through two of these meet only in the store."""

    def __init__(self, tape, *, blocking):
        super().__init__()
        self.blocking = blocking
        self.get_tuple, self.list = tape.saver.get_tuple, tape.saver.list
        self.aget_tuple, self.alist = tape.saver.aget_tuple, tape.saver.alist

    def claim(self, thread_id, owner):
        return current_call.get().claim(thread_id)


class Call(Session):
    """One call of the graph, and its session. It crashes once it has made ``fuse`` events."""

    opened = crashed = held = bypassed = False

    def __init__(self, tape, client, opening, fuse, dawdle):
        self._tape, self._client, self._fuse, self._dawdle = tape, client, fuse, dawdle
        self._opening = opening
        self._namespaces = set()
        self.configurable = {PROBE: self._probe}

    def note(self, action, *details):
        # A run whose writes fail is still heard, since it must not report what it has lost.
        with self._tape.lock:
            if not self.crashed or action in ("Report", "Return"):
                self._tape.events.append((action, self._client, *details))
                self._fuse -= 1

    def _maybe_crash(self):
        with self._tape.lock:
            if self._fuse <= 0 and self.held and self.opened and not self.crashed:
                self.note("Crash")
                self.crashed = True
                self._session.release()

    def _enter(self, ns):
        """Return the path of a run. The first sign of one means that it has opened."""
        path = self._tape.path(ns)
        if ns not in self._namespaces:
            self._namespaces.add(ns)
            self.opened = True
            self.note(*(("OpenSubgraph", path[:-1], path[-1]) if path else self._opening))
        return path

    async def _probe(self, action, run, task, scheduler):
        self._maybe_crash()
        if action == "Start":
            send = 0 if task.index is None else task.index + 1
            self._tape.tasks[task.id] = task.step, number_of(task.node.name), send
            self.note("Start", self._enter(run.ns), self._tape.tasks[task.id])
        elif action == "Open":
            self._enter(run.ns)
        elif action == "Report" and task.outcome:
            self.note("Report", (*self._enter(run.ns), self._tape.tasks[task.id]))
        if scheduler.is_async and action in ("Open", "Start", "Report", "Commit"):
            await self._dawdle()

    # The session. Packing is the moment at which an entry joins the journal's queue.

    def claim(self, thread_id):
        with self._tape.lock:
            self._session, self.held = self._tape.saver.claim(thread_id), True
        return self

    def load(self, ns, checkpoint_id):
        return self._session.load(ns, checkpoint_id)

    def packer(self, ns, labels, volatile):
        real = self._session.packer(ns, labels, volatile)
        return SimpleNamespace(
            follow=real.follow,
            checkpoint=partial(self._pack_checkpoint, real, ns),
            writes=partial(self._pack_writes, real, ns),
        )

    def _pack_checkpoint(self, packer, ns, parent_id, draft, metadata, kept):
        entry = _checkpoint(metadata["step"], draft[1])
        row = packer.checkpoint(parent_id, draft, metadata, kept)
        path = self._enter(ns)
        if metadata["source"] == "loop":
            self.note("Commit", path, ())
        return [row], path, entry

    def _pack_writes(self, packer, ns, checkpoint_id, task_id, task_path, writes):
        rows = packer.writes(checkpoint_id, task_id, task_path, writes)
        path, entry = self._enter(ns), self._entry(task_id, writes)
        if action := {"outcome": "Finish", "pause": "Pause", "error": "Fail"}.get(entry[0]):
            self.note(action, path, entry[1])
        # A subgraph's own copies of questions and errors are only for display.
        return [(rows, path, entry if entry[0] == "outcome" or not path else None)]

    def _entry(self, task_id, writes):
        task_id = task_id if isinstance(task_id, str) else ids.task_id(*task_id)
        tape, special = self._tape, dict(writes)
        log = _log(writes)
        goto, sends = _routing(special.get(ROUTE, {}).get("goto", ()))
        if RESUME in special:
            return "answers", {(tape.questions[id], value) for id, value in special[RESUME].items()}
        if task_id.startswith(caller_id(0)[:24]):
            return "command", (log, goto)
        if special.keys() == {ERROR} and special[ERROR] is None:
            return ("retry",)
        if ERROR in special or INTERRUPT in special:
            asked = {tape.question(i["id"], i["value"]) for i in special.get(INTERRUPT, ())}
            return "error" if special.get(ERROR) else "pause", tape.tasks[task_id], asked
        return "outcome", tape.tasks[task_id], digest(log), goto, sends

    def write(self, packed):
        with self._tape.lock:
            self._maybe_crash()
            if self.crashed:
                raise StorageError("The process has crashed.")
            self._session.write([row for rows, _, _ in packed for row in rows])
            previous = None
            for _, path, entry in packed:
                if entry and not entry == previous == ("retry",):  # one row for each task
                    self.note("Save", path, entry)
                previous = entry
            self._maybe_crash()

    def release(self):
        with self._tape.lock:
            if self.opened and current_call.get() is self:  # and not one that overtakes it
                self.note("Release")
            self.held = False
            self._session.release()

    def release_later(self, seconds):
        if self.held:
            self.release()  # at once, which gives rivals the most chances

    def keep(self):
        return False

    def reclaim(self):
        with self._tape.lock:
            if not self.crashed:
                self._session.reclaim()
                self.held = True
                self.note("Unpark")


def _log(writes):
    # A subgraph may be handed its input as an Overwrite.
    return [n for key, write in writes if key == "log" for n in getattr(write, "value", write)]


def _input(arg):
    return digest(_log(arg.items()))


def _routing(targets):
    goto = {number_of(target) for target in targets if isinstance(target, str)}
    return goto, [(number_of(t[0]), _input(t[1])) for t in targets if not isinstance(t, str)]


def _checkpoint(step, values):
    frontier = values.get(FRONTIER, {})
    start = frontier.get("start")
    nodes, sends = _routing([*frontier.get("nodes", ()), *frontier.get("sends", ())])
    arrived = set()
    for name, sources in frontier.get("joins", {}).items():
        *needed, target = map(number_of, re.split("[:+]", name)[1:])
        arrived |= {(Join(frozenset(needed), target), number_of(source)) for source in sources}
    return (
        "checkpoint",
        step,
        digest(values.get("log", ())),
        _input(start[1] if start else {}),
        digest(_log(values.get(WROTE, ()))),
        nodes | {0} if start else nodes,
        sends,
        arrived,
        _routing(frontier.get("deferred", ()))[0],
    )
