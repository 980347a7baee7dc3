"""The table of the SQL stores, and the forms that items take in it."""

import re
import reprlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from attrs import Factory, frozen

from surestep._storage.protocols.operations import checked
from surestep._storage.sql import Schema
from surestep._storage.stores.builtin import Namespace

Address = tuple[str, str]
"""A namespace and a key, as the table stores them. A namespace's text is called its path."""

TAG = b'{"$":'
"""Begins each stored value that JSON has no type for."""

# An entry of a Postgres index holds 2,704 bytes, including a header and the item's time.
_LONGEST_ADDRESS = 2600
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNSAFE = re.compile("[\\\\\0\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")


def _by_age(covered: str) -> str:
    columns = f"namespace, updated_at, key{covered}"
    return f"CREATE INDEX surestep_items_by_age ON surestep_items ({columns})"


def _statements(text: str, blob: str) -> list[str]:
    return [
        f"CREATE TABLE surestep_items (namespace {text} NOT NULL, key {text} NOT NULL, "
        "created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL, ttl BIGINT, expires_at BIGINT, "
        f"format TEXT NOT NULL, value {blob} NOT NULL, "
        f"vectors_id BIGINT, vectors {blob}, PRIMARY KEY (namespace, key))",
        "CREATE INDEX surestep_items_by_expiry ON surestep_items (expires_at) "
        "WHERE expires_at IS NOT NULL",
    ]


# SQLite keeps large values inside their rows, so a scan does better in the index.
_SQLITE_BY_AGE = _by_age(", expires_at, vectors_id")
_DROP_FACTS = "ALTER TABLE surestep_items DROP COLUMN facts"

SCHEMA = Schema(
    part="memories",
    version=2,
    statements={
        "sqlite": [*_statements("TEXT", "BLOB"), _SQLITE_BY_AGE],
        "postgres": [
            *_statements('TEXT COLLATE "C"', "BYTEA"),
            _by_age(""),
            # Vectors do not compress, and trying takes time.
            "ALTER TABLE surestep_items ALTER vectors SET STORAGE EXTERNAL",
        ],
    },
    langgraph_table=("store", "prefix"),
    upgrades={
        1: {
            "sqlite": ["DROP INDEX surestep_items_by_age", _DROP_FACTS, _SQLITE_BY_AGE],
            "postgres": [_DROP_FACTS],
        }
    },
)


class Row(NamedTuple):
    """One row. Times are in microseconds, counted from 1970 in UTC."""

    namespace: str
    key: str
    created_at: int
    updated_at: int
    ttl: int | None
    expires_at: int | None
    format: str
    value: bytes
    vectors_id: int | None
    """A digest of the vectors, by which a process can tell that it has fetched them already."""
    vectors: bytes | None


class Found(NamedTuple):
    """What a read needs of a row."""

    namespace: str
    key: str
    created_at: int
    updated_at: int
    ttl: int | None
    """None if there is nothing to renew: the row does not expire, or the read has renewed it."""
    format: str
    value: bytes


@frozen(kw_only=True)
class StoredItem:
    """An item with all that a store knows of it, as it is moved from one store to another."""

    namespace: Namespace
    key: str
    value: dict[str, Any]
    created_at: datetime
    """Like the other times, this is taken to be in UTC if it has no time zone."""
    updated_at: datetime
    ttl: float | None = None
    """The time to live in minutes, which a read starts again."""
    expires_at: datetime | None = None
    vectors: Sequence[Sequence[float]] = Factory(list)


def check_length(namespace: Namespace, key: str) -> None:
    """Refuse an address that Postgres could not index. All stores do, so that tests catch it."""
    text = f"{'.'.join(namespace)}.{key}"
    # No character is stored as more than six bytes.
    if 6 * len(text) <= _LONGEST_ADDRESS:
        return
    if (size := len(to_text(text).encode())) > _LONGEST_ADDRESS:
        raise ValueError(
            f"The item {reprlib.repr(key)} in {reprlib.repr(namespace)} was not stored. Its "
            f"namespace and key take {size:,} bytes together, and the limit is "
            f"{_LONGEST_ADDRESS:,}. Use a hash of the long text, and keep the text in the value."
        )


def to_text(text: str) -> str:
    """Escape what a database's text cannot hold."""
    return text if text.isprintable() and "\\" not in text else _UNSAFE.sub(_escape, text)


def from_text(text: str) -> str:
    return _ESCAPED.sub(_unescape, text) if "\\" in text else text


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16))


def to_path(namespace: Namespace) -> str:
    """End each label with a period, so that a path is a prefix of the paths below it."""
    try:
        return _to_path(namespace)
    except TypeError:  # A list cannot be a cache key.
        return _to_path(checked(namespace))


@lru_cache(maxsize=1024)
def _to_path(namespace: Namespace) -> str:
    return to_text(".".join((*checked(namespace), "")))


@lru_cache(maxsize=1024)
def from_path(path: str) -> Namespace:
    return tuple(from_text(path).split(".")[:-1])


def past(path: str) -> str:
    """Return the first text after all the paths that begin with this one."""
    return path[:-1] + "/"


def to_time(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def from_time(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)
