"""Copies threads and stored items from LangGraph's SQLite and Postgres databases, and Aegra's.

This is the work behind ``surestep migrate``. It needs neither LangGraph nor the program that
wrote the data.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal

from surestep._extras import needs_extra
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.sql import Database
from surestep._storage.sql.addresses import is_postgres
from surestep._storage.stores.sql import SqlStore
from surestep.checkpoint.serde._environment import with_environment_key
from surestep.errors import StorageError

with needs_extra("migrate", "Migrating"):
    from surestep.migrate._closing import close_tables, reopen_tables, reserve_name
    from surestep.migrate._copying import (
        ClasslessSerializer,
        Result,
        ThreadCopier,
        copy_items,
        stale_items,
    )
    from surestep.migrate._ledger import Ledger
    from surestep.migrate._source import PostgresSource, Source, SqliteSource

__all__ = ["Result", "is_closed", "migrate", "reopen"]


def migrate(
    source: str,
    target: str,
    *,
    partial: bool = False,
    deleted: Literal["delete", "keep"] | None = None,
    final: bool | None = None,
    **labels: str,
) -> Iterator[tuple[Result, int]]:
    """Copy each thread and then each item, and yield its result with the number of them all.

    From Aegra's database it also copies runs, assistants and crons. If ``LANGGRAPH_AES_KEY`` is
    set, it decrypts the source's threads, and encrypts what is written to the target.

    Args:
        source: The path of a SQLite file, or a ``postgresql://`` URL.
        target: The same, and it may be the same database. surestep's tables are made in it.
        partial: Finish even if something was left behind. It would then seem not to exist.
        deleted: What to do with an unused copy whose original is no longer in the source. By
            default it is left behind, since the source may only be another than last time.
        final: After copying everything, close the source's tables to LangGraph. By default that
            is done if the target is the same database. Otherwise the source is only read.
        labels: ``graph``, ``owner``, ``owner_from`` and ``owner_key``, as for ``surestep adopt``.

    Raises:
        StorageError: A database cannot be used, the source holds nothing of LangGraph's, or it
            cannot be closed.
    """
    serde = with_environment_key(ClasslessSerializer())
    cipher = getattr(serde, "cipher", None)
    saver, store = _writers(target, serde)
    with _connect(source, cipher) as reader, saver, store:
        if not reader.tables:
            raise StorageError("The source has no table of LangGraph's checkpoints or store.")
        everything = {"checkpoints": saver._database, "store": store.database}
        databases = {table: everything[table] for table in everything if table in reader.tables}
        for database in databases.values():
            database.setup(migrating=True)
        if final is None:
            with _connect(target) as other:
                final = other.identity() == reader.identity()
        fingerprint = reader.fingerprint() if final and reader.open_tables else None
        # The saver and the store are in one database, so one ledger serves both.
        ledger = Ledger(next(iter(databases.values())), encrypts=cipher is not None)
        threads = _thread_copier(reader, saver, ledger, labels, final=final)
        total = len(threads) + reader.count_items()
        # The tables whose deletions count. Emptying a closed table is only tidying up.
        followed = [] if deleted == "keep" else reader.open_tables

        def results() -> Iterator[Result]:
            yield from threads
            if "checkpoints" in followed:
                yield from threads.stale(delete=deleted == "delete")
            present: set[tuple[Any, str]] = set()
            for page in reader.items():
                present.update((item.namespace, item.key) for item in page)
                yield from copy_items(store, ledger, page)
            if "store" in followed:
                yield from stale_items(store, ledger, present, delete=deleted == "delete")

        complete = True
        for result in results():
            complete &= result.status != "left behind"
            yield result, total
        if fingerprint and (complete or partial):
            _close(source, fingerprint)
            reader.find_tables()
        # A rehearsal from a closed source starts nothing, since an earlier target has taken over.
        if final or reader.open_tables:
            threads.hand_over(is_source_closed=not reader.open_tables)
        _hand_over(target, databases)


def is_closed(database: str) -> bool:
    """Tell whether LangGraph can use none of the tables of a saver or store in a database."""
    with _connect(database) as reader:
        return not reader.open_tables


def reopen(database: str) -> None:
    """Give a database back to LangGraph, with its threads and items as they were when it closed.

    Raises:
        StorageError: No migration has closed the database, or it cannot be changed.
    """
    with _connect(database, writable=True) as writer:
        if not reopen_tables(writer):
            raise StorageError("No migration has closed this database to LangGraph.")


def _thread_copier(
    source: Source, saver: SqlSaver, ledger: Ledger, labels: dict[str, str], *, final: bool
) -> ThreadCopier:
    """A team that has no server needs neither the server's records nor its extra."""
    if source.is_aegras:
        if labels:
            raise StorageError("Aegra's threads have their graphs and owners. Name neither.")
        from surestep.migrate._aegra import AegraCopier

        return AegraCopier(source, saver, ledger, final=final)
    try:
        from surestep.migrate._serving import ServingCopier
    except ModuleNotFoundError:
        if labels:
            raise
    else:
        return ServingCopier(source, saver, ledger, labels)
    return ThreadCopier(source, saver, ledger)


def _close(source: str, fingerprint: str) -> None:
    try:
        with _connect(source, writable=True) as writer:
            close_tables(writer, fingerprint)
    except StorageError as error:
        raise StorageError(
            f"The source's tables were copied, but could not be closed. {error} Stop every "
            "process that uses them, and migrate again as their owner."
        ) from error


def _hand_over(target: str, databases: dict[str, Database]) -> None:
    """Open the target to surestep and to nobody else, unless LangGraph can still use it."""
    with _connect(target, writable=True) as writer:
        for table, database in databases.items():
            if table not in writer.open_tables:
                database.mark_migrated()
                reserve_name(writer, table)


@contextmanager
def _connect(database: str, cipher: Any = None, *, writable: bool = False) -> Iterator[Source]:
    source: Source
    if is_postgres(database):
        with needs_extra("postgres", "Reading from Postgres"):
            source = PostgresSource(database, cipher)
    elif os.path.isfile(database):
        source = SqliteSource(database, cipher, writable=writable)
    else:
        raise StorageError(f"There is no file {database!r}.")
    with closing(source):
        source.find_tables()
        yield source


def _writers(target: str, serde: Any) -> tuple[SqlSaver, SqlStore]:
    ttl: Any = {"omit_expired": False}  # An item that has expired is copied like any other.
    if is_postgres(target):
        from surestep.checkpoint.postgres import PostgresSaver
        from surestep.store.postgres import PostgresStore

        return PostgresSaver(target, serde=serde), PostgresStore(target, ttl=ttl, serde=serde)
    from surestep.checkpoint.sqlite import SqliteSaver
    from surestep.store.sqlite import SqliteStore

    path = os.path.abspath(target)  # so that "" and ":memory:" cannot mean a database that vanishes
    return SqliteSaver(path, serde=serde), SqliteStore(path, ttl=ttl, serde=serde)
