"""Tells a Postgres connection string from the path of a SQLite file."""

import re

from surestep.errors import StorageError

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://|[\w\s]+=")
"""A URL, which may name a driver as SQLAlchemy's do, or libpq's ``host=... dbname=...``."""
_MISTYPED = re.compile(r"(?!file:)(.*://|[^/\\]{2,}:[^\\]*@|.*password\s*=)", re.IGNORECASE)


def is_postgres(database: str) -> bool:
    """Tell a Postgres URL from a path.

    Raise for a mistyped URL, whose password would name a file.
    """
    if _POSTGRES.match(database):
        return True
    if _MISTYPED.match(database):
        raise StorageError(
            "Give the plain path of a SQLite file, a postgresql:// URL, or libpq's host=... form."
        )
    return False
