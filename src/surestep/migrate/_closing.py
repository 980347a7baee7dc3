"""Closes LangGraph's tables after a migration, so that a process without the alias cannot run.

Refusing writes would not be enough: LangGraph starts a node before it has stored the answer that
the node acts on. So the table is renamed, and a view that fails when it is read takes its name.
Aegra's tables are closed in the same way, so that Aegra accepts no request and fires no cron.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from surestep.errors import StorageError
from surestep.migrate._source import AEGRA_TABLES, CLOSED, MAIN_TABLES, MARKER, Source

_MESSAGE = (
    "This process runs LangGraph, but the data was migrated to surestep. "
    "Run `surestep alias on` in its environment, or go back with `surestep reopen DATABASE`."
)
# Neither database has a function that raises, so these misuse the message and get it quoted back.
_FAILURE = {
    "sqlite": f"json_extract('{{}}', '{_MESSAGE}')",
    "postgres": f"CAST(CAST('{_MESSAGE}' AS text) AS integer) = 0",
}
# A query must get past its columns, or the error would be about those.
_COLUMNS = {
    "checkpoints": """
        thread_id:text checkpoint_ns:text checkpoint_id:text parent_checkpoint_id:text type:text
        checkpoint:jsonb metadata:jsonb""",
    "store": """
        prefix:text key:text value:jsonb created_at:timestamptz updated_at:timestamptz
        expires_at:timestamptz ttl_minutes:integer""",
}
_BEGIN = {
    "sqlite": ["BEGIN IMMEDIATE"],
    # While a rename waits for its lock, every other query on the table waits too.
    "postgres": ["BEGIN", "SET LOCAL lock_timeout = '5s'"],
}


def close_tables(database: Source, fingerprint: str) -> None:
    """Close LangGraph's tables, unless they have changed since they had this fingerprint."""
    with _transaction(database):
        for table in database.open_tables:
            database.rows(f"ALTER TABLE {table} RENAME TO {table}{CLOSED}")
            _create_view(database, table)
        database.find_tables()
        if database.fingerprint() != fingerprint:
            raise StorageError("LangGraph wrote to them during the copy, so it is still running.")


def reserve_name(database: Source, table: str) -> None:
    """Keep LangGraph from creating a table in a target, where it would find no old threads."""
    if not database.has_name(table):
        with _transaction(database):
            _create_view(database, table)


def reopen_tables(database: Source) -> bool:
    """Undo the two functions above. Tell whether there was anything to undo."""
    with _transaction(database):
        views = [table for table in MAIN_TABLES | AEGRA_TABLES if database.has(table, MARKER)]
        for table in views:
            database.rows(f"DROP VIEW {table}")
            if table in database.tables:
                database.rows(f"ALTER TABLE {table}{CLOSED} RENAME TO {table}")
        if views and database.has_name("surestep_formats"):
            # Now surestep refuses the database again, for as long as LangGraph has data in it.
            database.rows("DELETE FROM surestep_formats WHERE part LIKE '%migrated from LangGraph'")
    return bool(views)


def _create_view(database: Source, table: str) -> None:
    if database.dialect == "postgres" and table in database.tables:
        # Postgres can write through such a view, so writes get as far as the message too.
        columns, origin, check = "*", f"FROM {table}{CLOSED}", "WITH CHECK OPTION"
    else:
        pairs = (column.split(":") for column in _COLUMNS[table].split())
        columns = ", ".join(f"CAST(NULL AS {kind}) AS {name}" for name, kind in pairs)
        origin = check = ""
    database.rows(
        f"CREATE VIEW {table} AS SELECT {columns}, 1 AS {MARKER} {origin} "
        f"WHERE {_FAILURE[database.dialect]} {check}"
    )


@contextmanager
def _transaction(database: Source) -> Iterator[None]:
    try:
        for statement in _BEGIN[database.dialect]:
            database.rows(statement)
        yield
        database.rows("COMMIT")
    except BaseException:
        with suppress(StorageError):
            database.rows("ROLLBACK")
        raise
