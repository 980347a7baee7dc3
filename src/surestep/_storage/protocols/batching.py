"""Gathering the calls that asyncio tasks make at the same time into one batch."""

import asyncio
from collections.abc import Awaitable, Hashable, Iterable, Sequence

from surestep._scheduling import current_scheduler
from surestep._storage.protocols.operations import Op, PutOp, Result
from surestep._storage.protocols.store import BaseStore

_Call = tuple[Op, asyncio.Future[list[Result]]]


class GatheringStore(BaseStore):
    """A store that gathers concurrent calls into one batch, since each batch is a round trip."""

    def __init__(self) -> None:
        self._gathered: dict[Hashable, list[_Call]] = {}
        self._serving: dict[asyncio.Task[None], list[_Call]] = {}

    def _submit(self, op: Op) -> Awaitable[list[Result]]:
        if not current_scheduler().is_asyncio:
            return self.abatch([op])
        loop = asyncio.get_running_loop()
        key = loop, self._batch_key()
        if key not in self._gathered:
            self._gathered[key] = []
            loop.call_soon(self._send, loop, key)
        answer = loop.create_future()
        self._gathered[key].append((op, answer))
        return answer

    def _batch_key(self) -> Hashable:
        """Return what calls must share to join a batch, which runs in its first call's context."""
        return None

    def _send(self, loop: asyncio.AbstractEventLoop, key: Hashable) -> None:
        if calls := [call for call in self._gathered.pop(key) if not call[1].cancelled()]:
            # A write whose caller gave up may still be applied, and must not undo that caller's
            # next write.
            abandoned = [
                task
                for task, sent in self._serving.copy().items()
                if task.get_loop() is loop
                and any(isinstance(op, PutOp) and answer.cancelled() for op, answer in sent)
            ]
            task = loop.create_task(self._serve(calls, abandoned))
            self._serving[task] = calls
            task.add_done_callback(self._serving.pop)

    async def _serve(self, calls: list[_Call], after: Sequence[asyncio.Task[None]] = ()) -> None:
        try:
            if after:
                await asyncio.wait(after)
            results = await self.abatch([op for op, _ in calls])
            for (_, answer), result in zip(calls, results):
                if not answer.done():
                    answer.set_result([result])
        except Exception as error:
            if len(calls) > 1:  # One caller's mistake must not fail the others.
                await asyncio.gather(*(self._serve([call]) for call in calls if not call[1].done()))
            elif not calls[0][1].done():
                calls[0][1].set_exception(error)
        finally:
            for _, answer in calls:
                answer.cancel()  # An answer is still open only if this task was cancelled.


class AsyncBatchedBaseStore(GatheringStore):
    """A base for stores whose client belongs to the asyncio loop on which they are made.

    A subclass implements only ``abatch``, which gets concurrent calls as one batch. The sync
    methods work from other threads.
    """

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None  # Subclasses look here for a task to stop.

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run ``abatch`` on the store's loop, and wait for it."""
        if current_scheduler().is_asyncio and asyncio.get_running_loop() is self._loop:
            raise asyncio.InvalidStateError(
                f"Synchronous calls to {type(self).__name__} would block the event loop that "
                "serves them: await aget, aput and the other async methods here."
            )
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()
