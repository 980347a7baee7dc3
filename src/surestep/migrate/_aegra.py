"""Copies what Aegra keeps beside LangGraph's tables: threads' records, runs, assistants and crons.

A record is written together with its entry in the ledger. Its mark in the target is its
``updated_at``, which the server changes with every edit and every run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from surestep._runs.records import Json
from surestep._runs.tables import Sql, Table, Where
from surestep._storage.savers.tables import SqlSaver
from surestep.migrate import _aegra_rows as convert
from surestep.migrate._copying import TAKEN, Result, Status, attempt, stale_result, thread_name
from surestep.migrate._ledger import Ledger, Marks, digest
from surestep.migrate._serving import ServingCopier
from surestep.migrate._source import Source
from surestep.migrate._values import Unconvertible
from surestep.server._aegra.auth import MOVED_IN
from surestep.server._graphs import default_assistant_id
from surestep.server._schedules import next_time

_UNLISTED = "Aegra does not list it, so it is copied but not served. See `surestep adopt`."
_IDLE = "It may be firing in an earlier target, so it fires here only if you migrate with --final."
_TABLES = {"thread": "thread", "assistant": "assistant", "cron": "crons"}
"""Aegra's table for each kind of record. On both sides, its key is the kind and ``_id``."""


def _entry(kind: str, id: str) -> str:
    return digest("record", kind, id)


class AegraCopier(ServingCopier):
    def __init__(self, source: Source, saver: SqlSaver, ledger: Ledger, *, final: bool) -> None:
        super().__init__(source, saver, ledger, {})
        self._is_spare_copy = not (final or source.open_tables)
        db = self._db
        self._targets: dict[str, list[Table[Any]]] = {
            "thread": [db.threads, db.runs],
            "assistant": [db.assistants, db.versions],
            "cron": [db.crons],
        }
        """The table for each kind of record, and any table whose rows belong to such a record."""
        self._ids = {kind: self._listed(kind) for kind in _TABLES}
        self._left_behind: set[str] = set()
        self.thread_ids = sorted({*self.thread_ids, *self._ids["thread"]})

    def __len__(self) -> int:
        return len(self.thread_ids) + len(self._ids["assistant"]) + len(self._ids["cron"])

    def __iter__(self) -> Iterator[Result]:
        self._db.sql.beside(MOVED_IN).setup()
        for result in self._copy_all():
            if result.status == "left behind":
                self._left_behind.add(result.name)
            yield result

    def _copy_all(self) -> Iterator[Result]:
        yield from super().__iter__()
        for kind, copy in ("assistant", self._copy_assistant), ("cron", self._copy_cron):
            for id in sorted(self._ids[kind]):
                yield attempt(f"{kind} {id!r}", partial(copy, id))

    # Aegra's rows

    def _listed(self, kind: str) -> set[str]:
        table = self._source.tables.get(_TABLES[kind])
        return (
            {id for (id,) in self._source.rows(f"SELECT {kind}_id FROM {table}")}
            if table
            else set()
        )

    def _rows(self, table: str, kind: str, id: str) -> list[Json]:
        """Return the table's rows that belong to one thread, assistant or cron, oldest first."""
        if table not in self._source.tables:
            return []
        # A run's output is a copy of its last checkpoint, from which the server reads it.
        found = self._source.rows(
            f"SELECT to_jsonb(t) - 'output' FROM {self._source.tables[table]} t "
            f"WHERE {kind}_id = ? ORDER BY created_at",
            id,
        )
        return [row for (row,) in found]

    def _row(self, kind: str, id: str) -> Json:
        if not (rows := self._rows(_TABLES[kind], kind, id)):
            raise Unconvertible("Aegra deleted it during the copy.")
        return rows[0]

    # Copying

    def _copy(self, thread_id: str) -> Result:
        if thread_id not in self._ids["thread"]:
            # Aegra has deleted it but for its checkpoints, or another program wrote it.
            status = self._copy_unlisted(thread_id)
            return Result(thread_name(thread_id), status, notes=(_UNLISTED,))
        with self._source.frozen():
            row, run_rows = self._row("thread", thread_id), self._rows("runs", "thread", thread_id)
            ttl = next(iter(self._rows("thread_ttl", "thread", thread_id)), None)
            mark = digest(row, run_rows, ttl, self._source.mark(thread_id))
        notes: list[str] = []
        runs = [convert.run(run_row, row, notes) for run_row in run_rows]
        # The record comes first, since checkpoints must not land under another user's record.
        is_due = self._is_due("thread", thread_id, mark)
        status = self._copy_checkpoints(thread_id)
        head = self._adopter.head(thread_id) if is_due else None
        thread = convert.thread(row, ttl, runs, head, notes)

        def write(tx: Sql) -> None:
            self._db.threads.insert(tx, thread)
            for run in runs:
                self._db.runs.insert(tx, run)

        if is_due:
            status = self._replace("thread", thread_id, Marks(mark, thread.updated_at), write)
        return Result(thread_name(thread_id), status, notes=tuple(notes))

    def _copy_assistant(self, id: str) -> Result:
        with self._source.frozen():
            row, versions = (
                self._row("assistant", id),
                self._rows("assistant_versions", "assistant", id),
            )
        notes: list[str] = []
        assistant, mark = convert.assistant(row, row, notes), digest(row, versions)
        history = [convert.assistant(row, version, notes) for version in versions] or [assistant]

        def write(tx: Sql) -> None:
            self._db.assistants.insert(tx, assistant)
            for version in history:
                self._db.versions.insert(tx, version)

        # A server that has run on the target has made a graph's own assistant there too.
        its_own = Where(assistant_id=default_assistant_id(assistant.graph_id), version=1)
        is_unused = not self._ledger.has(_entry("assistant", id)) and self._db.assistants.count(
            self._db.sql, its_own.also("assistant_id = ?", id)
        )
        status: Status = "already copied"
        if is_unused or self._is_due("assistant", id, mark):
            status = self._replace("assistant", id, Marks(mark, assistant.updated_at), write)
        return Result(f"assistant {id!r}", status, notes=tuple(notes))

    def _copy_cron(self, id: str) -> Result:
        row = self._row("cron", id)
        for kind in "thread", "assistant":
            if f"{kind} {row[f'{kind}_id']!r}" in self._left_behind:
                raise Unconvertible(f"Its {kind} is left behind.")
        notes: list[str] = []
        cron = convert.cron(row, notes)
        # Aegra changes these whenever the cron fires, which is no conflict with an edit here.
        firing = ("next_run_date", "claimed_until", "updated_at")
        mark = digest({column: row[column] for column in row if column not in firing})
        status: Status = "already copied"
        if self._is_due("cron", id, mark):
            marks = Marks(mark, cron.updated_at)
            status = self._replace("cron", id, marks, lambda tx: self._db.crons.insert(tx, cron))
            if self._is_spare_copy:
                notes.append(_IDLE)
        return Result(f"cron {id!r}", status, notes=tuple(notes))

    def _is_due(self, kind: str, id: str, source_mark: str) -> bool:
        """Tell whether a record is to be copied. Raise if the target's record must be kept."""
        query = self._targets[kind][0].selecting(Where(**{f"{kind}_id": id}), columns="updated_at")
        [(target_mark,)] = self._db.sql.execute(*query) or [("",)]
        verdict = self._ledger.verdict(_entry(kind, id), Marks(source_mark, target_mark))
        if verdict == "compare":
            raise Unconvertible(TAKEN)
        return verdict == "copy"

    def _replace(self, kind: str, id: str, marks: Marks, write: Callable[[Sql], object]) -> Status:
        def replace(tx: Sql) -> None:
            this = Where(**{f"{kind}_id": id})
            for table in self._targets[kind]:
                table.delete(tx, this)
            write(tx)
            tx.execute(*self._ledger.recording(_entry(kind, id), marks))

        self._db.sql.transact(replace)
        return "copied"

    # What Aegra no longer has

    def stale(self, *, delete: bool) -> Iterator[Result]:
        named = set()
        for result in super().stale(delete=delete):
            named.add(result.name)
            yield result
        for kind, (table, *_) in self._targets.items():
            query = table.selecting(Where(), columns=f"{kind}_id, updated_at")
            for id, mark in self._db.sql.execute(*query):
                name = f"{kind} {id!r}"
                if id in self._ids[kind] or name in named:
                    continue
                if self._ledger.is_untouched(_entry(kind, id), mark):
                    if delete:
                        self._delete(kind, id)
                    yield stale_result(name, deleted=delete)

    def _forget(self, thread_id: str) -> None:
        self._delete("thread", thread_id)

    def _delete(self, kind: str, id: str) -> None:
        self._replace(kind, id, Marks("", ""), lambda tx: None)

    # Crons fire on one side only

    def hand_over(self, *, is_source_closed: bool) -> None:
        db = self._db
        for id in self._ids["cron"]:
            this = Where(cron_id=id)
            cron = db.crons.get(db.sql, this)
            if cron is None or not self._ledger.has(_entry("cron", id)):
                continue
            if not is_source_closed:
                db.crons.update(db.sql, this, next_run_date=None)
            elif next_time(cron):  # A cron that has had its last run has no next time either.
                due = convert.time(self._row("cron", id)["next_run_date"])
                db.crons.update(db.sql, this.also("next_run_date IS NULL"), next_run_date=due)
