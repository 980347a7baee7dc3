"""Filters on JSON, which work the same in Python, SQLite and Postgres.

A *term* is the digest of one fact about an object: that the value at some path equals something,
or is a list that includes something. A record is stored with the terms of its metadata, and a
filter names the terms that must be among them. So no client's key ever reaches the SQL.
"""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any

import attrs

from surestep._storage.sql.database import Statement
from surestep.server._errors import Refusal, log

MAX_TERMS = 200

_canonical = json.JSONEncoder(sort_keys=True, default=str).encode


def _term(path: tuple[str, ...], relation: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    fact = _canonical([path, relation, value]).encode()
    return b64encode(blake2b(fact, digest_size=15).digest()).decode()


def terms_of(record: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the term of each fact about a record."""
    for key, value in record.items():
        here = (*path, key)
        if not path or not isinstance(value, dict | list):
            yield _term(here, "equals", value)
        if isinstance(value, dict):
            yield from terms_of(value, here)
        elif isinstance(value, list):
            yield from (_term(here, "includes", item) for item in value)


@attrs.frozen
class Filter:
    terms: tuple[str, ...] = ()
    choices: tuple[tuple[Filter, ...], ...] = ()
    """Of each group, at least one filter must hold. So an empty group matches nothing."""

    def __and__(self, other: Filter) -> Filter:
        return Filter(self.terms + other.terms, self.choices + other.choices)

    def matches(self, record: Mapping[str, Any]) -> bool:
        return self is EVERYTHING or self._holds(set(terms_of(record)))

    def _holds(self, facts: set[str]) -> bool:
        chosen = (any(one._holds(facts) for one in group) for group in self.choices)
        return facts.issuperset(self.terms) and all(chosen)

    def condition(self, column: str = "terms") -> Statement:
        parts, params = [f"has_text({column}, ?) > 0"] * len(self.terms), [*self.terms]
        for group in self.choices:
            conditions = [one.condition(column) for one in group]
            parts.append(f"({' OR '.join(sql for sql, _ in conditions) or 'FALSE'})")
            params += [param for _, its_params in conditions for param in its_params]
        if len(params) > MAX_TERMS:
            raise Refusal(422, f"A filter may have at most {MAX_TERMS} conditions.")
        return f"({' AND '.join(parts) or 'TRUE'})", params


EVERYTHING, NOTHING = Filter(), Filter((), ((),))


def search_filter(wanted: Mapping[str, Any], path: tuple[str, ...] = ()) -> Filter:
    """Return the filter for records that contain ``wanted``, at any depth."""
    terms: list[str] = []
    for key, value in wanted.items():
        here = (*path, key)
        if isinstance(value, dict):
            terms += search_filter(value, here).terms
        elif isinstance(value, list):
            terms += [_term(here, "includes", item) for item in value]
        else:
            terms.append(_term(here, "equals", value))
    return Filter(tuple(terms))


def empty_parts_filter(wanted: Mapping[str, Any]) -> Filter:
    """Match exactly each value that is, or holds, an empty list or dict.

    To `search_filter`, every record contains such a part. A handler that narrows a search to the
    teams of a user who has none must not show that user everything.
    """

    def has_empty_part(value: Any) -> bool:
        if isinstance(value, dict):
            return not value or any(map(has_empty_part, value.values()))
        return isinstance(value, list) and not value

    return Filter(tuple(_term((k,), "equals", v) for k, v in wanted.items() if has_empty_part(v)))


def auth_filter(result: Any) -> Filter:
    """Return the filter that an auth handler's result describes, or refuse the request."""
    if result is None or result is True or result == {}:
        return EVERYTHING
    if result is not False:
        try:
            return _read_rule(result)
        except ValueError as error:
            log.error("An auth handler's result is not understood, and so refuses: %s", error)
    raise Refusal(403, "Forbidden.")


def _read_rule(rule: Any) -> Filter:
    if not (isinstance(rule, Mapping) and rule):
        raise ValueError(f"expected None, a bool or a dict with keys, not a {type(rule).__name__}")
    found = Filter()
    for key, condition in rule.items():
        if key == "$or" and isinstance(condition, list):
            found &= Filter((), (tuple(map(_read_rule, condition)),))
        elif key == "$and" and isinstance(condition, list) and condition:
            found &= Filter((), tuple((_read_rule(part),) for part in condition))
        elif not isinstance(key, str) or key.startswith("$"):
            raise ValueError(f"{key!r} is no key of metadata, nor $or or $and with a list")
        elif isinstance(condition, dict) and any(str(k).startswith("$") for k in condition):
            for operator, value in condition.items():
                found &= _read_condition(key, operator, value)
        else:
            found &= _read_condition(key, "$eq", condition)
    return found


def _read_condition(key: str, operator: str, value: Any) -> Filter:
    if operator == "$eq":
        return Filter((_term((key,), "equals", value),))
    if operator != "$contains":
        raise ValueError(f"a condition can use $eq and $contains, but not {operator}")
    items = value if isinstance(value, list) else [value]
    return Filter(tuple(_term((key,), "includes", item) for item in items)) if items else NOTHING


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
