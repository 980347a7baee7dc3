"""How writes are batched never changes a result.

The engine merges a step's writes at once, and a subgraph may add up its writes before it hands
them back. The first needs ``merge(merge(v, a), b) == merge(v, a + b)``, and the second needs
the reducer to be associative.
"""

import operator
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surestep.channels import AnyValue, BinaryOperatorAggregate, DeltaChannel, Topic
from surestep.errors import InvalidUpdateError
from surestep.graph.message import REMOVE_ALL_MESSAGES, RemoveMessage, add_messages
from surestep.graph.ui import ui_message_reducer
from surestep.types import Overwrite
from tests.support.building import mix, plain
from tests.support.driving import examples

numbers = st.integers(0, 9)
lists = st.lists(numbers, max_size=3)
ids = st.sampled_from("abc")
message = st.fixed_dictionaries({"role": st.just("user"), "id": ids, "content": ids})
messages = st.lists(message, max_size=3)
removal = (ids | st.just(REMOVE_ALL_MESSAGES)).map(lambda id: RemoveMessage(id=id))
messages_and_removals = st.lists(message | removal, max_size=3)
props = st.dictionaries(ids, numbers, max_size=2)
components = st.lists(st.fixed_dictionaries({"type": st.just("ui"), "id": ids, "props": props}))


def extend_in_place(old, new):
    old.extend(new)
    return old


ASSOCIATIVE = {
    "add": (list, operator.add, lists),
    "or": (dict, operator.or_, props),
    "add_messages": (list, add_messages, messages),
    "ui_message_reducer": (list, ui_message_reducer, components),
}
CHANNELS = {
    **{
        name: (BinaryOperatorAggregate(kind, reducer), writes)
        for name, (kind, reducer, writes) in ASSOCIATIVE.items()
    },
    "removals": (BinaryOperatorAggregate(list, add_messages), messages_and_removals),
    "not associative": (BinaryOperatorAggregate(int, mix), numbers),
    "in place": (BinaryOperatorAggregate(list, extend_in_place), lists),
    "Topic": (Topic(int, accumulate=True), numbers | lists),
    "AnyValue": (AnyValue(int), numbers),
    "DeltaChannel": (DeltaChannel(lambda old, writes: reduce(operator.add, writes, old)), lists),
}


def merged(channel, *batches):
    try:
        return plain(reduce(channel.merge, batches, channel.empty()))
    except ValueError:  # a removal of a message that is not there
        return ValueError


@pytest.mark.parametrize("name", ASSOCIATIVE)
@examples(40)
@given(st.data())
def test_reducers_are_associative(name, data):
    """For messages and components, this law holds only if nothing is removed or merged."""
    _, reducer, writes = ASSOCIATIVE[name]
    a, b, c = (data.draw(writes) for _ in range(3))
    assert plain(reducer(reducer(a, b), c)) == plain(reducer(a, reducer(b, c)))


def test_a_removal_is_not_associative():
    """It acts on all that came before, so the engine never adds up messages in advance."""
    first, remove = [{"role": "user", "id": "a", "content": "hi"}], [RemoveMessage(id="a")]
    assert add_messages(add_messages(first, []), remove) == []
    with pytest.raises(ValueError):
        add_messages(first, add_messages([], remove))


@pytest.mark.parametrize("name", CHANNELS)
@examples(40)
@given(st.data())
def test_a_batch_of_writes_equals_the_same_writes_one_at_a_time(name, data):
    """This law holds for every reducer, and for removals too."""
    channel, writes = CHANNELS[name]
    batches = data.draw(st.lists(st.lists(writes, min_size=1, max_size=3), min_size=1, max_size=3))
    singly = [[write] for batch in batches for write in batch]
    assert merged(channel, *batches) == merged(channel, *singly)


@examples(60)
@given(*[st.lists(lists, min_size=1, max_size=3)] * 3, lists, numbers)
def test_an_overwrite_hides_earlier_steps_and_all_of_its_own(before, beside, after, value, place):
    """So writes may be batched freely, except into the step of an `Overwrite` that they follow."""
    channel = BinaryOperatorAggregate(list, operator.add)
    step = [*beside[:place], Overwrite(value), *beside[place:]]
    assert merged(channel, before, step, after) == reduce(operator.add, after, value)
    assert merged(channel, before + step, after) == merged(channel, before, step, after)
    with pytest.raises(InvalidUpdateError):
        channel.merge([], [*step, Overwrite(value)])
