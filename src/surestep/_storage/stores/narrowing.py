"""SQL that rules out rows which cannot pass a filter. The filter itself is applied in Python.

The tests search the text of a value's JSON, which has no spaces. They may let through a row that
fails the filter, but never hold back a row that passes.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from surestep._storage.serializer.base import FORMAT
from surestep._storage.serializer.jsonplus import JsonPlusSerializer
from surestep._storage.stores.filters import LIKE, Condition, as_number, conditions
from surestep._storage.stores.table import TAG


class Clause(NamedTuple):
    """More tests for a ``WHERE``, each beginning with ``AND``."""

    sql: str = ""
    params: tuple[Any, ...] = ()


class Syntax(NamedTuple):
    place: str
    """SQL for the position of the bytes ``{part}`` in ``{whole}``, from 1, or else 0."""
    number: str
    """SQL for the JSON number with which the bytes ``{}`` begin."""
    digits: str
    """The bytes with which a number can begin."""

    def contains(self, whole: str = "value", part: str = "?") -> str:
        return f"{self.place.format(whole=whole, part=part)} > 0"


SQLITE = Syntax("instr({whole}, {part})", "CAST({} AS REAL)", "CAST('-0123456789' AS BLOB)")
POSTGRES = Syntax(
    "position({part} IN {whole})",
    "split_part(replace(encode({}, 'escape'), '}}', ','), ',', 1)::float8",
    "'-0123456789'::bytea",
)

_MOST_TESTS = 8  # More would rule out few more rows.
_LARGEST = 10**15  # A larger number may be written with an exponent, or be rounded.
# For each operator, SQL that turns (stored number - operand) into the distance from passing.
_EXCESS = {"$eq": "abs({})", "$lt": "{}", "$lte": "{}", "$gt": "-({})", "$gte": "-({})"}
_WORD = re.compile(r"\w\Z")
_SERDE = JsonPlusSerializer()

_Test = tuple[str, tuple[Any, ...]]


def narrowing(filter: dict[str, Any] | None, syntax: Syntax) -> Clause:
    """Rule out the rows whose value is plain JSON, and lacks something that ``filter`` needs.

    A value with a tag always passes, since an enum or a Decimal may equal a value that is written
    differently. An encrypted value always passes too.
    """
    wanted = conditions(filter) if filter else ()
    tests = list(islice((test for each in wanted for test in _tests(each, syntax)), _MOST_TESTS))
    if not tests:
        return Clause()
    passes = " AND ".join(f"({sql})" for sql, _ in tests)
    return Clause(
        f" AND CASE WHEN format = '{FORMAT}' THEN {passes} OR {syntax.contains()} ELSE true END",
        (*(param for _, params in tests for param in params), TAG),
    )


def _tests(condition: Condition, syntax: Syntax) -> Iterator[_Test]:
    path, operator, operand = condition
    if type(name := path[-1]) is not str:
        return
    # The filter "a.b" finds the field "a.b", and the field "b" of "a". Both end the same way.
    field = _json(name.rpartition(".")[2])[1 if "." in name else 0 :] + b":"
    choices = []
    if operator == "$eq":
        choices = [[field + text for text in _spellings(operand)]]
    elif operator == LIKE and not isinstance(operand, dict):
        choices = list(map(_spellings, operand))
    for texts in filter(None, choices):
        yield " OR ".join([syntax.contains()] * len(texts)), tuple(texts)
    # After a name that ends in a letter or a digit, a quote and a colon cannot be part of a string.
    if operator not in _EXCESS or not _WORD.search(name):
        return
    number = None if operator == "$eq" and type(operand) not in (int, float) else as_number(operand)
    if number is not None and abs(number) < _LARGEST:
        yield _compared(field, operator, number, syntax)


def _spellings(value: Any) -> list[bytes]:
    """Return the possible beginnings of the JSON of any value that equals ``value``, if known."""
    if type(value) is str:
        return [_json(value)]
    if type(value) not in (bool, int, float) or not abs(value) < _LARGEST:
        return []
    if value in (0, 1):
        return [b"true", b"1"] if value else [b"false", b"0", b"-0"]
    return [_json(int(value) if value == int(value) else value)]


def _compared(field: bytes, operator: str, bound: float, syntax: Syntax) -> _Test:
    """Rule out a row that lacks the field, or has it only once, with a number that fails."""
    start = f"nullif({syntax.place.format(whole='value', part='?')}, 0) + {len(field)}"
    is_number = syntax.contains(syntax.digits, f"substr(value, {start}, 1)")
    excess = _EXCESS[operator].format(f"{syntax.number.format(f'substr(value, {start}, 32)')} - ?")
    recurs = syntax.contains(f"substr(value, {start})")
    slack = 1e-9 * (1 + abs(bound))  # SQLite may read a number's last digit wrongly.
    return (
        f"CASE WHEN {is_number} THEN {excess} < ? OR {recurs} ELSE {syntax.contains()} END",
        (field, field, float(bound), slack, field, field, field),
    )


def _json(value: Any) -> bytes:
    return _SERDE.dumps_typed(value)[1]
