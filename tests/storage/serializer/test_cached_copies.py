"""The memory cache copies plain values by itself, and must give what the serializer would."""

import pytest

from surestep.cache.memory import InMemoryCache
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError
from tests.storage.serializer.samples import VALUES

KEY = (("graph", "node"), "k")


class Subclassed(JsonPlusSerializer):
    """The memory cache takes no shortcut past a serializer that may behave differently."""


def through(serde, value):
    cache = InMemoryCache(serde=serde)
    cache.set({KEY: (value, None)})
    return cache.get([KEY])[KEY]


@pytest.mark.parametrize("value", [*VALUES, ValueError("kept as text"), {1: (2, b"3", {4.0})}])
def test_the_memory_cache_gives_what_its_serializer_would(value):
    quick, slow = (through(serde, [value, value]) for serde in (None, Subclassed()))
    assert Subclassed().dumps_typed(quick) == Subclassed().dumps_typed(slow)
    assert type(quick[0]) is type(slow[0])


@pytest.mark.parametrize("serde", [None, Subclassed()])
def test_the_memory_cache_shares_nothing_and_refuses_a_cycle(serde):
    shared = [1]
    first, second = through(serde, (shared, shared))
    assert first == second == shared and len({id(first), id(second), id(shared)}) == 3
    shared.append({"again": (shared,)})
    with pytest.raises(SerializationError, match="contains itself"):
        through(serde, shared)
