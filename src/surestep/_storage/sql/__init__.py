"""Connections to SQLite and Postgres, for the savers and the stores.

Describe your tables with a `Schema`, and wrap what the user gave you::

    db = SqliteDatabase(connection_or_path, SCHEMA)     # surestep._storage.sql.sqlite
    db = PostgresDatabase(connection_pool_or_url, SCHEMA)   # surestep._storage.sql.postgres

    rows = db.execute("SELECT value FROM things WHERE key = ?", (key,))
    with db.transaction() as tx:
        tx.execute_many("INSERT INTO things VALUES (?, ?)", pairs)

Parameters are ``?`` in both dialects, and rows are tuples. Tables are created, or upgraded, on
first use. A statement whose connection is lost is applied once; a block that loses it fails.
Every failure of the database is a `StorageError`. All calls block, and any OS thread may make
them; async code goes through `Connected._call`. A public class gets ``close``, ``with`` and
``async with`` by inheriting `Connected`.
"""

from surestep._storage.sql.database import Connected, Database, Schema

__all__ = ["Connected", "Database", "Schema"]
