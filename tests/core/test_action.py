"""Which parameters a node is given, and which routers may stay on the event loop."""

import functools
from typing import TYPE_CHECKING

import pytest

from surestep._core.action import annotations_of, is_async, name_of, wanted_by
from surestep.config import RunnableConfig
from surestep.errors import NodeError
from surestep.store.base import BaseStore
from surestep.types import StreamWriter

if TYPE_CHECKING:
    from decimal import Decimal


def bare(state, config, writer, store, runtime, previous, error): ...
def typed(state, config: RunnableConfig | None = None, *, store: BaseStore | None = None): ...
def postponed(state, writer: "StreamWriter" = print, error: "NodeError | None" = None): ...
def the_users_own(state, config: int = 3, store: str = "shop", error=None): ...
def not_by_keyword(state, config, /, *store, **runtime): ...


@functools.wraps(typed)
def decorated(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (bare, ("config", "writer", "store", "runtime", "previous", "error")),
        (typed, ("config", "store")),
        (decorated, ("config", "store")),
        (functools.partial(typed, store=None), ("config",)),
        (postponed, ("writer", "error")),
        (the_users_own, ()),
        (not_by_keyword, ()),
        (lambda config: None, ()),
        (max, ()),
    ],
)
def test_injected_parameters(function, wanted):
    assert wanted_by(function) == wanted


class Agent:
    async def __call__(self, state: dict) -> list: ...


def test_callable_objects_and_partials_are_looked_into():
    assert is_async(Agent()) and is_async(functools.partial(Agent().__call__))
    assert not is_async(functools.partial(typed))
    assert (name_of(Agent()), name_of(functools.partial(typed))) == ("Agent", "typed")
    assert annotations_of(Agent()) == (dict, list)


def test_annotation_that_exists_only_for_type_checkers_is_passed_over():
    def node(state: "Decimal") -> dict: ...

    assert annotations_of(node) == (None, None)
