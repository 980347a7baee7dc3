"""Stores attrs records in tables, in SQL that both SQLite and Postgres understand.

A record's fields are its table's columns. A database that lacks a column gains it when it is next
opened, and its old rows give that field its default.
"""

from __future__ import annotations

import json
import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import attrs

from surestep._runs.batching import Batcher
from surestep._scheduling import current_scheduler
from surestep._storage.sql.database import Database, Rows, Schema, Statement, Transaction

R = TypeVar("R")

secret = {"secret": True}
"""Marks a field that holds what users sent. It passes through a serializer, which may encrypt."""
secret_text = {"secret_text": True}
"""Like `secret`, for a text column in which release 0.2.0 stored plain text."""
prose = {"type": "TEXT"}
"""Marks a text field that is searched and sorted by the rules of the database's language."""

_SEALED_TEXT = "\x01sealed:"
_OUTAGE = 5.0
"""A call that takes this many seconds counts as an outage of the database."""
_TYPES = {"int": "INTEGER", "float": "DOUBLE PRECISION", "bool": "BOOLEAN"}
_DIALECTS = {
    "sqlite": {"text": "TEXT", "secret": "BLOB", "serial": "INTEGER"},
    "postgres": {
        "text": 'TEXT COLLATE "C"',
        "secret": "BYTEA",
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY",
    },
}


class Sql(Protocol):
    """A transaction, or the database itself for a statement that stands alone."""

    def execute(self, sql: str, params: Sequence[Any] = (), /) -> Rows: ...


class Expression(NamedTuple):
    """A column's new value, which the database works out."""

    sql: str
    params: Sequence[Any]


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

    def meeting(self, condition: Statement) -> Self:
        return self.also(condition[0], *condition[1])

    def among(self, column: str, values: Sequence[Any] | None) -> Self:
        if values is None:
            return self
        return self.also(f"{column} IN ({', '.join('?' * len(values)) or 'NULL'})", *values)

    def active(self) -> Self:
        return self.also("status IN ('pending', 'running')")

    def condition(self) -> Statement:
        return f"({self})", self.params

    def __str__(self) -> str:
        return " AND ".join(self.conditions) or "TRUE"


def join_sealed(format: str, data: bytes) -> bytes:
    return bytes(format.encode() + b"\0" + data)


def split_sealed(stored: bytes) -> tuple[str, bytes]:
    format, _, data = bytes(stored).partition(b"\0")
    return format.decode(), data


def text_of(sealed: bytes) -> str:
    return _SEALED_TEXT + b64encode(sealed).decode()


def sealed_in(text: str) -> bytes | None:
    """Undo `text_of`. Return None for a text that was stored as it is."""
    return b64decode(text.removeprefix(_SEALED_TEXT)) if text.startswith(_SEALED_TEXT) else None


@attrs.frozen
class Codec:
    """How a database turns the fields that are not plain columns into their stored form."""

    serde: Any
    dumps: Callable[[Any], str] | None = None
    """Writes JSON. If it is given, secret fields are JSON too, so no class is built from them."""
    terms: Callable[[Any], str] = lambda metadata: ""
    """Gives the text by which a record's metadata is searched."""

    def seal(self, value: Any) -> bytes:
        value = attrs.asdict(value, recurse=False) if attrs.has(type(value)) else value
        return join_sealed(*self.serde.dumps_typed(self.dumps(value) if self.dumps else value))

    def open(self, stored: bytes) -> Any:
        value = self.serde.loads_typed(split_sealed(stored))
        return json.loads(value) if self.dumps else value


class Table(Generic[R]):
    """The table of one kind of record. Methods with ``sql`` block. The others make statements."""

    def __init__(self, name: str, kind: type[R], key: str, dialect: str, codec: Codec) -> None:
        """``key`` is the table's constraint, in which ``{serial}`` is the type of a counter."""
        self.name, self._kind, self._codec, self._dialect = name, kind, codec, dialect
        types, fields = _DIALECTS[dialect], attrs.fields(kind)  # type: ignore[arg-type]
        self._key = key.format(**types)
        self.key_columns = re.findall(r"\((.*)\)", key)[0].split(", ")
        self._fields = [field.name for field in fields]
        self.secrets = frozenset(field.name for field in fields if "secret" in field.metadata)
        self.secret_texts = frozenset(f.name for f in fields if "secret_text" in f.metadata)
        self.columns = {field.name: _type_of(field, types) for field in fields}
        if "metadata" in self.columns:
            self.columns["terms"] = types["text"]

    def creating(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        return f"CREATE TABLE {self.name} ({columns}, {self._key})"

    # Statements

    def inserting(self, record: R, only_if: Statement = ("TRUE", ())) -> Statement:
        """Insert a record, unless its key is taken. The statement returns a row if it did."""
        row = self._encode({name: getattr(record, name) for name in self._fields})
        return (
            f"INSERT INTO {self.name} ({', '.join(row)}) SELECT {', '.join('?' * len(row))} "
            f"WHERE {only_if[0]} ON CONFLICT DO NOTHING RETURNING 1"
        ), [*row.values(), *only_if[1]]

    def updating(self, where: Where, **changes: Any) -> Statement:
        settings: list[str] = []
        params: list[Any] = []
        for column, value in self._encode(changes).items():
            sql, its_params = value if type(value) is Expression else ("?", (value,))
            settings.append(f"{column} = {sql}")
            params += its_params
        sql = f"UPDATE {self.name} SET {', '.join(settings)} WHERE {self._sql(where)} RETURNING 1"
        return sql, params + where.params

    def deleting(self, where: Where) -> Statement:
        return f"DELETE FROM {self.name} WHERE {self._sql(where)} RETURNING 1", where.params

    def selecting(self, where: Where, ending: str = "", columns: str = "") -> Statement:
        """``ending`` is SQL of our own, such as an order and a limit."""
        columns = columns or ", ".join(self._fields)
        return f"SELECT {columns} FROM {self.name} WHERE {self._sql(where)} {ending}", where.params

    def locking(self, where: Where, columns: str = "") -> Statement:
        """Select, and keep others from changing the rows. On SQLite any transaction does that."""
        return self.selecting(where, "FOR UPDATE" if self._dialect == "postgres" else "", columns)

    def exists(self, where: Where) -> Statement:
        """Return a condition for another statement."""
        return f"EXISTS ({self.selecting(where, columns='1')[0]})", where.params

    def _sql(self, where: Where) -> str:
        return str(where).replace("has_text(", "instr(" if self._dialect == "sqlite" else "strpos(")

    # Running the statements

    def insert(self, sql: Sql, record: R) -> bool:
        return bool(sql.execute(*self.inserting(record)))

    def update(self, sql: Sql, where: Where, **changes: Any) -> int:
        return len(sql.execute(*self.updating(where, **changes)))

    def delete(self, sql: Sql, where: Where) -> int:
        return len(sql.execute(*self.deleting(where)))

    def select(self, sql: Sql, where: Where, ending: str = "") -> list[R]:
        return [self.decode(row) for row in sql.execute(*self.selecting(where, ending))]

    def get(self, sql: Sql, where: Where) -> R | None:
        return next(iter(self.select(sql, where)), None)

    def lock(self, sql: Sql, where: Where) -> R | None:
        return next(map(self.decode, sql.execute(*self.locking(where))), None)

    def count(self, sql: Sql, where: Where) -> int:
        return int(sql.execute(*self.selecting(where, columns="COUNT(*)"))[0][0])

    # Rows

    def _encode(self, row: dict[str, Any]) -> dict[str, Any]:
        if "metadata" in row:
            text = (self._codec.dumps or json.dumps)(row["metadata"])
            row["metadata"], row["terms"] = text, self._codec.terms(json.loads(text))
        for column in self.secrets.intersection(row):
            if row[column] is not None:
                row[column] = self._codec.seal(row[column])
        for column in self.secret_texts.intersection(row):
            if row[column] is not None:
                row[column] = text_of(self._codec.seal(row[column]))
        return row

    def decode(self, values: Sequence[Any], *, with_secrets: bool = True) -> R:
        row = dict(zip(self._fields, values))
        for name, field in attrs.fields_dict(self._kind).items():  # type: ignore[arg-type]
            is_left_out = not with_secrets and name in self.secrets | self.secret_texts
            if (row[name] is None or is_left_out) and field.default is not attrs.NOTHING:
                del row[name]
            elif name in self.secrets:
                row[name] = row[name] and self._codec.open(row[name])
            elif name in self.secret_texts and (sealed := sealed_in(row[name])):
                row[name] = self._codec.open(sealed)
            elif name == "metadata":
                row[name] = json.loads(row[name])
        return self._kind(**row)


def _type_of(field: attrs.Attribute[Any], types: Mapping[str, str]) -> str:
    if "secret" in field.metadata:
        return types["secret"]
    python_type = str(field.type).partition(" ")[0]
    return str(field.metadata.get("type") or _TYPES.get(python_type, types["text"]))


class Records:
    """Some tables in the database of a SQL saver, and ways to use them from an event loop."""

    outage_ended_at = -math.inf

    def __init__(self, saver: Any, part: str, codec: Codec) -> None:
        """Make the tables with `table`, and then call `declare`."""
        self.saver, self.codec, self._part = saver, codec, part
        self.dialect: str = saver._database.dialect
        self.tables: list[Table[Any]] = []

    def table(self, name: str, kind: type[R], key: str) -> Table[R]:
        table = Table(f"surestep_{self._part}_{name}", kind, key, self.dialect, self.codec)
        self.tables.append(table)
        return table

    def declare(
        self, version: int, more: Sequence[str], upgrades: Mapping[int, Sequence[str]]
    ) -> None:
        """``more`` statements follow those that make the tables. See `Schema` for ``upgrades``."""
        schema = Schema(
            self._part,
            version,
            {self.dialect: [*(table.creating() for table in self.tables), *more]},
            upgrades={old: {self.dialect: statements} for old, statements in upgrades.items()},
            columns={table.name: table.columns for table in self.tables},
        )
        self.sql: Database = self.saver._database.beside(schema)
        self._batcher = Batcher(self.sql) if self.dialect == "sqlite" else None

    async def call(self, work: Callable[..., R], *args: Any) -> R:
        began = monotonic()
        try:
            return await current_scheduler().query(work, *args)
        finally:
            if monotonic() - began > _OUTAGE:
                self.outage_ended_at = monotonic()

    async def transact(self, work: Callable[..., R], *args: Any) -> R:
        """Call ``work(transaction, *args)``, and again if a lost connection has undone it."""

        def run(tx: Transaction) -> R:
            return work(tx, *args)

        if self._batcher:
            return await self._batcher.transact(run)
        return await self.call(self.sql.transact, run)

    async def batch(self, statements: Sequence[Statement]) -> list[Rows]:
        """Run statements that do no harm if they are repeated, as one transaction."""
        if self._batcher:
            return await self._batcher.transact(lambda tx: tx.execute_all(statements))
        return await self.call(self.sql.batch, statements)

    async def read(self, statement: Statement) -> Rows:
        return await self.call(self.sql.execute, *statement)

    async def get(self, table: Table[R], where: Where) -> R | None:
        return await self.call(table.get, self.sql, where)

    async def select(self, table: Table[R], where: Where, ending: str = "") -> list[R]:
        return await self.call(table.select, self.sql, where, ending)

    async def column(self, table: Table[R], name: str, where: Where, ending: str = "") -> list[Any]:
        return [value for (value,) in await self.read(table.selecting(where, ending, name))]

    async def count(self, table: Table[R], where: Where) -> int:
        return await self.call(table.count, self.sql, where)

    async def add_new(self, table: Table[R], record: R) -> None:
        """Insert a record whose key was made just now."""
        await self.batch([table.inserting(record)])

    async def update(self, table: Table[R], where: Where, **changes: Any) -> int:
        return await self.transact(lambda tx: table.update(tx, where, **changes))

    async def delete(self, table: Table[R], where: Where) -> int:
        return await self.transact(table.delete, where)
