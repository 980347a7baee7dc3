"""Tells a Postgres connection string from the path of a SQLite file."""

import re

from surestep.errors import StorageError

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://|[\w\s]+=")
"""A URL, which may name a driver as SQLAlchemy's do, or libpq's ``host=... dbname=...``."""
_MISTYPED = re.compile(r"(?!file:)(.*://|[^/\\]{2,}:[^\\]*@|.*password\s*=)", re.IGNORECASE)


def is_postgres(database: str) -> bool:
    """Return False for a path. Raise for anything else, so that no file is named for a password."""
    if _POSTGRES.match(database):
        return True
    if _MISTYPED.match(database):
        raise StorageError(
            "Give the plain path of a SQLite file, a postgresql:// URL, or libpq's host=... form."
        )
    return False
