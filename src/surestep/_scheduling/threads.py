"""Worker threads.

The total number of threads has no bound. With a bound, nodes could hold every thread while they
wait for subgraphs that need another thread. Each user of threads has its own bounded `ThreadPool`
instead.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 10
_idle: list[SimpleQueue[Callable[[], None]]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(work: Callable[[], None]) -> None:
    """Call ``work`` in an idle worker thread, or else in a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="surestep", daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # `spawn` has just chosen this thread for more work.
                continue
            return
        work()
        del work
        _idle.append(inbox)


class Job:
    """A call that runs at most once, in whichever thread gets to it first."""

    done = False
    result: Any = None
    error: BaseException | None = None

    def __init__(
        self, context: Context, work: Callable[..., Any], args: Any, then: Callable[[Job], None]
    ) -> None:
        self._unclaimed = [(context, work, args, then)]  # Popping from a list is atomic.

    def run(self, *, skip: bool = False) -> None:
        try:
            context, work, args, then = self._unclaimed.pop()
        except IndexError:
            return
        try:
            if not skip:
                self.result = context.run(work, *args)
        except BaseException as error:
            self.error = error
        self.done = True
        then(self)

    def cancel(self) -> None:
        self.run(skip=True)


class ThreadPool:
    """Runs jobs in order on up to ``width`` threads.

    Each worker starts one more worker before it runs a job. Jobs that block therefore soon have a
    thread each, while a thousand quick jobs are done before many threads have woken.
    """

    def __init__(self, width: int) -> None:
        self._spare = width
        self._starting = False
        self._jobs: deque[Job] = deque()
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self._add_worker()

    def widen(self, by: int) -> None:
        with self._lock:
            self._spare += by
        if self._jobs:
            self._add_worker()

    def run_waiting(self) -> None:
        """Run waiting jobs in the calling thread."""
        while self._jobs:
            try:
                job = self._jobs.popleft()
            except IndexError:
                return
            if self._jobs:
                self._add_worker()
            job.run()

    def _add_worker(self) -> None:
        if self._starting:
            return
        with self._lock:
            if self._starting or self._spare <= 0:
                return
            self._starting = True
            self._spare -= 1
        spawn(self._work)

    def _work(self) -> None:
        self._starting = False
        while True:
            self.run_waiting()
            with self._lock:
                if not self._jobs:
                    self._spare += 1
                    return
