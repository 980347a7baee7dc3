"""Encrypts stored rows again, with a serializer's present key.

What a row means does not change, so no thread has to be owned. A row is replaced only if it still
has the bytes that were read, so nothing that a run writes or removes in the meantime is undone.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from surestep._storage.deltas.codec import Codec, Encoded
from surestep._storage.deltas.metadata import hide_stored
from surestep._storage.deltas.parts import GROUP
from surestep._storage.sql import Database
from surestep.errors import SerializationError

_PAGE = 64
_ADDRESS = ("thread_id", "ns", "checkpoint_id")
_CONTENT = ("format", "data")

Values = tuple[Any, ...]


def reencrypt_threads(
    database: Database, codec: Codec, reencrypt: Callable[[Encoded], Encoded]
) -> int:
    """Apply ``reencrypt`` to every row, and return the number of rows that changed."""
    failures: dict[str, SerializationError] = {}

    def rewrite(key: Values, old: Values) -> Values:
        if old[0] == GROUP:
            return old
        try:
            content, metadata = reencrypt(old[:2]), old[2:]
            return hide_stored(codec, content, metadata) if metadata else content
        except SerializationError as error:
            if len(failures) < 10:
                failures.setdefault(key[0], error)
            return old

    tables = [
        ("surestep_pieces", ("thread_id", "id"), _CONTENT),
        ("surestep_writes", (*_ADDRESS, "task_id", "slot"), _CONTENT),
        ("surestep_checkpoints", _ADDRESS, (*_CONTENT, "metadata_format", "metadata")),
    ]
    count = sum(rewrite_table(database, *table, rewrite) for table in tables)
    if failures:
        cause = next(iter(failures.values()))
        raise SerializationError(
            f"{count} rows were encrypted again, but some could not be read, and are as they were. "
            f"Their threads include {', '.join(map(repr, failures))}. {cause}"
        ) from cause
    return count


def rewrite_table(
    database: Database,
    table: str,
    key: Sequence[str],
    columns: Sequence[str],
    rewrite: Callable[[Values, Values], Values],
) -> int:
    """Replace the ``columns`` of each row by ``rewrite(key, columns)``, and count the changes.

    ``key`` is the table's primary key. No value may be null.
    """
    keys, marks = ", ".join(key), ", ".join("?" * len(key))
    select = f"SELECT {keys}, {', '.join(columns)} FROM {table} {{}} ORDER BY {keys} LIMIT {_PAGE}"
    # Waiting for one row while holding others could deadlock with a run that prunes.
    locking = "FOR UPDATE SKIP LOCKED" if database.dialect == "postgres" else ""
    update = (
        f"UPDATE {table} SET {', '.join(f'{column} = ?' for column in columns)} "
        f"WHERE ({keys}) = (SELECT {keys} FROM {table} "
        f"WHERE {' AND '.join(f'{column} = ?' for column in (*key, *columns))} {locking}) "
        "RETURNING 1"
    )
    count, after = 0, Values()
    while page := database.read(
        select.format(f"WHERE ({keys}) > ({marks})" if after else ""), after
    ):
        updates = []
        for row in page:
            old = row[len(key) :]
            if (new := rewrite(row[: len(key)], old)) != old:
                updates.append((update, (*new, *row)))
        done = sum(map(len, database.batch(updates))) if updates else 0
        count += done
        if done == len(updates):
            after = page[-1][: len(key)]
        else:  # A run has changed, removed or locked a row, so the page is read again.
            time.sleep(0.05)
    return count
