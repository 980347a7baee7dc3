"""Hypothesis strategies for the types of state keys.

Values are few and small, so that two of them often share a key or an item, which is where
reducers go wrong. Floats are those whose sums are exact: rounding is no reducer's fault.
"""

from __future__ import annotations

import types
from collections import Counter, abc
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

from hypothesis import strategies as st
from typing_extensions import NotRequired, ReadOnly, Required, is_typeddict  # noqa: UP035

from surestep._core.schema import fields_of
from surestep._messages.classes import to_message
from surestep._values.records import is_record_class

_TEXT = st.text("ab", max_size=2)
_SCALARS: dict[Any, st.SearchStrategy[Any]] = {
    str: _TEXT,
    int: st.integers(-9, 9),
    float: st.integers(-16, 16).map(lambda quarters: quarters / 4),
    Any: _TEXT,
    object: _TEXT,
}
_SIZE = 3
_ROLES = {
    "user": "HumanMessage",
    "assistant": "AIMessage",
    "system": "SystemMessage",
    "tool": "ToolMessage",
}


def _message(role: str, content: str, id: str) -> Any:
    extras = {"tool_call_id": "call"} if role == "tool" else {}
    return to_message({"role": role, "content": content, "id": id, **extras})


def _messages(roles: list[str]) -> st.SearchStrategy[Any]:
    return st.builds(_message, st.sampled_from(roles), _TEXT, st.sampled_from("123"))


_MESSAGES = _messages([*_ROLES])
CHATS = st.lists(_MESSAGES, max_size=_SIZE)


def strategy_for(hint: Any, around: tuple[Any, ...] = ()) -> st.SearchStrategy[Any]:
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hint in around:  # a record that holds its own kind: let the lists in it be empty
        return st.nothing()

    def part(index: int) -> st.SearchStrategy[Any]:
        return strategy_for(arguments[index] if arguments else Any, around)

    if kind in (Annotated, Required, NotRequired, ReadOnly):
        return part(0)
    if isinstance(kind, TypeVar) or kind in _SCALARS:
        return _SCALARS.get(kind, _TEXT)
    if _is_message_class(kind):
        return _messages_of(kind)
    if kind in (Union, types.UnionType):
        # LangChain's unions also name the many forms from which a message can be made.
        if any(
            _is_message_class(get_args(it)[0] if get_origin(it) is Annotated else it)
            for it in arguments
        ):
            return _MESSAGES | st.none() if type(None) in arguments else _MESSAGES
        return st.one_of([part(index) for index in range(len(arguments))])
    if kind in (list, abc.Sequence, abc.MutableSequence, abc.Iterable):
        return _lists(part(0))
    if kind in (set, frozenset, abc.Set, abc.MutableSet):
        return _lists(part(0)).map(frozenset if kind is frozenset else set)
    if kind in (dict, abc.Mapping, abc.MutableMapping):
        return _lists(st.tuples(part(0), part(1))).map(dict)
    if kind is Counter:
        return _lists(part(0)).map(Counter)
    if is_typeddict(kind):
        fields = {k: strategy_for(v, (*around, hint)) for k, v in get_type_hints(kind).items()}
        optional = {key: fields.pop(key) for key in sorted(kind.__optional_keys__)}
        return st.fixed_dictionaries(fields, optional=optional)
    if is_record_class(kind):
        fields = {name: strategy_for(typ, (*around, hint)) for name, typ, _ in fields_of(kind)}
        return st.fixed_dictionaries(fields).map(lambda given: _instance(kind, given)).filter(_made)
    return st.from_type(hint)


def _is_message_class(kind: Any) -> bool:
    return isinstance(kind, type) and any(base.__name__ == "BaseMessage" for base in kind.__mro__)


def _messages_of(kind: type) -> st.SearchStrategy[Any]:
    """Make messages of a class, where it is one of the usual ones, and otherwise of any."""
    roles = [role for role, name in _ROLES.items() if name == kind.__name__]
    return _messages(roles) if roles else _MESSAGES


def _lists(items: st.SearchStrategy[Any]) -> st.SearchStrategy[list[Any]]:
    return st.builds(list) if items.is_empty else st.lists(items, max_size=_SIZE)


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    try:
        return kind(**fields)
    except (TypeError, ValueError):  # its own validation
        return None


def _made(instance: Any) -> bool:
    return instance is not None
