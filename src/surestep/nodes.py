"""For authors of reusable nodes, such as `ToolNode`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from surestep._core.action import Action
from surestep._core.topology import Node
from surestep._engine.loop import results
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.calls import branch_out, read_return
from surestep._langchain.context import find_running
from surestep._langchain.runnables import RunnableCallable
from surestep._scheduling import BLOCKING, current_scheduler, drive

__all__ = ["RunnableCallable", "drive", "emit", "in_parallel", "in_thread"]

A = TypeVar("A")
T = TypeVar("T")


async def in_parallel(
    work: Callable[[A], Awaitable[T]], items: Sequence[A], keys: Sequence[str], *, blocking: bool
) -> list[T]:
    """Await ``work(item)`` for all items at once, and return the results in order.

    Inside a graph each item has its own interrupts, and its result is saved under its key, so it
    is not repeated when the node runs again. With ``blocking``, ``work`` must never suspend:
    each runs in a thread, and the caller can `drive` this coroutine from sync code.
    """
    if len(items) == 1:
        return [await work(items[0])]
    scheduler = BLOCKING if blocking else current_scheduler()

    async def call(item: A, config: Any = None) -> T:
        return await work(item)

    running = find_running()
    task = running.task if isinstance(running, Attempt) and not running.finished else None
    # A task that began before its thread was migrated has numbered its items' questions as one.
    if task is None or task.id in task.step.lineage.aliases:
        return await results.batch(scheduler, call, items, None, False)
    action = Action(task.node.name, work, lambda item: drive(call(item)), call)
    return await branch_out(scheduler, Node(task.node.name, action, read=read_return), items, keys)


async def in_thread(work: Callable[..., T], *args: Any, node: object = None) -> T:
    """Run blocking code off the event loop. If cancelled, wait for it as for a sync node.

    Pass your ``node`` if the work is the node's last real action. If that node belongs to the
    running graph, a cancelled run then lets the node finish, so that the work is not done again.
    """
    scheduler, running = current_scheduler(), find_running()
    done: list[T] = []
    try:
        pool = running.task.pool if isinstance(running, Attempt) else None
        await scheduler.to_thread(lambda: done.append(work(*args)), pool=pool)
    except BaseException:
        task = running.task if isinstance(running, Attempt) else None
        task = task.caller if task and task.quiet else task
        is_node = task is not None and task.node.action.source is node
        # On asyncio the engine still stops the run after the node.
        if not (done and is_node and scheduler.cancellations()):
            raise
    return done[0]


def emit(mode: str, data: Any) -> None:
    """Send ``data`` to each stream of the current run that has ``mode``."""
    if isinstance(attempt := find_running(), Attempt):
        attempt.stream(data, mode)
