"""Writes that take one round trip, and are applied once even if the reply is lost.

A statement whose reply is lost is sent again. If the first had been applied, the second could
undo what another process has since put or deleted. So each write also inserts a receipt with a
random id. A repeat collides with that receipt, and is rolled back.
"""

import os
from collections.abc import Sequence

from surestep._storage.sql.database import Statement, Transaction
from surestep._storage.sql.postgres import PostgresDatabase
from surestep._storage.stores.postgres.extras import (
    CREATION_LOCK,
    is_missing_or_forbidden,
    share_rights,
    sqlstate,
)
from surestep.errors import StorageError

_UNIQUE_VIOLATION = "23505"
_RECEIPT = "WITH receipt AS (INSERT INTO surestep_receipts (id) VALUES (?)) "
# TCP may go on trying to deliver a statement for a quarter of an hour.
_RECEIPT_AND_CLEANUP = f"""{_RECEIPT}, old AS (
DELETE FROM surestep_receipts WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM surestep_receipts WHERE written_at < now() - interval '20 minutes'
  ORDER BY written_at LIMIT 1000 FOR UPDATE SKIP LOCKED))) """
_CLEANUP_EVERY = 64  # Writes, on average.
_EXISTS = "SELECT 1 WHERE to_regclass('surestep_receipts') IS NOT NULL"
_CREATE = [
    "CREATE TABLE surestep_receipts "
    "(id BYTEA PRIMARY KEY, written_at TIMESTAMPTZ NOT NULL DEFAULT now())",
    "CREATE INDEX surestep_receipts_by_age ON surestep_receipts (written_at)",
    share_rights("surestep_receipts"),
]


class Receipts:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._usable = True

    def setup(self) -> None:
        """Create the table if it is missing, and find out whether this role may use it."""

        def create(transaction: Transaction) -> None:
            transaction.execute(f"SELECT 1 FROM {CREATION_LOCK}")
            if not transaction.execute(_EXISTS):
                for statement in _CREATE:
                    transaction.execute(statement)

        self._usable = True
        try:
            if not self._database.execute(_EXISTS):
                self._database.transact(create)
        except StorageError as error:
            if not is_missing_or_forbidden(error):
                raise
            self._usable = False

    def write(self, statements: Sequence[Statement]) -> bool:
        """Run statements as one transaction, or return False if this role can keep no receipts."""
        if not self._usable:
            return False
        if self._try(statements):
            return True
        self.setup()
        self._usable = is_written = self._usable and self._try(statements)
        return is_written

    def _try(self, statements: Sequence[Statement]) -> bool:
        id, (sql, params) = os.urandom(16), statements[0]
        receipt = _RECEIPT if id[0] % _CLEANUP_EVERY else _RECEIPT_AND_CLEANUP
        try:
            self._database.batch([(receipt + sql, (id, *params)), *statements[1:]])
        except StorageError as error:
            if is_missing_or_forbidden(error):
                return False
            if sqlstate(error) != _UNIQUE_VIOLATION or "surestep_receipts" not in str(error):
                raise
        return True
