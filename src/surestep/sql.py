"""Tables of your own, in the database of a `SqliteSaver` or a `PostgresSaver`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from surestep._scheduling import current_scheduler
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.sql.database import Database, Schema, Transaction

__all__ = ["Tables", "Transaction", "has_database"]

T = TypeVar("T")


def has_database(saver: object) -> bool:
    """Tell whether `Tables` can use this saver."""
    return isinstance(saver, SqlSaver)


class Tables:
    """Runs statements on the saver's own connections. Parameters are ``?`` in both dialects.

    Args:
        part: The name under which the tables' version is recorded.
        version: A database in which the part has a later version is refused.
        statements: For ``"sqlite"`` and ``"postgres"``, what creates the tables on first use.

    Every failure of the database is a `StorageError`.
    """

    def __init__(
        self, saver: Any, part: str, version: int, statements: Mapping[str, Sequence[str]]
    ) -> None:
        if not has_database(saver):
            raise TypeError(f"Expected a SqliteSaver or PostgresSaver, not {type(saver).__name__}.")
        schema = Schema(
            part,
            version,
            statements,
        )
        self._database: Database = saver._database.beside(schema)
        self.dialect = self._database.dialect

    def execute(self, sql: str, params: Sequence[Any] = (), /) -> list[tuple[Any, ...]]:
        """Run one statement as a transaction of its own. This blocks."""
        return self._database.execute(sql, params)

    def execute_idempotent(self, sql: str, params: Sequence[Any] = (), /) -> list[tuple[Any, ...]]:
        """Like `execute`, for a statement that is safe to repeat. This is cheaper on Postgres."""
        return self._database.execute_idempotent(sql, params)

    async def aexecute(self, sql: str, params: Sequence[Any] = (), /) -> list[tuple[Any, ...]]:
        """The async form of `execute`."""
        return await self.call(self.execute, sql, params)

    async def call(self, work: Callable[..., T], *args: Any) -> T:
        """Call a function that uses `execute`, away from the event loop."""
        return await current_scheduler().query(work, *args)

    async def transact(self, work: Callable[..., T], *args: Any) -> T:
        """Call ``work(transaction, *args)`` away from the event loop. If it raises, undo it all."""

        def transact() -> T:
            with self._database.transaction() as transaction:
                return work(transaction, *args)

        return await self.call(transact)
