"""What a graph's own code remembers in the process, outside the state.

One run would leave such data to the next and hide a race, and a pretended crash would not lose it.
Only plain data is touched: variables that the user's functions name, the attributes of a node
that is an object, and the lists, dicts and sets in those. Other objects may be live clients.
"""

from __future__ import annotations

import inspect
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from surestep._engine.program import Program
from surestep.testing._code import actions_within, is_users, names_in, parts_of

_CONTAINERS = (list, dict, set, deque, defaultdict, OrderedDict, Counter)
_LIMIT = 10_000


@attrs.frozen
class _Place:
    name: str
    read: Callable[[], list[Any]]
    write: Callable[[], None]
    first: list[Any]

    def has_changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.first) or not all(map(operator.is_, now, self.first))


class Memory:
    """Notes the values of a graph's variables, so that they can be put back."""

    def __init__(self, graph: Program | None) -> None:
        self._places: dict[object, _Place] = {}
        for action in actions_within(graph) if graph else ():
            owner = getattr(action.source, "__self__", action.source)
            if is_users(type(owner)) and hasattr(owner, "__dict__"):
                self._note_contents(type(owner).__name__, vars(owner))
            for part in parts_of(action.source):
                if inspect.isfunction(part) and is_users(part):
                    self._note_variables(part)

    def changed(self) -> list[str]:
        return list({place.name: None for place in self._places.values() if place.has_changed()})

    def restore(self) -> None:
        for place in self._places.values():
            if place.has_changed():
                place.write()

    def _note_variables(self, function: Any) -> None:
        scope = function.__globals__
        for name in sorted(names_in(function.__code__) & scope.keys()):
            self._note(name, (id(scope), name), partial(scope.get, name), scope.__setitem__, name)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # not assigned yet
                read = partial(getattr, cell, "cell_contents")
                self._note(name, id(cell), read, setattr, cell, "cell_contents")

    def _note(
        self, name: str, key: object, read: Callable[[], Any], write: Any, *where: Any
    ) -> None:
        if key not in self._places and not name.startswith("__"):
            value = read()
            put_back = partial(write, *where, value)
            self._places[key] = _Place(name, lambda: [read()], put_back, [value])
            self._note_contents(name, value)

    def _note_contents(self, name: str, value: Any) -> None:
        todo = deque([value])
        while todo and len(self._places) < _LIMIT:
            found = todo.popleft()
            if type(found) in _CONTAINERS and id(found) not in self._places:
                read = partial(_items, found)
                put_back = partial(_refill, found, found.copy())
                self._places[id(found)] = place = _Place(name, read, put_back, read())
                todo += place.first


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list | deque) else container.update)(contents)
