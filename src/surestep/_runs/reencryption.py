"""Encrypts the secret fields of records again, with a serializer's present key."""

from __future__ import annotations

from functools import partial
from typing import Any

from surestep._runs.tables import Codec, Records, join_sealed, sealed_in, split_sealed, text_of
from surestep._storage.savers.reencryption import Values, rewrite_table
from surestep.errors import SerializationError


def reencrypt_records(records: Records) -> int:
    """Return the number of values that were rewritten. Other processes may write meanwhile.

    Raises:
        SerializationError: A value is under an unknown key. The values before it are done.
    """
    records.sql.setup()  # The tables may be of an earlier format.
    count = 0
    for table in records.tables:
        # One column at a time, since `rewrite_table` cannot compare a null.
        for column in sorted(table.secrets | table.secret_texts):
            rewrite = partial(_rewritten, records.codec, table.name)
            count += rewrite_table(records.sql, table.name, table.key_columns, [column], rewrite)
    return count


def _rewritten(codec: Codec, table: str, key: Values, old: Values) -> Values:
    def again(sealed: bytes) -> bytes:
        try:
            return join_sealed(*codec.serde.reencrypt_typed(split_sealed(sealed)))
        except SerializationError as error:
            raise SerializationError(f"The row {key!r} of {table}: {error}") from error

    stored: Any = old[0]
    if isinstance(stored, str):
        return (text_of(again(sealed_in(stored) or codec.seal(stored))),)
    return (stored and again(stored),)
