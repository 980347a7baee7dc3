"""Turns what the real engine does into the events of EngineTrace.tla.

There are two windows: the engine's probe, and the session that it saves through. This is the
only file that knows the engine's attributes, or the form of what it stores.
"""

import re
import threading
from contextvars import ContextVar
from time import monotonic

from spec.graphs import Join, digest, number_of
from spec.tapping import Tap
from surestep import _ids
from surestep._core.records import caller_id
from surestep._engine.saving.failures import FAILED_RUN
from surestep._engine.settings import PROBE
from surestep._keys import ERROR, FRONTIER, INTERRUPT, NOTE, RESUME, ROUTE, WROTE
from surestep._storage.ownership import Rival
from surestep.checkpoint.base import BaseCheckpointSaver
from surestep.errors import StorageError, ThreadBusyError

current_call = ContextVar("current_call")
NO_COMMAND = ((), frozenset())
STOPPED = ("stopped", (), ())


class Tape:
    """One thread's store, and all that has happened to it."""

    holder = None
    """The call that has the thread, if ownership is simulated."""

    def __init__(self, saver):
        self.saver = saver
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
        path, number = value
        self.questions[id] = tuple(map(tuple, path)), number
        return self.questions[id]

    def is_pausing(self):
        """Tell whether a question has been asked, and is on its way to the store."""
        for action, _, *details in reversed(self.events):
            if action in ("Pause", "Save") and details[0] == ():
                return action == "Pause"
        return False

    def unfinished(self):
        """Return the questions, answered or not, that the step's unfinished tasks asked last."""
        asked = {}
        for event in self.events:
            match event:
                case ("Save", _, (), ("checkpoint", *_)):
                    asked.clear()
                case ("Save", _, (), ("pause" | "error", task, questions)):
                    asked[task] = questions
                case ("Save", _, (), ("outcome", task, *_)):
                    asked.pop(task, None)
        return set().union(*asked.values())

    def asked(self, interrupts):
        return {self.question(interrupt.id, interrupt.value) for interrupt in interrupts}


class Process(BaseCheckpointSaver):
    """A process's saver. Calls through two of these meet only in the store."""

    def __init__(self, tape, *, blocking, lease=0.003):
        super().__init__()
        self._tape, self.blocking, self.lease = tape, blocking, lease
        self.get_tuple, self.list = tape.saver.get_tuple, tape.saver.list
        self.aget_tuple, self.alist = tape.saver.aget_tuple, tape.saver.alist

    def claim(self, thread_id, owner):
        return current_call.get().claim(thread_id, owner)

    def ask_to_stop(self, thread_id, token):
        if holder := self._tape.holder:
            holder.owner.stop()


class Call(Tap):
    """One call of the graph, and its session."""

    opened = False

    def __init__(self, tape, client, opening):
        self._tape, self._client, self._opening = tape, client, opening
        self._namespaces = set()
        self.configurable = {PROBE: self._probe}

    def note(self, action, *details):
        with self._tape.lock:
            self._tape.events.append((action, self._client, *details))

    def _enter(self, ns):
        """Return the path of a run. The first sign of one means that it has opened."""
        path = self._tape.path(ns)
        if ns not in self._namespaces:
            self._namespaces.add(ns)
            self.opened = True
            self.note(*(("OpenSubgraph", path[:-1], path[-1]) if path else self._opening))
        return path

    async def _probe(self, action, subject, scheduler):
        tasks = self._tape.tasks
        if action == "Start":
            send = 0 if subject.index is None else subject.index + 1
            tasks[subject.id] = subject.step.number, number_of(subject.node.name), send
            self.note("Start", self._enter(subject.scope.ns), tasks[subject.id])
        elif action == "Open":
            self._enter(subject.scope.ns)
        elif action == "Report" and subject.outcome:
            self.note("Report", (*self._enter(subject.scope.ns), tasks[subject.id]))

    def claim(self, thread_id, owner):
        found = self._tape.saver.claim(thread_id, owner)
        if isinstance(found, Rival):
            return found
        self.session, self.owner = found, owner
        return self

    # Packing is the moment at which an entry joins the journal's queue.

    def on_checkpoint(self, ns, values, metadata):
        path = self._enter(ns)
        if metadata["source"] == "loop":
            self.note("Commit", path, ())
        return path, _checkpoint(metadata["step"], values)

    def on_writes(self, ns, task_id, writes):
        if task_id == FAILED_RUN or NOTE in dict(writes):  # The models have neither record.
            return None
        path, entry = self._enter(ns), self._entry(task_id, writes)
        if action := {"outcome": "Finish", "pause": "Pause", "error": "Fail"}.get(entry[0]):
            self.note(action, path, entry[1])
        # A subgraph's own copies of questions and errors are only for display.
        return (path, entry) if entry[0] == "outcome" or not path else None

    def _entry(self, task_id, writes):
        task_id = task_id if isinstance(task_id, str) else _ids.task_id(*task_id)
        tape, special = self._tape, dict(writes)
        log = _log(writes)
        goto, sends = _routing(special.get(ROUTE, {}).get("goto", ()))
        if RESUME in special:
            return "answers", {(tape.questions[id], value) for id, value in special[RESUME].items()}
        if task_id.startswith(caller_id(0)[:24]):
            return "command", (log, goto)
        if special.keys() == {ERROR} and special[ERROR] is None:
            return ("retry",)
        if INTERRUPT in special:
            asked = {tape.question(i["id"], i["value"]) for i in special[INTERRUPT]}
            return "error" if special.get(ERROR) else "pause", tape.tasks[task_id], asked
        if ERROR in special:
            return "error", tape.tasks[task_id]
        return "outcome", tape.tasks[task_id], digest(log), goto, sends

    def on_saved(self, entries):
        for entry in saves(entries):
            self.note("Save", *entry)

    def release(self, stopped):
        with self._tape.lock:
            if self.opened:
                self.note("Release")
            super().release(stopped)


class SimulatedCall(Call):
    """A call on a store in memory. It crashes once it has made ``fuse`` events."""

    crashed = False
    _heard_after_crash = ("Report", "Return")
    _ending = None
    """How it returned, if it did so while the call that evicted it was still freeing the thread."""

    def __init__(self, tape, client, opening, fuse, world):
        super().__init__(tape, client, opening)
        self._fuse, self._world = fuse, world

    def note(self, action, *details):
        # A run whose writes fail is still heard, since it must not report what it has lost.
        with self._tape.lock:
            if action == "Return" and self._tape.holder is self:
                self._ending = details
            elif not self.crashed or action in self._heard_after_crash:
                super().note(action, *details)
                self._fuse -= 1

    def _crash(self):
        self.note("Crash")
        self.crashed = True
        self._let_go()

    def _let_go(self):
        self._tape.holder = None
        if self._ending:
            self.note("Return", *self._ending)

    def _maybe_crash(self):
        with self._tape.lock:
            if self._fuse <= 0 and self.opened and self._tape.holder is self:
                self._crash()

    async def _probe(self, action, subject, scheduler):
        self._maybe_crash()
        await super()._probe(action, subject, scheduler)
        if scheduler.is_async and action in ("Open", "Start", "Report", "Commit"):
            await self._world.dawdle()

    def claim(self, thread_id, owner):
        with self._tape.lock:
            if holder := self._tape.holder:
                if not (holder.owner.idle and self._world.one_in(2)):
                    return Rival(0, monotonic(), monotonic(), holder.owner.stopping)
                # Its lease has lapsed. It lives on, and must find that out before its next step.
                holder._heard_after_crash += ("Start",)
                holder._crash()
            self._tape.holder = self
            return super().claim(thread_id, owner)

    def write(self, packed, **options):
        with self._tape.lock:
            self._maybe_crash()
            if self.crashed:
                raise StorageError("The process has crashed.")
            super().write(packed, **options)
            self._maybe_crash()

    def release(self, stopped):
        with self._tape.lock:
            if self._tape.holder is self:
                super().release(stopped)
                self._let_go()

    def may_have_lapsed(self):
        return True

    def confirm(self):
        with self._tape.lock:
            if self.crashed:
                raise ThreadBusyError(self.owner.thread_id)


def saves(entries):
    """The engine stores that it is trying again once for each task, and the specification once."""
    pairs = zip([None, *entries], entries)
    return [entry for previous, entry in pairs if not entry == previous == ((), ("retry",))]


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
