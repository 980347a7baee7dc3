"""How other processes can tell that this one is alive."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from surestep._storage.savers.rows import unique_number
from surestep._storage.sql.database import Rows
from surestep._storage.sql.pools import Link
from surestep._storage.sql.postgres import PostgresDatabase

_SETTINGS = {
    # The server then notices within half a minute that a whole machine has gone.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "idle_session_timeout": "0",
}


def is_dead(key: str) -> str:
    """Return the SQL condition that nobody holds the lock whose key is in this column."""
    return f"pg_try_advisory_xact_lock_shared({key})"


class Presence:
    """One idle connection that holds an advisory lock, on a key that is never used again.

    The server frees the lock when the connection ends, however it ends. So a single
    connection vouches for all of the threads that its process holds, with no lease to renew.
    """

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._key = 0

    def key(self, dead: int | None = None) -> int:
        """Return the key, which is a new one if the present one is known to be ``dead``."""
        with self._lock:
            if self._link is None or self._link.connection.closed or self._key == dead:
                self._link, self._key = None, unique_number()
                with self._database.translating():
                    link = self._database.dial()
                    for name, value in _SETTINGS.items():
                        link.execute(
                            "SELECT set_config(name, ?, false) FROM pg_settings WHERE name = ?",
                            (value, name),
                        )
                    link.execute("SELECT 1 FROM pg_advisory_lock(?)", (self._key,))
                self._link = link
            return self._key

    def execute(self, sql: str, params: Sequence[Any]) -> Rows:
        """Run a statement that matters only while this presence lasts."""
        with self._lock, self._database.translating():
            return self._link.execute(sql, params) if self._link else []

    def may_be_alive(self) -> bool:
        with self._lock:
            return self._link is not None and self._link.is_sound()

    def close(self) -> None:
        with self._lock:
            if self._link is not None:
                self._link.connection.close()
