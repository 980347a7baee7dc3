"""How the parts of a result add up, and what is said of a result or a route that is wrong."""

import dataclasses
import enum
import functools
import operator
import uuid
from typing import Annotated, TypedDict

import pytest

from surestep._core.outcome import route
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import EmptyInputError, InvalidUpdateError
from surestep.graph import START, MessagesState
from surestep.graph.message import input_message_id
from surestep.managed import RemainingSteps
from surestep.types import Command, Overwrite, Send
from tests.support.graphs import Log, chain, logs, parallel, thread


def returning(result, schema=Log):
    return chain(schema, a=lambda state: result).add_node("b", logs("b")).add_node("c", logs("c"))


def message_of(kind, graph, input):
    with pytest.raises(kind) as raised:
        graph.invoke(input)
    return str(raised.value)


@pytest.mark.parametrize(
    ("result", "log"),
    [
        ([Command(goto="b"), Send("c", 1)], ["b", "c"]),
        ([Command(goto="b"), Command(goto="c")], ["b", "c"]),
        ([{"log": [1]}, Command(update=[("log", [2])])], [1, 2]),
    ],
)
def test_each_part_of_a_result_adds_to_those_before_it(result, log):
    assert returning(result).compile().invoke({}) == {"log": log}


def test_pairs_may_name_the_root_value():
    command = Command(update=[("__root__", [1]), ("__root__", [2])])
    graph = chain(Annotated[list, operator.add], a=lambda log: command).compile()
    assert graph.invoke([0]) == [0, 1, 2]


def test_empty_dict_is_a_root_value_like_any_other():
    assert chain(dict, a=lambda state: {"saw": state}).compile().invoke({}) == {"saw": {}}
    assert chain(dict, a=lambda state: {}).compile().invoke({"old": 1}) == {}


def test_target_that_is_a_kind_of_string_is_stored_as_the_nodes_own_name():
    name = enum.StrEnum("Name", ["b"]).b
    graph = returning(Command(goto=name)).compile(InMemorySaver(), interrupt_before=["b"])
    graph.invoke({}, thread())
    assert [(type(due), due) for due in graph.get_state(thread()).next] == [(str, "b")]


def test_choice_of_a_router_is_checked_only_once():
    topology = returning(None).add_conditional_edges("a", lambda s: "b").compile().topology
    node = topology.nodes["a"]
    first, second = (route(topology, node, node.routers[0], "b") for _ in range(2))
    assert first == ["b"] and second is first


@pytest.mark.parametrize(
    "wrap",
    [
        Overwrite,
        lambda value: {"__overwrite__": value},
        lambda value: {"type": "__overwrite__", "value": value},
    ],
)
def test_messages_that_overwrite_are_given_ids_like_any_others(wrap):
    graph, run_id = chain(MessagesState, a=lambda state: None).compile(), uuid.uuid4()
    (message,) = graph.invoke({"messages": wrap(["hello"])}, thread(run_id=run_id))["messages"]
    assert (message.content, message.id) == ("hello", input_message_id(run_id, "messages", 0))


def test_subgraph_hands_back_its_whole_chat_since_messages_merge_by_id():
    inner = chain(MessagesState, say=lambda state: {"messages": "said"}).compile()
    (update,) = chain(MessagesState, inner=inner).compile().stream({"messages": "given"})
    assert [message.content for message in update["inner"]["messages"]] == ["given", "said"]


NO_UPDATE = (
    "The result of node 'a' must be a dict of state keys, a state object, a Command or None."
)
NO_NODE = "Node 'a' was routed to 'z', which is not a node of this graph. Its nodes are "


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (5, f"Expected dict, got 5. {NO_UPDATE}"),
        (Command(update=5), f"Expected dict, got 5. {NO_UPDATE}"),
        (Send("z", 1), f"{NO_NODE}['a', 'b', 'c']."),
        (Command(goto="z"), f"{NO_NODE}['a', 'b', 'c']."),
        (
            Command(graph="other"),
            "Node 'a' returned Command(graph='other'). "
            "Use Command.PARENT for the parent graph, or leave it out for this one.",
        ),
    ],
)
def test_bad_result_names_its_node(result, message):
    assert message_of(InvalidUpdateError, returning(result).compile(), {}) == message


def test_coroutine_comes_with_advice():
    async def work(): ...

    coroutine = work()
    message = message_of(InvalidUpdateError, returning(coroutine).compile(), {})
    coroutine.close()
    assert message.endswith(f"{NO_UPDATE} It is a coroutine: await it in an `async def` node.")


@pytest.mark.parametrize(("count", "rest"), [(30, ""), (31, " and 1 more")])
def test_at_most_thirty_nodes_are_listed(count, rest):
    names = ["a", *(f"n{number}" for number in range(1, count))]
    graph = chain(**dict.fromkeys(names, lambda state: Command(goto="z"))).compile()
    assert message_of(InvalidUpdateError, graph, {}) == f"{NO_NODE}{names[:30]}{rest}."


@pytest.mark.parametrize("path_map", [None, ["b"]])
def test_send_of_langgraphs_is_traced_to_its_node(path_map):
    send = pytest.importorskip("langgraph.types").Send("b", 1)
    graph = returning(None).add_conditional_edges("a", lambda state: send, path_map).compile()
    assert message_of(TypeError, graph, {}).startswith("A route from node 'a' is LangGraph's Send")


@pytest.mark.parametrize(
    ("command", "kind", "message"),
    [
        (
            Command(graph=Command.PARENT, goto="a"),
            InvalidUpdateError,
            "There is no parent graph for a Command given as input.",
        ),
        (
            Command(resume=None),
            EmptyInputError,
            "Received empty Command input. None cannot be an answer: resume with any other value, "
            "such as False or an empty string, or with {interrupt_id: None}.",
        ),
        (
            Command(resume="yes"),
            RuntimeError,
            "Cannot use Command(resume=...) without checkpointer. Compile the graph with one.",
        ),
    ],
)
def test_command_that_is_no_input(command, kind, message):
    assert message_of(kind, returning(None).compile(), command) == message


class TestUnknownKeys:
    @pytest.fixture
    def typo(self):
        """A key that is new to this process, which remembers what it has warned of."""
        return f"key_{uuid.uuid4().hex}"

    @pytest.mark.parametrize("form", [dict, lambda pairs: Command(update=pairs)])
    def test_warning_names_the_key_the_node_and_the_choices(self, form, typo, caplog):
        graph = returning(form([(typo, 1), ("log", ["a"])])).compile()
        assert [graph.invoke({}) for _ in range(2)] == [{"log": ["a"]}] * 2
        assert caplog.messages == [
            f"Ignoring key {typo!r} from 'a': the state has only ['log', 'value']."
        ]

    @pytest.mark.parametrize("is_async", [False, True])
    async def test_function_is_warned_of_once_in_however_many_graphs(self, is_async, typo, caplog):
        def first(state):
            return {typo: 1}

        async def first_async(state):
            return {typo: 1}

        for _ in range(2):
            await chain(a=first_async if is_async else first).compile().ainvoke({})
        assert len(caplog.messages) == 1
        await chain(a=lambda state: {typo: 2}).compile().ainvoke({})
        assert len(caplog.messages) == 2

    def test_other_callables_are_not_taken_for_each_other(self, typo, caplog):
        for value in range(2):
            chain(a=functools.partial(lambda n, state: {typo: n}, value)).compile().invoke({})
        assert len(caplog.messages) == 2

    def test_managed_key_may_be_handed_back(self, caplog):
        class State(TypedDict):
            left: RemainingSteps
            value: int

        assert chain(State, a=lambda state: state).compile().invoke({"value": 1}) == {"value": 1}
        assert caplog.messages == []

    def test_object_may_have_more_fields_than_the_state(self, typo, caplog):
        wider = dataclasses.make_dataclass("Wider", [(typo, int), ("value", int)])
        assert returning(wider(1, 2)).compile().invoke({}) == {"log": [], "value": 2}
        assert caplog.messages == []

    @pytest.mark.parametrize("as_object", [False, True])
    def test_subgraph_is_expected_to_be_given_more_than_it_takes(self, as_object, typo, caplog):
        input = dataclasses.make_dataclass("Other", [(typo, int)])(1) if as_object else {typo: 1}
        inner = parallel(b=logs("b")).compile()
        chain(a=lambda state: inner.invoke(input)).compile().invoke({})
        assert caplog.messages == []
        inner.invoke(input)
        assert f"{typo!r} from {START!r}" in caplog.text
