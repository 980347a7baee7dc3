"""What a subgraph is given, what it logs, and how its writes meet its siblings' in the parent."""

from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import HumanMessage

from surestep._core.handback import hand_back, note_writes
from surestep._core.outcome import Outcome
from surestep._core.step import State, combine
from surestep.channels import EphemeralValue
from surestep.graph import END, START, MessagesState, add_messages
from tests.support.graphs import Log, chain, logs, parallel


def joined(path, part):
    return f"{path}/{part}"


class Path(TypedDict):
    path: Annotated[str, joined]


class PlainPath(TypedDict):
    path: str


@pytest.mark.parametrize("outer", [Path, PlainPath])
def test_input_goes_through_a_reducer_once_whether_or_not_the_parent_has_it(outer):
    seen = []
    inner = chain(Path, a=seen.append).compile()
    chain(outer, inner=inner).compile().invoke({"path": "root"})
    assert seen == [{"path": "/root"}]


def adding(extra):
    return lambda old, new: old + new + extra


@pytest.mark.parametrize(
    ("outer", "inner", "log"),
    [
        (lambda a, b: a + b, lambda old, new: old + new, ["in", "a"]),
        (lambda a, b: [x for x in a + b if x], lambda a, b: [x for x in a + b if x], ["in", "a"]),
        (lambda a, b: a + b, lambda a, b: b + a, ["in", "a", "in"]),
        (adding([]), adding(["!"]), ["in", "in", "!", "a", "!"]),
    ],
    ids=["same", "same with inner code", "other code", "other closure"],
)
def test_a_reducer_that_is_written_out_in_both_schemas_is_shared(outer, inner, log):
    def schema(reducer):
        return TypedDict("Schema", {"log": Annotated[list, reducer]})

    graph = chain(schema(outer), inner=chain(schema(inner), a=logs("a")).compile()).compile()
    assert graph.invoke({"log": ["in"]}) == {"log": log}


def test_log_has_each_write_to_a_reducer_and_the_name_of_each_other_key_written():
    class Wide(Log):
        echoed: int

    topology, wrote = chain(Wide, a=logs("a")).compile().topology, []
    node = topology.nodes["a"]
    outcomes = [
        Outcome(topology.nodes[START], [("log", ["input"])], []),
        Outcome(node, [("log", [1]), ("value", 1), ("echoed", 1)], [], echoes=["echoed"]),
        Outcome(node, [("log", [2]), ("value", 2)], []),
    ]
    note_writes(topology, wrote, outcomes)
    assert wrote == [("value", None), ("log", [1]), ("log", [2])]


def test_private_key_does_not_hold_back_the_keys_after_it():
    class Private(TypedDict):
        private: int
        value: int

    inner = chain(Private, a=lambda state: {"private": 1, "value": 2}).compile()
    assert chain(inner=inner).compile().invoke({}) == {"log": [], "value": 2}


def test_additions_are_handed_back_as_one_write():
    topology = chain(a=logs("a")).compile().topology
    state = State({"log": [0, 1, 2]}, wrote=[("log", [1]), ("log", [2])])
    outcome = hand_back(topology, topology.nodes["a"], topology, state, sent=False)
    assert outcome.writes == [("log", [1, 2])]


def test_messages_from_a_plain_key_are_shown_with_the_ids_that_the_parent_keeps():
    class Plain(TypedDict):
        messages: list

    inner = chain(Plain, a=lambda state: {"messages": ["hi"]}).compile()
    graph = chain(MessagesState, inner=inner).compile()
    chunks = dict(graph.stream({}, stream_mode=["updates", "values"]))
    assert chunks["updates"] == {"inner": chunks["values"]}


def test_router_sees_the_parents_root_value_and_nothing_of_the_subgraphs():
    def public(old, new):
        return old | {key: value for key, value in new.items() if key != "private"}

    seen = []
    inner = chain(dict, a=lambda state: {"private": 1, "value": 2}).compile()
    builder = chain(Annotated[dict, public], inner=inner)
    builder.add_conditional_edges("inner", lambda state: seen.append(state) or END)
    builder.compile().invoke({})
    assert seen == [{"value": 2}]


def test_only_write_is_shown_as_it_was_made():
    inner = chain(Path, a=lambda state: {"path": "a"}).compile()
    graph = chain(Path, inner=inner).compile()
    assert list(graph.stream({"path": "root"})) == [{"inner": {"path": "a"}}]


def test_last_write_is_shown_if_the_writes_make_no_sense_by_themselves():
    def take(stock, item):
        if isinstance(item, list):
            return item
        stock.remove(item)
        return stock

    class Shop(TypedDict):
        stock: Annotated[list, take]

    inner = chain(Shop, a=lambda state: {"stock": "x"}, b=lambda state: {"stock": "y"}).compile()
    graph = chain(Shop, inner=inner).compile()
    assert list(graph.stream({"stock": ["x", "y", "z"]}, stream_mode=["updates", "values"])) == [
        ("values", {"stock": ["x", "y", "z"]}),
        ("updates", {"inner": {"stock": "y"}}),
        ("values", {"stock": ["z"]}),
    ]


def test_echo_that_nobody_competes_with_is_a_write():
    class Fading(Log):
        value: Annotated[str, EphemeralValue]

    graph = parallel(Fading, inner=chain(a=logs("a")).compile(), z=logs("z")).compile()
    assert graph.invoke({"value": "kept"}) == {"log": ["a", "z"], "value": "kept"}


class Chat(Log):
    messages: Annotated[Any, add_messages]


def said(text, id="1"):
    return HumanMessage(text, id=id)


def merged_writes(values, **writes):
    """Return the writes that count, in a step of the subgraph "inner" and the node "plain"."""
    inner = chain(Chat, a=logs("a")).compile()
    topology = parallel(Chat, inner=inner, plain=logs("plain")).compile().topology
    outcomes = [Outcome(topology.nodes[name], own, []) for name, own in writes.items()]
    return combine(topology, State(values), outcomes)[1]


def test_subgraphs_equal_copy_of_a_message_yields_but_a_plain_nodes_does_not():
    new = {"role": "user", "content": "new", "id": "2"}
    writes = merged_writes(
        {"messages": [said("old")]},
        inner=[("messages", [said("old"), new])],
        plain=[("messages", [said("old")])],
    )
    assert writes == [("messages", [new]), ("messages", [said("old")])]


@pytest.mark.parametrize(
    ("values", "inner", "plain"),
    [
        ({}, ("messages", [said("first")]), ("messages", [said("second", id="2")])),
        ({"messages": [said("old")]}, ("messages", [said("old")]), ("value", 1)),
        ({"log": [said("old")]}, ("log", [said("old")]), ("log", ["plain"])),
    ],
    ids=["no messages yet", "no other writer", "not merged by id"],
)
def test_subgraphs_messages_all_count_where_they_can_undo_no_edit(values, inner, plain):
    assert merged_writes(values, inner=[inner], plain=[plain]) == [inner, plain]
