"""Gives copied threads the records by which the server lists and serves them."""

from __future__ import annotations

from collections.abc import Mapping

from surestep._runs.tables import Where
from surestep._storage.savers.tables import SqlSaver
from surestep.migrate._copying import NOT_SERVED, TAKEN, Result, Status, ThreadCopier, thread_name
from surestep.migrate._ledger import Ledger, digest
from surestep.migrate._source import Source
from surestep.migrate._values import Unconvertible
from surestep.server._adopting import Adopter, CannotAdopt, Labels, UnknownGraph


class ServingCopier(ThreadCopier):
    def __init__(
        self, source: Source, saver: SqlSaver, ledger: Ledger, labels: Mapping[str, str]
    ) -> None:
        super().__init__(source, saver, ledger)
        self._adopter = Adopter(saver, Labels(**labels))
        self._db = self._adopter.db

    def _copy(self, thread_id: str) -> Result:
        result = Result(thread_name(thread_id), self._copy_unlisted(thread_id))
        try:
            self._adopter.adopt(thread_id)
        except UnknownGraph:
            return result._replace(notes=(NOT_SERVED,))
        except CannotAdopt as error:
            return result._replace(notes=(f"It is not served. {error}",))
        return result

    def _copy_unlisted(self, thread_id: str) -> Status:
        """Copy the checkpoints of a thread that has no record in the source."""
        # A client may have made an empty thread with this id, and must not get the copy's history.
        if not self._ledger.has(digest("thread", thread_id)) and self._adopter.has_record(
            thread_id
        ):
            raise Unconvertible(TAKEN)
        return self._copy_checkpoints(thread_id)

    def _forget(self, thread_id: str) -> None:
        db, this = self._db, Where(thread_id=thread_id)
        if self._adopter.has_record(thread_id):
            db.sql.batch([db.threads.deleting(this), db.runs.deleting(this)])
