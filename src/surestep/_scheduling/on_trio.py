"""The scheduler for trio."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

import trio

from surestep._scheduling.base import Cancelled, CancelScope, Group, Scheduler, Wakeup, Work


class _Wakeup(Wakeup):
    _waiter: trio.Event | None = None

    def __init__(self, token: trio.lowlevel.TrioToken) -> None:
        self._token = token

    def _wake(self) -> None:
        if (waiter := self._waiter) is not None:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(waiter.set)

    async def wait(self, timeout: float | None = None) -> None:
        self._waiter = trio.Event()
        if not self.is_set:
            with trio.move_on_after(math.inf if timeout is None else timeout):
                await self._waiter.wait()
        self.is_set = False


class _CancelScope(CancelScope):
    _scope: trio.CancelScope | None = None

    def __init__(self, token: trio.lowlevel.TrioToken) -> None:
        self._token = token

    def __enter__(self) -> None:
        self._scope, self.task = trio.CancelScope().__enter__(), trio.lowlevel.current_task()

    def cancel(self, error: BaseException) -> None:
        self.error = error
        if scope := self._scope:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(scope.cancel)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        scope, self._scope, self.task = self._scope, None, None
        caught = scope and scope.__exit__(kind, error, traceback)
        super().__exit__(Cancelled if caught else kind, error, traceback)


class _Group(Group):
    """Runs work as system tasks with a cancel scope each, since a nursery cannot span a yield."""

    def start(self, context: Context, work: Work, *args: Any) -> Any:
        if self.cancelled:
            return None
        scope = trio.CancelScope()
        self.running.add(scope)
        trio.lowlevel.spawn_system_task(self._run, scope, work, args, context=context)
        return scope

    async def _run(self, scope: trio.CancelScope, work: Work, args: Any) -> None:
        failure = None
        try:
            with scope:
                if not self.cancelled:
                    await work(*args)
        except BaseException as error:
            failure = error
        self._finished(scope, failure)


class TrioScheduler(Scheduler):
    def __init__(self, loop: trio.lowlevel.TrioToken) -> None:
        super().__init__()
        self.loop = loop
        self._unwinding: set[object] = set()

    def wakeup(self) -> Wakeup:
        return _Wakeup(self.loop)

    def group(self, wakeup: Wakeup | None = None, width: int | None = None) -> Group:
        return _Group(self, wakeup or self.wakeup())

    async def sleep(self, seconds: float) -> None:
        await trio.sleep(seconds)

    async def wait_shielded(self, wakeup: Wakeup, done: Callable[[], bool]) -> None:
        # Only a task itself can ask trio whether it has been cancelled.
        if trio.current_effective_deadline() == -math.inf:
            self._unwinding.add(self.caller())
        with trio.CancelScope(shield=True):
            while not done():
                await wakeup.wait()
        self._unwinding.discard(self.caller())

    def is_cancelled(self, task: Any) -> bool:
        return task in self._unwinding

    async def shield(self, work: Work, *args: Any) -> None:
        # This starts no task, since trio forbids that while it closes leftover generators.
        with trio.CancelScope(shield=True):
            await work(*args)

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.loop.run_sync_soon(callback)

    def cancel_scope(self) -> CancelScope:
        return _CancelScope(self.loop)

    def caller(self) -> object:
        return trio.lowlevel.current_task()
