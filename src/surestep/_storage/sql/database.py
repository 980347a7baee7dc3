"""What SQLite and Postgres have in common: statements, transactions and versioned tables."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, Self, TypeVar

import attrs

from surestep._scheduling import current_scheduler
from surestep.errors import StorageError, StorageUnavailableError

T = TypeVar("T")
Rows = list[tuple[Any, ...]]
Statement = tuple[str, Sequence[Any]]
"""SQL, and its parameters."""

keep_trying: ContextVar[Callable[[], bool]] = ContextVar("keep_trying", default=lambda: False)
"""While this returns True, a call waits for its database, however long that is unavailable."""

_FORMATS = (
    "CREATE TABLE IF NOT EXISTS surestep_formats (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"
)
_RECORD = (
    "INSERT INTO surestep_formats VALUES (?, ?) "
    "ON CONFLICT (part) DO UPDATE SET version = excluded.version"
)


@attrs.frozen
class Schema:
    """The tables of one part of surestep."""

    part: str
    version: int
    statements: Mapping[str, Sequence[str]]
    """For each dialect, the statements that create the tables."""
    langgraph_table: tuple[str, str] | None = None
    """The table in which LangGraph keeps the same things, and a column that identifies it."""
    upgrades: Mapping[int, Mapping[str, Sequence[str]]] = attrs.Factory(dict)
    """For each earlier version and each dialect, the statements that lead to the next version."""
    columns: Mapping[str, Mapping[str, str]] = attrs.Factory(dict)
    """For each table, the columns to add to any database that lacks them, with their types."""

    def statements_from(self, version: int, dialect: str) -> Sequence[str]:
        """Return the statements that upgrade tables of this version. Version 0 has no tables."""
        if not version:
            return self.statements[dialect]
        return [sql for old in range(version, self.version) for sql in self.upgrades[old][dialect]]


class Transaction(Protocol):
    def execute(self, sql: str, params: Sequence[Any] = (), /) -> Rows: ...

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]], /) -> None:
        """Run a statement for each row of parameters. Each is deferred."""

    def defer(self, sql: str, params: Sequence[Any] = (), /) -> None:
        """Run a statement whose rows are not needed. On Postgres it is sent with the next one."""

    def execute_all(self, statements: Sequence[Statement], /) -> list[Rows]:
        """Run statements in order, in one round trip, and return the rows of each."""


class Database(ABC):
    dialect: ClassVar[str]
    _COLUMNS: ClassVar[str]
    """Selects the names of a table's columns."""
    follows_context = False
    """Whether the caller's context variables may decide which tables a statement reaches."""
    failures: ClassVar[int] = 0
    """How many calls of this process have failed, in any database."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._migrating = False
        self._found: dict[object, int] = {}
        """The version of the tables, for each `_place` that has been checked."""

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Rows:
        """Run one statement, as a transaction of its own."""
        self._require(self._schema.version)
        return self._execute(sql, params)

    def read(self, sql: str, params: Sequence[Any] = (), timeout: float | None = None) -> Rows:
        """Run a query that suits every version of the tables, and so upgrades nothing.

        A query that may rightly take long gives its own ``timeout``, in seconds.
        """
        self._require(1)
        return self._read(sql, params, timeout)

    def batch(self, statements: Sequence[Statement], timeout: float | None = None) -> list[Rows]:
        """Run statements as one transaction, in one round trip. They must be safe to repeat."""
        self._require(self._schema.version)
        return self._batch(statements, timeout)

    def execute_idempotent(
        self, sql: str, params: Sequence[Any] = (), timeout: float | None = None
    ) -> Rows:
        """Run a `batch` of one statement."""
        return self.batch([(sql, params)], timeout)[0]

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Commit the statements of a block together. Do nothing slow inside it."""
        self._require(self._schema.version)
        return self._transaction()

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Call ``work`` in a transaction, and again if a lost connection rolled it back."""
        self._require(self._schema.version)
        return self._transact(work)

    def setup(self, *, migrating: bool = False) -> None:
        """Create or upgrade the tables if need be, and refuse a database that would be misread.

        With ``migrating``, LangGraph's data may lie in the same database. Everyone else is
        refused until `mark_migrated` has been called.
        """
        self._migrating |= migrating
        self._forget_tables()
        self._require(self._schema.version)

    def _require(self, version: int) -> None:
        if self._found.get(self._place(), 0) < version:
            found = self._prepare(version)
            self._found[self._place()] = found

    def _prepare(self, needed: int) -> int:
        """Upgrade the tables to at least that version. Return the version that can be relied on."""
        schema = self._schema
        versions = self._versions(self._execute)
        if (
            not (self._migrating or self._migrated_mark in versions)
            and self._holds_langgraph_data()
        ):
            raise StorageError(
                f"{self} holds LangGraph's {schema.part}, which surestep cannot read as they are. "
                "Copy them with `surestep migrate SOURCE TARGET`; both may be this database."
            )
        if (found := versions.get(schema.part, 0)) < needed:
            with self._creating() as tx:
                tx.execute(_FORMATS)
                if (found := self._versions(tx.execute).get(schema.part, 0)) < needed:
                    for statement in schema.statements_from(found, self.dialect):
                        tx.execute(statement)
                    tx.execute(_RECORD, (schema.part, found := schema.version))
        if found > schema.version:
            raise StorageError(
                f"{self} keeps its {schema.part} in format {found}, and this release of surestep "
                f"knows only up to {schema.version}. Upgrade surestep."
            )
        if self._additions(self._execute):
            with self._creating() as tx:
                for statement in self._additions(tx.execute):
                    tx.execute(statement)
        # Tables that were made in the user's transaction may be gone by the next call.
        return 0 if self._in_users_transaction() else found

    def _additions(self, execute: Callable[[str, Sequence[Any]], Rows]) -> list[str]:
        return [
            f"ALTER TABLE {table} ADD COLUMN {column} {columns[column]}"
            for table, columns in self._schema.columns.items()
            for column in sorted(columns.keys() - self._columns_of(execute, table))
        ]

    def _columns_of(self, execute: Callable[[str, Sequence[Any]], Rows], table: str) -> set[str]:
        return {name for (name,) in execute(self._COLUMNS, (table,))}

    def beside(self, schema: Schema) -> Self:
        """Return the same database, on the same connections, for another part's tables."""
        other = copy.copy(self)
        Database.__init__(other, schema)
        return other

    def mark_migrated(self) -> None:
        """Record that LangGraph's data in this database has been copied."""
        self.execute(_RECORD, (self._migrated_mark, 1))

    @property
    def _migrated_mark(self) -> str:
        return f"{self._schema.part} migrated from LangGraph"

    def has_tables(self) -> bool:
        """Tell, without creating anything, whether surestep or LangGraph has data here."""
        return self._schema.part in self._versions(self._execute) or self._holds_langgraph_data()

    def _versions(self, execute: Callable[[str, Sequence[Any]], Rows]) -> dict[str, int]:
        if not self._columns_of(execute, "surestep_formats"):
            return {}
        return dict(execute("SELECT part, version FROM surestep_formats", ()))

    def _holds_langgraph_data(self) -> bool:
        if self._schema.langgraph_table is None:
            return False
        table, column = self._schema.langgraph_table
        return bool(
            column in self._columns_of(self._execute, table)
            and self._execute(f"SELECT 1 FROM {table} LIMIT 1", ())
        )

    def _forget_tables(self) -> None:
        """Make the next call check the tables again, since they may have gone or changed."""
        self._found.clear()

    def _place(self) -> object:
        """Identify the tables that a statement would reach, if that can change between calls."""
        return None

    def _failure(self, error: Exception, *, may_pass: bool) -> StorageError:
        Database.failures += 1
        kind = StorageUnavailableError if may_pass else StorageError
        return kind(f"{self} failed: {str(error).strip()}")

    def _read(self, sql: str, params: Sequence[Any], timeout: float | None) -> Rows:
        return self._execute(sql, params)

    def _batch(self, statements: Sequence[Statement], timeout: float | None) -> list[Rows]:
        return self._transact(lambda tx: tx.execute_all(statements))

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        with self._transaction() as tx:
            return work(tx)

    @property
    @abstractmethod
    def async_connection(self) -> Any:
        """The user's connection or pool. Given an address, an async connection for the user."""

    @abstractmethod
    def _in_users_transaction(self) -> bool: ...

    @abstractmethod
    def _execute(self, sql: str, params: Sequence[Any]) -> Rows: ...

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _creating(self) -> AbstractContextManager[Transaction]:
        """Return a transaction that excludes every other process's attempt to create tables."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections that were opened here. A later call opens new ones."""


class Connected:
    """Gives ``with`` and ``async with`` to a class that can be closed."""

    blocking = True
    """Whether calls do I/O, and so must stay off the event loop."""

    def close(self) -> None:
        """Close the connections that this object opened, but none that it was given."""
        raise NotImplementedError

    async def _call(self, method: Callable[..., T], *args: Any) -> T:
        if self.blocking:
            return await current_scheduler().query(method, *args)
        return method(*args)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self.blocking:
            await current_scheduler().io(self.close)
        else:
            self.close()
