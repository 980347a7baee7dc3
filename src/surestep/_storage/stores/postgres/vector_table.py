"""A copy of the items' vectors in pgvector's type, with an index, which a trigger keeps current.

``surestep_items`` stays the only record. Writers need not know of the copy, so earlier releases
and stores without an index keep it current too, and it can be made or dropped at any time.
"""

import logging
import threading
from collections.abc import Mapping
from contextvars import copy_context
from typing import Any, NamedTuple

from surestep._storage.sql.database import Transaction
from surestep._storage.sql.postgres import PostgresDatabase
from surestep._storage.stores.postgres.extras import (
    CREATION_LOCK,
    is_missing_or_forbidden,
    share_rights,
)
from surestep._storage.stores.table import Address
from surestep.errors import StorageError

_log = logging.getLogger("surestep.store")

_OPTIONS = {"hnsw": ("m", "ef_construction"), "ivfflat": ("lists",), "flat": ()}
_OPERATOR_CLASSES = {"cosine": "cosine_ops", "inner_product": "ip_ops", "l2": "l2_ops"}
_MOST_INDEXED = {"vector": 2000, "halfvec": 4000}  # pgvector's limits, in dimensions.
_LARGEST_NUMBER = {"vector": 1e38, "halfvec": 65504}
MOST_DIMENSIONS = 16000
_FILLED_AT_ONCE = 50
_FILL_TIMEOUT, _BUILD_TIMEOUT = 60.0, 3600.0  # Seconds.

_SURVEY = """
SELECT extnamespace::regnamespace::text, extversion,
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = item.oid AND tgname = ?::text)
    AND to_regclass(?::text) IS NOT NULL,
  has_table_privilege(to_regclass(?::text), 'SELECT')
    AND has_schema_privilege(extnamespace, 'USAGE'),
  EXISTS (SELECT FROM surestep_formats WHERE part = ?::text),
  pg_has_role(relowner, 'USAGE') AND current_setting('transaction_read_only') = 'off'
    AND (extname IS NOT NULL OR EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector'))
FROM pg_class item LEFT JOIN pg_extension ON extname = 'vector'
WHERE item.oid = 'surestep_items'::regclass"""

# SQL cannot read a float from bytes, so this takes each apart into sign, exponent and fraction.
# A session keeps the function's plans, so a plan made for an empty table must suit a large table.
_FUNCTION = """
CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog SET enable_seqscan = off AS $$
DECLARE packed bytea;
BEGIN
  PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA), true);
  IF to_regclass('{name}') IS NULL THEN RETURN NULL; END IF;
  DELETE FROM {name}
  WHERE namespace = coalesce(OLD.namespace, NEW.namespace) AND key = coalesce(OLD.key, NEW.key)
    AND (namespace, key, vectors_id) IS DISTINCT FROM (NEW.namespace, NEW.key, NEW.vectors_id);
  IF NEW.vectors_id IS NULL
    OR EXISTS (SELECT FROM {name} WHERE namespace = NEW.namespace AND key = NEW.key)
  THEN RETURN NULL; END IF;
  packed := NEW.vectors || ''::bytea;
  IF substr(packed, 1, 4) <> decode('{header}', 'hex') THEN
    INSERT INTO {name} VALUES (NEW.namespace, NEW.key, 0, NEW.vectors_id, NULL);
    RETURN NULL;
  END IF;
  INSERT INTO {name}
  SELECT NEW.namespace, NEW.key, place, NEW.vectors_id, (
    SELECT CASE WHEN max(abs(number)) <= {largest} THEN array_agg(number::real) END
    FROM (
      SELECT (1 | (bits >> 31)) * ((bits & 8388607) + least(bits & 2139095040, 8388608))
        * 2::float8 ^ (greatest((bits >> 23) & 255, 1) - 150) AS number
      FROM (
        SELECT get_byte(packed, at) | (get_byte(packed, at + 1) << 8)
          | (get_byte(packed, at + 2) << 16) | (get_byte(packed, at + 3) << 24) AS bits
        FROM generate_series(place * {width} + 8, (place + 1) * {width} - 4, 4) at OFFSET 0
      ) words OFFSET 0
    ) numbers)
  FROM generate_series(0, length(packed) / {width} - 1) place;
  RETURN NULL;
END $$"""

# The update changes nothing, but it locks the rows and fires the trigger.
_FILL = """
WITH due AS (
  SELECT namespace, key FROM surestep_items item
  WHERE (namespace, key) >= (?, ?) AND vectors_id IS NOT NULL AND NOT EXISTS (
    SELECT FROM {name} WHERE namespace = item.namespace AND key = item.key OFFSET 0)
  ORDER BY namespace, key LIMIT {count} FOR UPDATE
), filled AS (
  UPDATE surestep_items SET vectors_id = vectors_id WHERE (namespace, key) IN (SELECT * FROM due)
) SELECT * FROM due ORDER BY namespace, key"""


class Extension(NamedTuple):
    """Where pgvector is installed, and whether its scans can go on past their first results."""

    schema: str
    scans_iteratively: bool


class _Survey(NamedTuple):
    extension: Extension
    exists: bool
    may_read: bool
    is_complete: bool
    may_create: bool


class VectorTable:
    """Each size, distance and kind of index has a table of its own.

    A row whose ``embedding`` is null stands for vectors that the table cannot hold, such as
    encrypted vectors or another model's. A row in ``surestep_formats`` marks the table complete.
    """

    def __init__(
        self, database: PostgresDatabase, dims: int, distance: str, config: Mapping[str, Any]
    ) -> None:
        self._database, self.dims, self.distance = database, dims, distance
        self.kind = config.get("kind", "hnsw")
        needs_half = (
            self.kind != "flat" and _MOST_INDEXED["vector"] < dims <= _MOST_INDEXED["halfvec"]
        )
        self.type = config.get("vector_type", "halfvec" if needs_half else "vector")
        for setting, value, choices in [
            ("kind", self.kind, list(_OPTIONS)),
            ("vector_type", self.type, list(_MOST_INDEXED)),
        ]:
            if value not in choices:
                raise ValueError(f"ann_index_config has {setting}={value!r}, not one of {choices}.")
        if dims > _MOST_INDEXED[self.type]:
            self.kind = "flat"
        given = {"lists" if name == "nlist" else name: value for name, value in config.items()}
        self.options = {name: given[name] for name in _OPTIONS[self.kind] if name in given}
        for name, value in self.options.items():
            if type(value) is not int or value < 1:
                raise ValueError(f"ann_index_config has {name}={value!r}, not a positive integer.")
        self.name = f"surestep_{self.type}{dims:d}_{distance}_{self.kind}"
        self._was_asked_for = bool(config)
        self._extension: Extension | None = None
        self._is_surveyed = False
        self._lock = threading.Lock()
        self._filler: threading.Thread | None = None
        self._closing = threading.Event()

    def extension(self) -> Extension | None:
        """Return where pgvector is, if this table exists.

        The first call tries to make the table.
        """
        if not self._is_surveyed:
            with self._lock:
                if not self._is_surveyed:
                    self._prepare(wait=False)
        return self._extension

    def setup(self) -> None:
        """Make the table if that can be done, and wait until it is complete."""
        self._prepare(wait=True)

    def forget(self) -> None:
        """Make the next search check again, since the table has gone or is out of reach."""
        self._extension, self._is_surveyed = None, False

    def close(self) -> None:
        """Stop filling the table. The next store that uses it goes on from there."""
        if self._filler:
            self._closing.set()
            self._filler.join()
            self._closing.clear()
            self._filler, self._is_surveyed = None, False

    def _prepare(self, *, wait: bool) -> None:
        extension, reason = None, "It is not installed, or this role does not own surestep_items."
        try:
            survey = self._survey(self._database)
            if survey.may_create and not survey.exists:
                survey = self._database.transact(self._create)
            if survey.may_create and not survey.is_complete:
                self._start_filling(wait=wait)
            if survey.exists and survey.may_read:
                extension = survey.extension
        except StorageError as error:
            if not is_missing_or_forbidden(error):
                raise
            reason = str(error)
        if not extension:
            level = logging.WARNING if self._was_asked_for else logging.INFO
            _log.log(level, "Search by meaning is exact, and does not use pgvector. %s", reason)
        self._extension, self._is_surveyed = extension, True

    def _survey(self, source: Transaction | PostgresDatabase) -> _Survey:
        [(schema, version, *answers)] = source.execute(_SURVEY, [self.name] * 4)
        is_recent = tuple(map(int, (version or "0").split(".")[:2])) >= (0, 8)
        return _Survey(Extension(schema, is_recent), *answers)

    def _create(self, transaction: Transaction) -> _Survey:
        transaction.execute(f"SELECT 1 FROM {CREATION_LOCK}")
        transaction.execute("CREATE EXTENSION IF NOT EXISTS vector")
        if (survey := self._survey(transaction)).exists:
            return survey
        extension = survey.extension
        name = self.name
        function = _FUNCTION.format(
            name=name,
            header=self.dims.to_bytes(4, "little").hex(),
            width=8 + 4 * self.dims,
            largest=_LARGEST_NUMBER[self.type],
        )
        for statement in [
            f"DELETE FROM surestep_formats WHERE part = '{name}'",
            _drop_leftovers(name),
            f'CREATE TABLE {name} (namespace TEXT COLLATE "C", key TEXT COLLATE "C", '
            "place INTEGER, vectors_id BIGINT NOT NULL, "
            f"embedding {extension.schema}.{self.type}({self.dims:d}), "
            "PRIMARY KEY (namespace, key, place))",
            f"ALTER TABLE {name} ALTER embedding SET STORAGE MAIN",
            f"CREATE INDEX ON {name} (namespace) WHERE embedding IS NULL",
            # Building HNSW afterwards would keep writers out for minutes.
            *([self._index(extension)] if self.kind == "hnsw" else []),
            share_rights(name),
            function,
            f"ALTER FUNCTION {name}() DEPENDS ON EXTENSION vector",
            f"CREATE TRIGGER {name} AFTER INSERT OR DELETE OR UPDATE OF namespace, key, vectors_id "
            f"ON surestep_items FOR EACH ROW EXECUTE FUNCTION {name}()",
        ]:
            transaction.execute(statement)
        return self._survey(transaction)

    def _index(self, extension: Extension) -> str:
        operators = f"{extension.schema}.{self.type}_{_OPERATOR_CLASSES[self.distance]}"
        options = ", ".join(f"{name} = {value:d}" for name, value in self.options.items())
        return (
            f"CREATE INDEX IF NOT EXISTS {self.name}_index ON {self.name} "
            f"USING {self.kind} (embedding {operators}){f' WITH ({options})' if options else ''}"
        )

    def _start_filling(self, *, wait: bool) -> None:
        last = self._fill_some(("", ""))
        if wait or last is None:
            self._fill(last)
        elif not self._database.source.is_pool:
            # A background thread's statements would join the user's transactions on this
            # connection.
            _log.warning("Search by meaning will use pgvector once you call the store's setup().")
        elif not (self._filler and self._filler.is_alive()):
            self._filler = threading.Thread(
                target=copy_context().run,
                args=(self._fill_or_log, last),
                name="surestep-vectors",
                daemon=True,
            )
            self._filler.start()

    def _fill_or_log(self, last: Address) -> None:
        try:
            self._fill(last)
        except StorageError:
            _log.exception("Stored vectors could not be indexed. The next search will try again.")
            self.forget()

    def _fill(self, last: Address | None) -> None:
        """Copy the vectors that were stored before the trigger was made, and mark the table."""
        while last:
            if self._closing.is_set():
                return
            last = self._fill_some(last)
        statements = [f"PERFORM {CREATION_LOCK}"]
        if self.kind == "ivfflat":  # IVFFlat learns its lists from the rows that it finds.
            statements.append(self._index(self._survey(self._database).extension))
        statements.append(
            f"INSERT INTO surestep_formats VALUES ('{self.name}', 1) ON CONFLICT DO NOTHING"
        )
        # As one statement, since only a single statement may take long.
        script = f"DO $$ BEGIN {'; '.join(statements)}; END $$"
        self._database.execute_idempotent(script, (), _BUILD_TIMEOUT)

    def _fill_some(self, start: Address) -> Address | None:
        """Return the address at which to go on, or None if all vectors have been copied."""
        fill = _FILL.format(name=self.name, count=_FILLED_AT_ONCE)
        rows = self._database.execute_idempotent(fill, start, _FILL_TIMEOUT)
        return rows[-1][:2] if len(rows) == _FILLED_AT_ONCE else None


def _drop_leftovers(name: str) -> str:
    """Return SQL that names the schema, since a later schema may be another tenant's."""
    return f"""
DO $$ BEGIN
  EXECUTE format('DROP FUNCTION IF EXISTS %I.{name}() CASCADE', current_schema());
  EXECUTE format('DROP TABLE IF EXISTS %I.{name}', current_schema());
END $$"""
