"""What is read from the signature of a node, and how cheaply."""

import functools
import inspect
from typing import Any, Optional, TypedDict

import pytest

from surestep._core.action import action_of, annotations_of, wanted_by
from tests.support.graphs import chain


class ShopConfig(TypedDict):
    currency: str


@pytest.mark.parametrize(
    ("annotation", "is_given"),
    [
        # The first three are how `RunnableConfig` reads without langchain-core.
        (dict[str, Any], True),
        (dict[str, Any] | None, True),
        (Optional[dict[str, Any]], True),  # noqa: UP045
        (list[dict[str, Any]], False),
        (ShopConfig, False),
    ],
)
def test_config_with_a_default_is_given_only_if_it_has_the_type_of_the_runs(annotation, is_given):
    def node(state, config: annotation = None): ...

    assert wanted_by(node) == (("config",) if is_given else ())


def test_first_parameter_is_the_state_whatever_its_name():
    graph = chain(a=lambda store: {"log": [store["value"]]}).compile()
    assert graph.invoke({"value": 1})["log"] == [1]


class Shop:
    def sell(self, state: dict) -> list: ...


def sell(state: dict) -> list: ...
async def sell_later(state: dict) -> list: ...
def takes_nothing() -> list: ...


@functools.wraps(sell)
def decorated(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("function", "types"),
    [(Shop().sell, (dict, list)), (decorated, (dict, list)), (takes_nothing, (None, list))],
)
def test_types_of_the_state_and_of_the_result(function, types):
    assert annotations_of(function) == types


@pytest.mark.parametrize("function", [sell, sell_later])
def test_plain_function_is_read_without_the_cost_of_inspect(function, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("signature", "iscoroutinefunction", "isroutine"):
            patch.delattr(inspect, name)
        action, types = action_of(function, "sell"), annotations_of(function)
    assert (action.afunc is function) == inspect.iscoroutinefunction(function)
    assert types == (dict, list)
