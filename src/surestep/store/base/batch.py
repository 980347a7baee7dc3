"""A base for stores of other packages whose client belongs to one asyncio event loop."""

import asyncio
from collections.abc import Iterable

from surestep.store.base import BaseStore, Op, Result

__all__ = ["AsyncBatchedBaseStore"]


class AsyncBatchedBaseStore(BaseStore):
    """A store that needs only ``abatch``. It is built on the event loop that it will use.

    Calls made at the same time reach ``abatch`` together. Sync methods work from other threads.
    """

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._waiting: list[tuple[Op, asyncio.Future[Result]]] = []

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run ``abatch`` on the store's loop, and wait for it."""
        if asyncio._get_running_loop() is self._loop:
            raise asyncio.InvalidStateError(
                f"Synchronous calls to {type(self).__name__} would block the event loop that "
                "serves them: await aget, aput and the other async methods here."
            )
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()

    async def _submit(self, ops: list[Op]) -> list[Result]:
        (op,) = ops
        answer = self._loop.create_future()
        self._waiting.append((op, answer))
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._serve())
        return [await answer]

    async def _serve(self) -> None:
        while calls := [call for call in self._waiting if not call[1].done()]:
            self._waiting = []
            try:
                results = await self.abatch([op for op, _ in calls])
                for (_, answer), result in zip(calls, results, strict=True):
                    if not answer.done():
                        answer.set_result(result)
            except Exception as error:
                for _, answer in calls:
                    if not answer.done():
                        answer.set_exception(error)
            finally:
                for _, answer in calls:
                    answer.cancel()  # Only if this task was cancelled is one still open.
