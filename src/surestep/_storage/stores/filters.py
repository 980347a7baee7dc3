"""What a search filter means, in every built-in store."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS)
_NUMERAL = re.compile(r"[-+]?\.?\d")
LIKE = "like"  # The operator of a bare list or empty dict: the same shape, with matching members.

Test = Callable[[Any], bool]


class Condition(NamedTuple):
    """One thing that a filter asks of the field at ``path``. A missing field counts as None."""

    path: tuple[Any, ...]
    operator: str
    operand: Any


def conditions(wanted: Any, path: tuple[Any, ...] = ()) -> Iterator[Condition]:
    """Flatten a filter into the conditions that must all hold."""
    if isinstance(wanted, dict) and wanted:
        for name, part in wanted.items():
            if not path or not (isinstance(name, str) and name.startswith("$")):
                yield from conditions(part, (*path, name))
            elif name in _OPERATORS:
                yield Condition(path, name, part)
            else:
                raise ValueError(
                    f"Unsupported operator: {name}, in the filter on {path[0]!r}. "
                    f"Use one of {', '.join(_OPERATORS)}."
                )
    else:
        yield Condition(path, LIKE if isinstance(wanted, dict | list | tuple) else "$eq", wanted)


def matcher(wanted: Any, path: tuple[Any, ...] = ()) -> Test:
    """Make the test of whether a value, found at ``path``, passes a filter."""
    tests = [_test(condition, len(path)) for condition in conditions(wanted, path)]
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def as_number(value: Any) -> float | None:
    """Return the number that a value is or spells, if any."""
    if isinstance(value, (int, float)):
        return value
    if not (_NUMERAL.match(value) if isinstance(value, str) else isinstance(value, Number)):
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _test(condition: Condition, start: int) -> Test:
    holds = _comparison(condition)
    path = condition.path[start:]

    def test(value: Any) -> bool:
        for name in path:
            if type(value) is not dict and not isinstance(value, Mapping):
                return False
            value = value[name] if name in value else _dotted(value, name)
        try:
            return bool(holds(value))
        except (TypeError, ValueError, ArithmeticError):  # The values cannot be compared.
            return False

    return test


def _dotted(value: Any, name: Any) -> Any:
    """Read ``"a.b"`` as ``b`` within ``a``, for a value that has no field of that very name."""
    if not isinstance(name, str) or "." not in name:
        return None
    for step in name.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def _comparison(condition: Condition) -> Callable[[Any], Any]:
    path, name, operand = condition
    if name in ("$eq", "$ne"):
        compare: Callable[[Any, Any], Any] = operator.eq if name == "$eq" else operator.ne
        if isinstance(operand, int | float):  # So that 0.1 finds Decimal("0.1").
            return lambda value: compare(
                value if type(value) is int or isinstance(value, str) else as_number(value),
                operand,
            )
        return partial(compare, operand)
    if name == LIKE:
        if isinstance(operand, dict):
            return lambda value: isinstance(value, Mapping)
        members = [matcher(member, path) for member in operand]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(members)
            and all(test(member) for test, member in zip(members, value))
        )
    compare, number = _ORDERINGS[name], as_number(operand)
    if number is None:
        return lambda value: compare(value, operand)

    def compare_as_numbers(value: Any) -> Any:
        found = as_number(value)
        return compare(value, operand) if found is None else compare(found, number)

    return compare_as_numbers
