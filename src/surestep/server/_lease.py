"""Keeps a second server off the database, where it would take this one's runs for lost."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from uuid import uuid4

from surestep.errors import StorageError
from surestep.server._database import Database
from surestep.server._errors import ConfigError, log

LEASE_SECONDS = 6
_TAKEN = "Another server is using this database. Stop it first, or give this one its own."
_CLOCK = "extract(epoch FROM clock_timestamp())"
_TAKE = f"""
INSERT INTO surestep_server_lease AS lease VALUES (1, ?, {_CLOCK} + {LEASE_SECONDS})
ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, expires = excluded.expires
WHERE lease.owner = excluded.owner OR lease.expires < {_CLOCK} RETURNING 1"""


@asynccontextmanager
async def only_server(
    db: Database, on_loss: Callable[[], None], shared_as: str | None = None
) -> AsyncIterator[None]:
    """Processes that give the same ``shared_as`` count as one server."""
    async with _file_lock(db) if db.dialect == "sqlite" else _lease(db, on_loss, shared_as):
        yield


@asynccontextmanager
async def _file_lock(db: Database) -> AsyncIterator[None]:
    """An open transaction on an empty file is a lock that ends with its process, on any system."""
    [(path,)] = await db.aexecute("SELECT file FROM pragma_database_list WHERE name = 'main'")
    with closing(sqlite3.connect(path and f"{os.path.realpath(path)}-server", timeout=0)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise ConfigError(_TAKEN) from None
        yield


@asynccontextmanager
async def _lease(
    db: Database, on_loss: Callable[[], None], shared_as: str | None
) -> AsyncIterator[None]:
    """A row that is renewed by the database's clock, and so works through a pooler too."""
    owner, ended, loop = shared_as or str(uuid4()), threading.Event(), asyncio.get_running_loop()
    expiries = set()
    while not await db.aexecute(_TAKE, [owner]):
        expiries.update(await db.aexecute("SELECT expires FROM surestep_server_lease"))
        if len(expiries) > 1:  # It was renewed, so its owner lives.
            raise ConfigError(_TAKEN)
        await asyncio.sleep(0.25)

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 4):
            with suppress(StorageError):
                if not db.execute(_TAKE, [owner]):
                    log.error("Another server has taken over the database. This one runs no more.")
                    loop.call_soon_threadsafe(on_loss)
                    return

    # In an OS thread, so that a node which blocks the event loop does not cost the lease.
    renewer = threading.Thread(target=renew, name="surestep-server-lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        await asyncio.to_thread(renewer.join)
        if not shared_as:
            with suppress(StorageError):
                await db.aexecute("DELETE FROM surestep_server_lease WHERE owner = ?", [owner])
