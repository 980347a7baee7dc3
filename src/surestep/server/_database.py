"""The server's tables. docs/storage-format.md describes them."""

from __future__ import annotations

from typing import Any

from surestep._runs.queue import Queue
from surestep._runs.tables import Codec, Records, Where
from surestep.server import _json
from surestep.server._records import Assistant, Cron, Thread, Webhook
from surestep.server._terms import terms_of

VERSION = 2
"""A new field of a record needs no new version. Any other change does, and an upgrade below."""

_THREAD_INDEXES = [
    "CREATE INDEX surestep_server_newest ON surestep_server_threads (created_at, thread_id)",
    "CREATE INDEX surestep_server_expiring ON surestep_server_threads (expires_at) "
    "WHERE expires_at IS NOT NULL",
]
_FROM_1 = [
    # The new name also keeps a server of format 1 that is still running from taking any run.
    "ALTER TABLE surestep_server_runs RENAME COLUMN kwargs TO options",
    "DROP INDEX surestep_server_active",
    "DROP TABLE surestep_server_lease",
    "UPDATE surestep_server_runs SET due_at = NULL WHERE attempt > 0 AND due_at IS NOT NULL",
]


class Database(Records):
    """A thread's record is its lock: a transaction that changes its runs locks the record first."""

    def __init__(self, saver: Any, serde: Any) -> None:
        codec = Codec(serde, _json.text, lambda metadata: " ".join(terms_of(metadata)))
        super().__init__(saver, "server", codec)
        self.assistants = self.table("assistants", Assistant, "PRIMARY KEY (assistant_id)")
        self.versions = self.table("versions", Assistant, "PRIMARY KEY (assistant_id, version)")
        self.threads = self.table("threads", Thread, "PRIMARY KEY (thread_id)")
        self.crons = self.table("crons", Cron, "PRIMARY KEY (cron_id)")
        self.webhooks = self.table("webhooks", Webhook, "PRIMARY KEY (run_id)")
        self.queue = Queue(self, lambda id: self.threads.locking(Where(thread_id=id), "1"))
        self.runs = self.queue.runs
        indexes = self.queue.indexes
        self.declare(VERSION, [*_THREAD_INDEXES, *indexes], {1: [*_FROM_1, *indexes]})


def visible(**equal: Any) -> Where:
    """Match the threads that are not being deleted."""
    return Where.given(**equal).also("status <> 'deleting'")
