"""Each channel, by itself and as a key of a graph."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import HumanMessage

from surestep.channels import (
    AnyValue,
    BaseChannel,
    BinaryOperatorAggregate,
    DeltaChannel,
    EphemeralValue,
    LastValue,
    Topic,
    UntrackedValue,
)
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyChannelError, InvalidUpdateError
from surestep.func import task
from surestep.types import Command, Overwrite, Send
from tests.support.graphs import chain, logs, parallel, thread

EMPTY = "empty"


class LastTwo(BaseChannel):
    """A user's channel, which changes in place and stores another form than it shows."""

    ValueType = UpdateType = int

    def __init__(self, typ, items=()):
        super().__init__(typ)
        self.items = list(items)

    def get(self):
        if not self.items:
            raise EmptyChannelError
        return tuple(self.items[-2:])

    def update(self, values):
        self.items += values
        return bool(values)

    def checkpoint(self):
        return self.items

    def from_checkpoint(self, checkpoint):
        return LastTwo(self.typ, checkpoint if isinstance(checkpoint, list) else ())


def state_with(channel):
    return TypedDict(
        "State", {"key": Annotated[list, channel], "log": Annotated[list, operator.add]}
    )


def writes(value):
    return lambda state: {"key": value}


def reads(state):
    return {"log": [state.get("key", EMPTY)]}


# What each holds after the steps: write 1, write nothing, write 2.
STORIES = [
    (lambda: LastValue(int), [1, 1, 2]),
    (lambda: AnyValue(int), [1, EMPTY, 2]),
    (lambda: EphemeralValue(int), [1, EMPTY, 2]),
    (lambda: UntrackedValue(int), [1, 1, 2]),
    (lambda: Topic(int), [[1], EMPTY, [2]]),
    (lambda: Topic(int, accumulate=True), [[1], [1], [1, 2]]),
    (lambda: BinaryOperatorAggregate(int, operator.add), [1, 1, 3]),
    (lambda: BinaryOperatorAggregate(int | None, operator.sub), [1, 1, -1]),
    (lambda: DeltaChannel(lambda log, batch: [*log, batch]), [[[1]], [[1]], [[1], [2]]]),
    (lambda: LastTwo(int), [(1,), (1,), (1, 2)]),
]


@pytest.mark.parametrize(("make", "story"), STORIES)
def test_alone(make, story):
    channel, held = make(), []
    for step in ([1], [], [2]):
        channel.update(step)
        held.append(channel.copy())
    assert [twin.get() if twin.is_available() else EMPTY for twin in held] == story


@pytest.mark.parametrize(("make", "story"), STORIES)
def test_in_a_graph(make, story):
    builder = chain(
        state_with(make()), a=writes(1), b=reads, c=lambda s: reads(s) | {"key": 2}, d=reads
    )
    assert builder.compile().invoke({})["log"] == story


@pytest.mark.parametrize(
    ("channel", "value"),
    [(LastValue, 1), (EphemeralValue, 1), (Topic, [1]), (LastTwo, (1,)), (UntrackedValue, EMPTY)],
)
def test_across_a_pause(channel, value):
    builder = chain(state_with(channel), a=writes(1), b=reads)
    graph = builder.compile(InMemorySaver(), interrupt_before=["b"])
    graph.invoke({}, thread())
    assert graph.invoke(None, thread())["log"] == [value]


def two_writers(channel):
    return parallel(state_with(channel), b=writes(2), a=writes(1)).compile()


@pytest.mark.parametrize("channel", [LastValue, EphemeralValue, UntrackedValue])
def test_two_writes_in_a_step_are_refused(channel):
    with pytest.raises(InvalidUpdateError, match="At key 'key'"):
        two_writers(channel).invoke({})


@pytest.mark.parametrize(
    ("channel", "value"),
    [
        (AnyValue, 2),
        (EphemeralValue(int, guard=False), 2),
        (UntrackedValue(int, guard=False), 2),
        (Topic, [1, 2]),
        (DeltaChannel(lambda log, batch: [*log, batch]), [[1, 2]]),
        (LastTwo, (1, 2)),
    ],
)
def test_two_writes_in_a_step_are_taken_in_order(channel, value):
    assert two_writers(channel).invoke({})["key"] == value


def test_untracked_value_is_stored_by_no_route():
    unstorable = object()

    def send_on(state):
        return Command(update={"key": unstorable}, goto=Send("b", state))

    builder = chain(state_with(UntrackedValue), a=send_on).add_node("b", logs("b"))
    graph = builder.compile(InMemorySaver())
    for number, input in enumerate([{"key": unstorable}, Command(update={"key": unstorable})]):
        assert graph.invoke(input, thread(number)) == {"key": unstorable, "log": ["b"]}
        assert graph.get_state(thread(number)).values == {"log": ["b"]}


@pytest.mark.parametrize(
    ("typ", "first"), [(Sequence[int], []), (dict[str, Any], {}), (set, set()), (str, "")]
)
def test_aggregate_starts_from_the_empty_value_of_its_type(typ, first):
    assert BinaryOperatorAggregate(typ, operator.add).get() == first


FORMS = [Overwrite([7]), {"__overwrite__": [7]}, {"type": "__overwrite__", "value": [7]}]


@pytest.mark.parametrize("overwrite", FORMS)
def test_overwrite_wherever_a_write_can_be(overwrite):
    update = {"log": overwrite}
    graph = parallel(a=logs("a"), b=lambda state: Command(update=update), c=logs("c")).compile()
    assert graph.invoke({"log": [0]}) == {"log": [7]}

    graph = chain(a=logs("a")).compile(InMemorySaver())
    graph.invoke({}, thread())
    assert graph.invoke(update, thread()) == {"log": [7, "a"]}
    assert graph.get_state(graph.update_state(thread(), update)).values == {"log": [7]}


def test_two_overwrites_are_refused():
    graph = parallel(a=lambda state: {"log": FORMS[0]}, b=lambda state: {"log": FORMS[1]}).compile()
    with pytest.raises(InvalidUpdateError, match="only one Overwrite"):
        graph.invoke({})


def test_untracked_value_in_a_tasks_command_is_not_stored():
    unstorable = object()
    connect = task(lambda: Command(update={"key": unstorable, "log": ["task"]}))
    graph = chain(state_with(UntrackedValue), a=lambda state: connect().result())
    output = graph.compile(InMemorySaver()).invoke({}, thread())
    assert output == {"key": unstorable, "log": ["task"]}


class Writes(TypedDict):
    writes: Annotated[list, DeltaChannel(lambda old, writes: [*old, *writes])]


def test_a_dict_that_is_a_message_gets_a_lasting_id_in_a_delta_channel():
    said = {"role": "user", "content": "hi"}
    graph = chain(Writes, a=lambda state: {"writes": said}).compile(InMemorySaver())

    (listed,), lone = shown = graph.invoke({"writes": [said]}, thread())["writes"]

    assert isinstance(listed, HumanMessage)
    assert listed.id and lone["id"] and listed.id != lone["id"]
    assert graph.get_state(thread()).values["writes"] == shown
    assert said == {"role": "user", "content": "hi"}


def test_a_delta_channel_leaves_other_values_alone():
    others = [{"role": "user", "name": "Ann"}, {"role": ["x"], "content": ""}, "hi", ("user", "hi")]
    graph = chain(Writes, a=lambda state: None).compile()
    for write in (others, *others):
        assert graph.invoke({"writes": write}) == {"writes": [write]}
