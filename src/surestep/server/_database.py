"""Reads and writes the server's records, in SQL that both databases understand."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Generic, Protocol, Self, TypeVar

import attrs

from surestep.server import _json
from surestep.server._batching import Batcher
from surestep.server._errors import Refusal
from surestep.server._records import STATEMENTS, VERSION, Assistant, Cron, Run, Thread, Webhook
from surestep.server._terms import Terms, terms_of
from surestep.sql import Tables

R = TypeVar("R")

MAX_TERMS = 200

# These hold what users sent, so they pass through the saver's serializer, which may encrypt them.
_SERIALIZED = frozenset({"config", "context", "kwargs", "caller", "error", "payload"})


class Sql(Protocol):
    """A transaction, or the `Database` itself for a statement that stands alone."""

    def execute(self, sql: str, params: Sequence[Any] = (), /) -> list[tuple[Any, ...]]: ...


class Where:
    """Conditions that must all hold. A keyword's column must have that value."""

    def __init__(self, **equal: Any) -> None:
        self.conditions = [f"{column} = ?" for column in equal]
        self.params = list(equal.values())

    @classmethod
    def given(cls, **equal: Any) -> Self:
        """Leave out the keywords that are None."""
        return cls(**{column: value for column, value in equal.items() if value is not None})

    def also(self, condition: str, *params: Any) -> Self:
        self.conditions.append(condition)
        self.params += params
        return self

    def among(self, column: str, values: Sequence[Any] | None) -> Self:
        if values is None:
            return self
        return self.also(f"{column} IN ({', '.join('?' * len(values)) or 'NULL'})", *values)

    def having(self, terms: Terms, column: str = "terms") -> Self:
        if len(terms) > MAX_TERMS:
            raise Refusal(422, f"A filter may have at most {MAX_TERMS} conditions.")
        for term in terms:
            self.also(f"has_text({column}, ?) > 0", term)
        return self

    def active(self) -> Self:
        return self.also("status IN ('pending', 'running')")

    def visible(self) -> Self:
        return self.also("status <> 'deleting'")


class Table(Generic[R]):
    """Its methods block. Each takes the transaction, or the database, to run in."""

    def __init__(self, name: str, kind: type[R], dialect: str, serde: Any) -> None:
        self._name, self._kind, self._serde = f"surestep_server_{name}", kind, serde
        self._columns = [field.name for field in attrs.fields(kind)]  # type: ignore[arg-type]
        self._postgres = dialect == "postgres"

    def insert(self, sql: Sql, record: R) -> bool:
        """Add a record, unless one has its key. Tell whether it was added."""
        row = self._encode({column: getattr(record, column) for column in self._columns})
        statement = (
            f"INSERT INTO {self._name} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            "ON CONFLICT DO NOTHING RETURNING 1"
        )
        return bool(sql.execute(statement, [*row.values()]))

    def update(self, sql: Sql, where: Where, **changes: Any) -> int:
        row = self._encode(changes)
        settings = ", ".join(f"{column} = ?" for column in row)
        statement = f"UPDATE {self._name} SET {settings} {self._where(where)} RETURNING 1"
        return len(sql.execute(statement, [*row.values(), *where.params]))

    def delete(self, sql: Sql, where: Where) -> int:
        statement = f"DELETE FROM {self._name} {self._where(where)} RETURNING 1"
        return len(sql.execute(statement, where.params))

    def select(self, sql: Sql, where: Where, ending: str = "") -> list[R]:
        """``ending`` is SQL of our own, such as an order and a limit."""
        rows = self.column_values(sql, ", ".join(self._columns), where, ending)
        return [self._decode(row) for row in rows]

    def get(self, sql: Sql, where: Where) -> R | None:
        return next(iter(self.select(sql, where)), None)

    def lock(self, sql: Sql, where: Where) -> R | None:
        """Get a record, and keep others from changing it. On SQLite any transaction does that."""
        return next(iter(self.select(sql, where, "FOR UPDATE" if self._postgres else "")), None)

    def count(self, sql: Sql, where: Where) -> int:
        return int(self.column_values(sql, "COUNT(*)", where)[0][0])

    def column_values(
        self, sql: Sql, columns: str, where: Where, ending: str = ""
    ) -> list[tuple[Any, ...]]:
        statement = f"SELECT {columns} FROM {self._name} {self._where(where)} {ending}"
        return sql.execute(statement, where.params)

    def _where(self, where: Where) -> str:
        conditions = " AND ".join(where.conditions) or "TRUE"
        return "WHERE " + conditions.replace("has_text(", "strpos(" if self._postgres else "instr(")

    def _encode(self, row: dict[str, Any]) -> dict[str, Any]:
        if "metadata" in row:
            text = _json.dumps(row["metadata"]).decode()
            row["metadata"], row["terms"] = text, " ".join(terms_of(json.loads(text)))
        for column in _SERIALIZED.intersection(row):
            if row[column] is not None:
                # As JSON text, so that no class is ever built from what a client sent.
                format, data = self._serde.dumps_typed(_json.dumps(row[column]).decode())
                row[column] = format.encode() + b"\0" + data
        return row

    def _decode(self, values: tuple[Any, ...]) -> R:
        row = dict(zip(self._columns, values))
        if "metadata" in row:
            row["metadata"] = json.loads(row["metadata"])
        for column in _SERIALIZED.intersection(row):
            if row[column] is not None:
                format, _, data = bytes(row[column]).partition(b"\0")
                row[column] = json.loads(self._serde.loads_typed((format.decode(), data)))
        return self._kind(**row)


class Database(Tables):
    """A transaction that changes a thread's runs locks the thread's record first."""

    def __init__(self, saver: Any, serde: Any) -> None:
        super().__init__(saver, "server", VERSION, STATEMENTS)
        self.assistants = Table("assistants", Assistant, self.dialect, serde)
        self.versions = Table("versions", Assistant, self.dialect, serde)
        self.threads = Table("threads", Thread, self.dialect, serde)
        self.runs = Table("runs", Run, self.dialect, serde)
        self.crons = Table("crons", Cron, self.dialect, serde)
        self.webhooks = Table("webhooks", Webhook, self.dialect, serde)
        self._batcher = Batcher(self)
        self.forget_assistants()

    async def transact(self, work: Callable[..., R], *args: Any) -> R:
        if self.dialect != "sqlite":
            return await super().transact(work, *args)
        result: R = await self._batcher.transact(lambda tx: work(tx, *args))
        return result

    async def add_new(self, table: Table[R], record: R) -> None:
        """Insert a record whose key was made just now, so that a repeat would do no harm."""
        if self.dialect == "sqlite":
            await self.transact(table.insert, record)
        else:
            await self.call(table.insert, SimpleNamespace(execute=self.execute_idempotent), record)

    def forget_assistants(self) -> None:
        """Call it after a change. A read that began earlier then fills the old dict, not this."""
        self.known_assistants: dict[str, Assistant] = {}

    async def get(self, table: Table[R], where: Where) -> R | None:
        return await self.call(table.get, self, where)

    async def select(self, table: Table[R], where: Where, ending: str = "") -> list[R]:
        return await self.call(table.select, self, where, ending)

    async def count(self, table: Table[R], where: Where) -> int:
        return await self.call(table.count, self, where)

    async def update(self, table: Table[R], where: Where, **changes: Any) -> int:
        return await self.call(lambda: table.update(self, where, **changes))

    async def delete(self, table: Table[R], where: Where) -> int:
        return await self.call(table.delete, self, where)
