"""Copies threads and stored items from LangGraph's SQLite and Postgres databases.

This is the work behind ``surestep migrate``. It needs neither LangGraph nor the program that
wrote the data.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Literal

from surestep._extras import needs_extra
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.sql import Database
from surestep._storage.stores.sql import SqlStore
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import StorageError

with needs_extra("migrate", "Migrating"):
    from surestep.migrate._copying import (
        ClasslessSerializer,
        Result,
        copy_items,
        copy_thread,
        stale_items,
        stale_threads,
    )
    from surestep.migrate._ledger import Ledger
    from surestep.migrate._source import PostgresSource, Source, SqliteSource

__all__ = ["Result", "migrate"]


def migrate(
    source: str,
    target: str,
    *,
    partial: bool = False,
    deleted: Literal["delete", "keep"] | None = None,
) -> Iterator[tuple[Result, int]]:
    """Copy each thread and then each item, and yield its result with the number of them all.

    If ``LANGGRAPH_AES_KEY`` is set, it decrypts the source's threads and encrypts the target's.

    Args:
        source: The path of a SQLite file, or a ``postgresql://`` URL. It is only read.
        target: The same, and it may be the same database. surestep's tables are made in it.
        partial: Let savers and stores open a target that holds LangGraph's tables even if
            something was left behind. It would then seem not to exist.
        deleted: What to do with an unused copy whose original is no longer in the source. By
            default it is left behind, since the source may only be another than last time.

    Raises:
        StorageError: A database cannot be used, or the source holds nothing of LangGraph's.
    """
    serde: Any = ClasslessSerializer()
    if "LANGGRAPH_AES_KEY" in os.environ:
        try:
            serde = EncryptedSerializer.from_pycryptodome_aes(serde)
        except ValueError as error:
            raise StorageError(f"LANGGRAPH_AES_KEY is not a key. {error}") from error
    with closing(_reader(source, getattr(serde, "cipher", None))) as reader:
        has_threads, has_items = reader.has_threads, reader.has_items
        if not (has_threads or has_items):
            raise StorageError("The source has no table of LangGraph's checkpoints or store.")
        threads = reader.threads() if has_threads else []
        total = len(threads) + (reader.count_items() if has_items else 0)

        def copy_all(database: Database, copy: Any) -> Iterator[tuple[Result, int]]:
            database.setup(migrating=True)
            complete = True
            for result in copy(Ledger(database)):
                complete &= result.status != "left behind"
                yield result, total
            if complete or partial:
                database.mark_migrated()

        def all_threads(ledger: Ledger) -> Iterator[Result]:
            yield from (copy_thread(reader, saver, ledger, id) for id in threads)
            if deleted != "keep":
                yield from stale_threads(saver, ledger, set(threads), delete=deleted == "delete")

        def all_items(ledger: Ledger) -> Iterator[Result]:
            present: set[tuple[Any, str]] = set()
            for page in reader.items():
                present.update((item.namespace, item.key) for item in page)
                yield from copy_items(store, ledger, page)
            if deleted != "keep":
                yield from stale_items(store, ledger, present, delete=deleted == "delete")

        saver, store = _writers(target, serde)
        with saver, store:
            if has_threads:
                yield from copy_all(saver._database, all_threads)
            if has_items:
                yield from copy_all(store.database, all_items)


def _is_postgres(database: str) -> bool:
    if "://" in database and not database.startswith(("postgresql://", "postgres://")):
        raise StorageError("Give the plain path of a SQLite file, or a postgresql:// URL.")
    return "://" in database


def _reader(source: str, cipher: Any) -> Source:
    if _is_postgres(source):
        with needs_extra("postgres", "Reading from Postgres"):
            return PostgresSource(source, cipher)
    if not os.path.isfile(source):
        raise StorageError(f"There is no file {source!r}.")
    return SqliteSource(source, cipher)


def _writers(target: str, serde: Any) -> tuple[SqlSaver, SqlStore]:
    ttl: Any = {"omit_expired": False}  # An item that has expired is copied like any other.
    if _is_postgres(target):
        from surestep.checkpoint.postgres import PostgresSaver
        from surestep.store.postgres import PostgresStore

        return PostgresSaver(target, serde=serde), PostgresStore(target, ttl=ttl)
    from surestep.checkpoint.sqlite import SqliteSaver
    from surestep.store.sqlite import SqliteStore

    path = os.path.abspath(target)  # so that "" and ":memory:" cannot mean a database that vanishes
    return SqliteSaver(path, serde=serde), SqliteStore(path, ttl=ttl)
