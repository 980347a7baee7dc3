"""Filters on JSON, which work the same in Python, SQLite and Postgres.

A *term* is the digest of one fact about an object: that the value at some path equals something,
or is a list that includes something. A record is stored with the terms of its metadata, and a
filter is a list of terms that must all be among them. So no client's key ever reaches the SQL.
"""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any

Terms = list[str]

_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


def _term(path: tuple[str, ...], relation: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    fact = _canonical([path, relation, value]).encode()
    return b64encode(blake2b(fact, digest_size=15).digest()).decode()


def terms_of(record: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield all that is true of a record."""
    for key, value in record.items():
        here = (*path, key)
        if not path or not isinstance(value, dict | list):
            yield _term(here, "equals", value)
        if isinstance(value, dict):
            yield from terms_of(value, here)
        elif isinstance(value, list):
            yield from (_term(here, "includes", item) for item in value)


def search_terms(wanted: Mapping[str, Any], path: tuple[str, ...] = ()) -> Terms:
    """Return the filter for records that contain ``wanted``, at any depth."""
    terms = []
    for key, value in wanted.items():
        here = (*path, key)
        if isinstance(value, dict):
            terms += search_terms(value, here)
        elif isinstance(value, list):
            terms += [_term(here, "includes", item) for item in value]
        else:
            terms.append(_term(here, "equals", value))
    return terms


def auth_terms(rule: Mapping[str, Any]) -> Terms:
    """Return the filter that an auth handler's result describes."""
    terms = []
    for key, condition in rule.items():
        has_operator = isinstance(condition, dict) and any(k.startswith("$") for k in condition)
        for operator, value in (condition if has_operator else {"$eq": condition}).items():
            if operator == "$eq":
                terms.append(_term((key,), "equals", value))
            elif operator == "$contains":
                items = value if isinstance(value, list) else [value]
                terms += [_term((key,), "includes", item) for item in items]
            else:
                raise ValueError(f"An auth filter can use $eq and $contains, but not {operator}.")
        if key.startswith("$"):
            raise ValueError(f"An auth filter's keys are those of the metadata, not {key}.")
    return terms


def matches(record: Mapping[str, Any], terms: Terms) -> bool:
    return not terms or set(terms_of(record)).issuperset(terms)


def contains(value: Any, wanted: Any) -> bool:
    """Tell whether ``wanted`` is a part of a JSON value, as Postgres's ``@>`` does."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            key in value and contains(value[key], part) for key, part in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and all(
            any(contains(item, part) for item in value) for part in wanted
        )
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def scalars(values: Any) -> dict[str, Any]:
    """Return the part of a state that is indexed: its top-level texts, numbers and nulls."""
    items = values.items() if isinstance(values, dict) else ()
    return {key: value for key, value in items if isinstance(value, str | int | float | None)}
