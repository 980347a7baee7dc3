"""Filters in SQL, over values that the database cannot read.

Beside each value lie its *facts*: one line of ASCII, with a word or two for each field. A word is
a digest of the field's path, then a letter and what that letter calls for, then a space:

- ``n`` and 16 hex digits, which sort as the number does that the field is or spells;
- ``s`` and the start of a string in hex, with a digest of the whole if that is longer;
- ``l`` and a digest of a list's length and its first few strings and numbers;
- ``o``, for anything else but None.

Substring tests on that line are the same in every dialect, and no text of the user's is in it.
They never reject an item that the filter accepts. Where they may accept too many, or there are
none for a condition, the caller must check the values themselves.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from hashlib import blake2b
from typing import Any, NamedTuple

from surestep._storage.stores.filters import Condition, as_number, conditions

_DEPTH = 3
_MEMBERS = 8
_START = 32  # Bytes of a string.
_SIGNS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_DOUBLE = struct.Struct(">d")


class Clause(NamedTuple):
    """A test in SQL. If it is ``exact``, it accepts only what the filter does."""

    sql: str
    params: tuple[Any, ...]
    exact: bool


def facts(value: Mapping[Any, Any], above: str = "", depth: int = _DEPTH) -> str:
    """Give the facts of a value."""
    words = []
    for name, part in value.items():
        if part is None or not isinstance(name, str):
            continue
        field = _field(above, name)
        if isinstance(part, (list, tuple)):
            words.append(f"{field}l{_members(part)} ")
            continue
        number = as_number(part)
        if is_number := number is not None and number == number:
            words.append(f"{field}n{_sortable(number)} ")
        if isinstance(part, str):
            words.append(f"{field}s{_string(part)} ")
        elif not is_number:
            words.append(f"{field}o ")
            if depth > 1 and isinstance(part, Mapping):
                words.append(facts(part, field, depth - 1))
    return "".join(words)


def narrowing(filter: dict[str, Any], place: str) -> Clause:
    """Translate a filter. ``place`` is the dialect's SQL for where ``?`` lies in ``facts``."""
    clauses = [_clause(condition, place) for condition in conditions(filter)]
    return Clause(
        "".join(f" AND ({clause.sql})" for clause in clauses if clause),
        tuple(param for clause in clauses if clause for param in clause.params),
        all(clause and clause.exact for clause in clauses),
    )


def _clause(condition: Condition, place: str) -> Clause | None:
    path, operator, operand = condition
    if not all(isinstance(name, str) for name in path):
        return None
    if len(path) == 1 and "." not in path[0]:
        return _test(_field("", path[0]), operator, operand, place)
    # Facts do not tell a missing field from a missing parent, so they can only confirm one.
    if operator == "$ne" or operand is None or any("." in name for name in path[1:]):
        return None
    readings = {path, (*path[0].split("."), *path[1:])}
    if max(map(len, readings)) > _DEPTH:
        return None
    tests = [_test(reduce(_field, names, ""), operator, operand, place) for names in readings]
    if not all(tests):
        return None
    return Clause(
        " OR ".join(f"({test.sql})" for test in tests if test),
        tuple(param for test in tests if test for param in test.params),
        len(tests) == 1 and all(test and test.exact for test in tests),
    )


def _test(field: str, operator: str, operand: Any, place: str) -> Clause | None:
    is_number = type(operand) in (int, float, bool) and abs(operand) < 2**53
    if operator in _SIGNS:
        sign = _SIGNS[operator]
        if is_number:
            return _ordering(f"{field}n", sign, _sortable(operand), place, exact=True)
        if type(operand) is str and as_number(operand) is None:
            start = _string(operand)[: 2 * _START]
            return _ordering(f"{field}s", f"{sign[0]}=", start, place, exact=False)
        return None
    params: tuple[str, ...]
    if isinstance(operand, list | tuple) and operator != "$ne":
        if any(isinstance(member, dict) for member in operand):  # It may hold operators.
            return None
        return Clause(f"{place} > 0", (f"{field}l{_members(operand)} ",), exact=False)
    if operator not in ("$eq", "$ne"):
        return None
    if operand is None:
        sql, params = f"{place} = 0", (field,)
    elif type(operand) is str:
        sql, params = f"{place} > 0", (f"{field}s{_string(operand)} ",)
    elif is_number:
        sql, params = f"{place} > 0 AND {place} = 0", (f"{field}n{_sortable(operand)}", f"{field}s")
    else:
        return None
    return Clause(sql if operator == "$eq" else f"NOT ({sql})", params, exact=True)


def _ordering(word: str, sign: str, bound: str, place: str, *, exact: bool) -> Clause:
    found = f"substr(facts, NULLIF({place}, 0) + {len(word)}, {len(bound)})"
    return Clause(f"{found} {sign} ?", (word, bound), exact)


@lru_cache(maxsize=4096)
def _field(above: str, name: str) -> str:
    return "#" + blake2b(_bytes(f"{above} {name}"), digest_size=8).hexdigest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _string(text: str) -> str:
    whole = _bytes(text)
    if len(whole) <= _START:
        return whole.hex()
    return whole[:_START].hex() + blake2b(whole, digest_size=12).hexdigest()


def _members(members: Sequence[Any]) -> str:
    known = [str(len(members))]
    for member in members[:_MEMBERS]:
        if isinstance(member, str):
            known.append(member)
        elif (number := as_number(member)) is not None:
            known.append(_sortable(number))
    return blake2b(_bytes(" ".join(known)), digest_size=6).hexdigest()


def _sortable(number: float) -> str:
    try:
        bits = int.from_bytes(_DOUBLE.pack(number + 0.0))  # Adding turns -0.0 into 0.0.
    except OverflowError:
        return _sortable(math.inf if number > 0 else -math.inf)
    return f"{bits ^ ((1 << 64) - 1 if bits >> 63 else 1 << 63):016x}"
