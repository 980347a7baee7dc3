"""Checks the laws that a reducer should obey, on values that Hypothesis makes up."""

from __future__ import annotations

import inspect
import types
import warnings
from collections import abc
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs

from surestep._core.action import name_of
from surestep._core.schema import read_schema
from surestep._extras import needs_extra
from surestep.channels import DeltaChannel
from surestep.channels.base import MISSING
from surestep.testing._values import fresh_copy, picture

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Reducer = Callable[[Any, Any], Any]


def check_reducer(
    reducer: Reducer,
    values: SearchStrategy[Any],
    *,
    updates: SearchStrategy[Any] | None = None,
    commutative: bool = False,
    idempotent: bool = False,
    max_examples: int = 200,
) -> None:
    """Check that a reducer is associative, never raises, and leaves its update unchanged.

    Args:
        reducer: A function of the current value and an update.
        values: A Hypothesis strategy for both.
        updates: A strategy for updates, if they are of another type than values. Two such
            updates cannot be combined, so associativity is then not checked.
        commutative: Also check that the order of two updates makes no difference. Unless
            ``updates`` is given, that includes the case in which the first becomes the value.
        idempotent: Also check that an update which comes twice counts once.
        max_examples: How many cases to try. They are the same each time.

    Raises:
        AssertionError: With the smallest case that breaks a law.
    """
    alike = updates is None
    laws = _Laws(reducer, alike, commutative, idempotent, starts_from_update=alike)
    _search(laws, values, updates, max_examples)


def _search(
    laws: _Laws, values: SearchStrategy[Any], updates: SearchStrategy[Any] | None, max_examples: int
) -> None:
    with needs_extra("testing", "check_reducer"):
        from hypothesis import HealthCheck, find, settings, strategies
        from hypothesis.errors import NoSuchExample

    if not isinstance(values, strategies.SearchStrategy):
        make = "sampled_from" if isinstance(values, list | tuple) else "from_type"
        raise TypeError(f"values must be a Hypothesis strategy, such as st.{make}({values!r}).")
    updates = values if updates is None else updates
    how = settings(
        max_examples=max_examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with suppress(NoSuchExample):
        cases = strategies.tuples(values, updates, updates)
        raise AssertionError(laws.broken_by(find(cases, laws.broken_by, settings=how)))  # type: ignore[arg-type]


class CheckedKeys(list[str]):
    """The keys whose reducers `check_reducers` has checked."""

    def __init__(self) -> None:
        self.unchecked: dict[str, str] = {}
        """The other keys that have reducers, each with the reason."""


def check_reducers(
    schema: Any,
    *,
    values: Mapping[str, SearchStrategy[Any]] | None = None,
    updates: Mapping[str, SearchStrategy[Any]] | None = None,
    commutative: Collection[str] = (),
    idempotent: Collection[str] = (),
    max_examples: int = 200,
) -> CheckedKeys:
    """`check_reducer` each key of a state class, with values made from the key's annotation.

    Updates are of the key's type, unless the reducer's own annotations say otherwise.
    A plain list is filled with messages if ``add_messages`` or the key's name calls for them.

    Args:
        schema: A state class.
        values: Strategies by key, where the annotation says too little or allows too much.
        updates: Strategies by key, for reducers whose updates are of another type.
        commutative: The keys for which the order of updates must make no difference.
        idempotent: The keys for which an update that comes twice must count once.
        max_examples: How many cases to try for each key.

    Returns:
        The keys that were checked. Any others with reducers are in its ``unchecked``, and are
        warned of.

    Raises:
        TypeError: The state has reducers, and none of them could be checked.
    """
    with needs_extra("testing", "check_reducers"):
        from hypothesis.errors import InvalidArgument, Unsatisfiable

        from surestep.testing._strategies import CHATS, strategy_for

    if not (isinstance(schema, type) or get_origin(schema)):
        raise TypeError(f"check_reducers takes a state class, not a {type(schema).__name__}.")
    values, updates = values or {}, updates or {}
    channels = {
        key: channel for key, channel in read_schema(schema).channels.items() if channel.reducer
    }
    if unknown := {*values, *updates, *commutative, *idempotent} - channels.keys():
        raise ValueError(
            f"{min(unknown)!r} is not among the keys that have reducers, {list(channels)}."
        )
    checked = CheckedKeys()
    for key, channel in channels.items():
        assert channel.reducer
        if isinstance(channel, DeltaChannel):
            checked.unchecked[key] = "A DeltaChannel's reducer takes its updates in batches."
            continue
        is_untyped = _kinds(channel.typ) == {list} and get_args(channel.typ) in ((), (Any,))
        is_chat = bool(channel.prepare) or (is_untyped and "message" in key.lower())
        other = None if channel.prepare else _update_type(channel.reducer, channel.typ)
        try:
            own = values[key] if key in values else CHATS if is_chat else strategy_for(channel.typ)
            given = updates[key] if key in updates else other and strategy_for(other)
            default = channel.default() if channel.default else None
            laws = _Laws(
                channel.reducer,
                associative=given is None,
                commutative=key in commutative,
                idempotent=key in idempotent,
                starts_from_update=channel.value is MISSING and default is None,
            )
            _search(laws, own, given, max_examples)
        except AssertionError as error:
            raise AssertionError(
                f"At key {key!r}, {error}\nIf the key never meets such values, pass a strategy for "
                f"those that it does: values={{{key!r}: ...}} or updates={{{key!r}: ...}}."
            ) from None
        except (InvalidArgument, Unsatisfiable, NameError):
            checked.unchecked[key] = (
                f"Values of {channel.typ} cannot be made up. Pass a strategy: "
                f"values={{{key!r}: ...}}."
            )
        else:
            checked.append(key)
    if checked.unchecked:
        reasons = " ".join(
            f"Key {key!r} was not checked. {it}" for key, it in checked.unchecked.items()
        )
        if not checked:
            raise TypeError(reasons)
        warnings.warn(reasons, stacklevel=2)
    return checked


def _update_type(reducer: Reducer, value: Any) -> Any:
    """Return the type of a reducer's updates, if it declares one that is not its values'."""
    try:
        hints = get_type_hints(reducer)
        first, second = (hints.get(name) for name in [*inspect.signature(reducer).parameters][:2])
    except (NameError, TypeError, ValueError):
        return None
    if second in (None, first, Any) or isinstance(second, TypeVar):
        return None
    return None if _kinds(second) & _kinds(first or value) - {type(None)} else second


def _kinds(hint: Any) -> set[Any]:
    options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    kinds = {get_origin(option) or option for option in options}
    return {list if kind in (abc.Sequence, abc.Iterable) else kind for kind in kinds}


@attrs.frozen
class _Call:
    """A call of the reducer, on values or on other calls."""

    left: Any
    right: Any


class _Broken(Exception):
    pass


@attrs.frozen
class _Laws:
    _reducer: Reducer
    _associative: bool
    _commutative: bool
    _idempotent: bool
    _starts_from_update: bool
    """Whether the key may have no empty value, so that its first update becomes its value."""

    @property
    def _name(self) -> str:
        return name_of(self._reducer).replace("<lambda>", "reducer")

    def broken_by(self, case: tuple[Any, Any, Any]) -> str | None:
        """Return the story of the first law that a value and two updates break."""
        a, b, c = case
        once, in_turn = _Call(a, b), _Call(_Call(a, b), c)
        try:
            # Two calls as well: a reducer may return the update itself, and change it next time.
            self._leaves_updates(once)
            self._leaves_updates(in_turn)
            if self._associative:
                why = "Two updates give one result in turn, and another if a node or a subgraph "
                self._agree("associative", in_turn, _Call(a, _Call(b, c)), why + "combines them.")
            if self._commutative:
                why = "The result depends on the order of updates, and so on the names of nodes."
                self._agree("commutative", in_turn, _Call(_Call(a, c), b), why)
                if self._starts_from_update:
                    why = f"A key with no empty value starts from its first update. {why}"
                    self._agree("commutative", _Call(b, c), _Call(c, b), why)
            if self._idempotent:
                why = "An update that is sent twice counts twice."
                self._agree("idempotent", once, _Call(once, b), why)
        except _Broken as story:
            return str(story)
        return None

    def _leaves_updates(self, call: _Call) -> None:
        given: list[tuple[Any, Any]] = []
        self._work_out(call, given)
        for original, update in given:
            if picture(update) != picture(original):
                raise _Broken(
                    f"{self._name} changes the update that it is given.\n\n"
                    f"  {self._text(call)} turns {original!r} into {update!r}\n\n"
                    "The node that returned it, a stream or a saver may still hold that object. "
                    "Build a new value."
                )

    def _agree(self, law: str, one: _Call, other: _Call, why: str) -> None:
        first, second = self._work_out(one, []), self._work_out(other, [])
        if picture(first) != picture(second) and (first == second) is not True:
            raise _Broken(
                f"{self._name} is not {law}.\n\n  {self._text(one)} == {first!r}\n"
                f"  {self._text(other)} == {second!r}\n\n{why}"
            )

    def _work_out(self, term: Any, given: list[tuple[Any, Any]]) -> Any:
        """Return a term's value. Add to ``given`` each update, and the copy that stood for it."""
        if not isinstance(term, _Call):
            return fresh_copy(term)
        left, right = self._work_out(term.left, given), self._work_out(term.right, given)
        given.append((term.right, right))
        try:
            return self._reducer(left, right)
        except Exception as error:
            raise _Broken(
                f"{self._name} fails.\n\n  {self._text(term)} raises {error!r}\n\n"
                "The step would fail, and fail again each time that the thread is continued."
            ) from error

    def _text(self, term: Any) -> str:
        if isinstance(term, _Call):
            return f"{self._name}({self._text(term.left)}, {self._text(term.right)})"
        return repr(term)
