"""Commits waiting transactions together, so that the disk is synced once for all of them.

This is for SQLite, where transactions take turns anyway. Each still fails or succeeds by itself.
"""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, TypeVar, cast

import anyio

from surestep._scheduling import current_scheduler
from surestep._storage.sql.database import Database, Transaction

T = TypeVar("T")
Work = Callable[[Transaction], Any]
_LARGEST = 64
"""A larger batch would keep the graphs' own writes from the connection for too long."""


class Batcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[tuple[Work, asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, done))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._commit_all(), context=Context())
        try:
            return cast(T, await asyncio.shield(done))
        except asyncio.CancelledError:
            # The work goes ahead regardless, and the caller must not clean up before it.
            with anyio.CancelScope(shield=True):
                await asyncio.wait([done, self._task], return_when=asyncio.FIRST_COMPLETED)
            raise

    async def _commit_all(self) -> None:
        while batch := self._waiting[:_LARGEST]:
            del self._waiting[:_LARGEST]
            try:
                each = partial(_do_each, [work for work, _ in batch])
                outcomes = await current_scheduler().query(self._database.transact, each)
            except Exception as error:
                outcomes = [(None, error)] * len(batch)
            for (_, done), (result, failure) in zip(batch, outcomes):
                if failure:
                    done.set_exception(failure)
                else:
                    done.set_result(result)


def _do_each(works: list[Work], tx: Transaction) -> list[tuple[Any, Exception | None]]:
    if len(works) == 1:
        return [(works[0](tx), None)]
    outcomes: list[tuple[Any, Exception | None]] = []
    for work in works:
        tx.execute("SAVEPOINT one")
        try:
            outcomes.append((work(tx), None))
        except sqlite3.Error:
            raise  # SQLite may have undone the whole transaction.
        except Exception as error:
            tx.execute("ROLLBACK TO one")
            outcomes.append((None, error))
        tx.execute("RELEASE one")
    return outcomes
