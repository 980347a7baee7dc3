"""What each stream mode says, in each shape."""

import dataclasses
import threading

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda

from surestep.checkpoint.memory import InMemorySaver
from surestep.constants import TAG_HIDDEN, TAG_NOSTREAM
from surestep.graph import MessagesState
from surestep.graph.message import push_message
from surestep.nodes import drive, in_parallel
from surestep.types import Command, GraphOutput
from tests.support.graphs import asks, chain, logs, parallel, thread

UPDATE = {"a": {"log": ["a"]}}


@pytest.mark.parametrize(
    ("options", "chunk"),
    [
        ({}, UPDATE),
        ({"stream_mode": ["updates"]}, ("updates", UPDATE)),
        ({"subgraphs": True}, ((), UPDATE)),
        ({"stream_mode": ["updates"], "subgraphs": True}, ((), "updates", UPDATE)),
        ({"version": "v2"}, {"type": "updates", "ns": (), "data": UPDATE}),
        ({"output_keys": "log"}, {"a": ["a"]}),
        ({"output_keys": ["value"]}, {"a": None}),
        ({"output_keys": ["log"], "stream_mode": "values"}, {"log": ["a"]}),
    ],
)
def test_shapes(options, chunk):
    assert list(chain(a=logs("a")).compile().stream({}, **options)) == [chunk]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream_mode": "update"}, "Unknown stream mode 'update'"),
        ({"version": "v3"}, "version must be"),
        ({"durability": "never"}, "durability must be"),
        ({"checkpoint_during": False, "durability": "sync"}, "Cannot use both"),
        ({"output_keys": "lgo"}, "No state key is named 'lgo'"),
        ({"config": {"recursion_limit": 0}}, "recursion_limit must be"),
        ({"config": {"max_concurrency": 0}}, "max_concurrency must be"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_bad_options(options, error):
    with pytest.raises((ValueError, TypeError), match=error):
        chain(a=logs("a")).compile().invoke({}, **options)


def test_invoke_in_another_mode_returns_the_chunks():
    assert chain(a=logs("a")).compile().invoke({}, stream_mode="updates") == [UPDATE]


def test_several_writes_to_a_key_are_listed():
    graph = chain(a=lambda state: [Command(update={"log": [n]}) for n in (1, 2)]).compile()
    assert list(graph.stream({})) == [{"a": [{"log": [1]}, {"log": [2]}]}]
    assert list(graph.stream({}, stream_mode="tasks"))[1]["result"] == {
        "log": {"$writes": [[1], [2]]}
    }


def test_version_2_gives_instances_and_keeps_interrupts_apart():
    @dataclasses.dataclass
    class State:
        value: int

    graph = chain(State, a=asks("Sure?")).compile(InMemorySaver())
    _, last = graph.stream({"value": 1}, thread(), stream_mode="values", version="v2")
    asked = graph.get_state(thread()).interrupts
    assert (last["data"], last["interrupts"]) == (State(1), asked)
    assert graph.invoke(None, thread(), version="v2") == GraphOutput(State(1), asked)


def test_pause_shows_what_finished_beside_it_and_resuming_shows_it_as_cached():
    graph = parallel(a=logs("a"), b=asks("Sure?")).compile(InMemorySaver())
    assert list(graph.stream({}, thread(), stream_mode="values"))[-1]["log"] == ["a"]
    assert list(graph.stream(Command(resume="b"), thread())) == [
        {**UPDATE, "__metadata__": {"cached": True}},
        {"b": {"log": ["b"]}},
    ]


def test_breakpoint_inside_a_subgraph():
    inner = chain(a=logs("a"), b=logs("b")).compile(interrupt_after=["a"])
    graph = chain(inner=inner).compile(InMemorySaver())
    chunks = list(graph.stream({}, thread(), stream_mode=["updates", "tasks"]))
    assert [mode for mode, _ in chunks] == ["tasks", "updates"]
    assert chunks[1][1] == {"__interrupt__": ()}


def test_debug_tells_the_whole_story_and_agrees_with_the_history():
    graph = chain(inner=chain(a=logs("a")).compile()).compile(InMemorySaver())
    config = {**thread(), "tags": ["mine"], "metadata": {"user": "ann"}}
    chunks = list(graph.stream({}, config, stream_mode="debug", subgraphs=True))
    outer = [event for namespace, event in chunks if not namespace]
    assert [(event["step"], event["type"]) for event in outer] == [
        (-1, "checkpoint"),
        (0, "checkpoint"),
        (1, "task"),
        (1, "task_result"),
        (1, "checkpoint"),
    ]
    assert outer[2]["payload"]["metadata"] == {"user": "ann", "tags": ["mine"]}
    (namespace,) = {namespace for namespace, _ in chunks if namespace}
    for place, config in (((), thread()), (namespace, thread(checkpoint_ns=namespace[0]))):
        shown = [e["payload"] for at, e in chunks if at == place and e["type"] == "checkpoint"]
        assert [(c["config"], c["values"], tuple(c["next"])) for c in reversed(shown)] == [
            (s.config, s.values, s.next) for s in graph.get_state_history(config)
        ]


def test_error_follows_the_chunks_and_shows_in_the_next_runs_checkpoint():
    a_is_done = threading.Event()

    def fail(state):
        a_is_done.wait(30)
        raise KeyError("b")

    graph = parallel(a=logs("a"), b=fail).compile(InMemorySaver())
    chunks = graph.stream({}, thread())
    assert next(chunks) == UPDATE
    a_is_done.set()
    with pytest.raises(KeyError):
        next(chunks)
    chunks = graph.stream(None, thread(), stream_mode="checkpoints")
    a, b = next(chunks)["tasks"]
    chunks.close()
    assert (a["result"], b["error"]) == ({"log": ["a"]}, "KeyError('b')")


def test_graph_streamed_inside_a_node_gives_values_only_if_passed_the_nodes_config():
    inner = chain(a=logs("a")).compile()

    def node(state, config):
        return {"log": [*inner.stream({}), *inner.stream({}, config)]}

    assert chain(node=node).compile().invoke({}) == {"log": [UPDATE, {"log": ["a"]}]}


def test_printing(capsys):
    graph = chain(a=logs("a")).compile(debug=True)
    assert graph.invoke({}) == {"log": ["a"]}
    assert capsys.readouterr().out == f"[updates] {UPDATE}\n[values] {UPDATE['a']}\n"
    chain(inner=chain(a=logs("a")).compile()).compile().invoke(
        {}, print_mode="updates", subgraphs=True
    )
    assert capsys.readouterr().out.startswith("[updates] [graph=('inner:")


def says(text, **config):
    model = GenericFakeChatModel(messages=iter([text])).with_config(**config)
    return lambda state: {"messages": model.invoke("hi")}


def heard(graph, **options):
    input = {"messages": [HumanMessage("hi")]}
    parts = graph.stream(input, stream_mode="messages", version="v2", **options)
    return [(part["data"][1]["langgraph_node"], part["data"][0].content) for part in parts]


def test_each_message_is_heard_once():
    builder = chain(
        MessagesState,
        model=says("a b"),
        echo=lambda state: state,
        own=lambda state: Command(update={"messages": [AIMessage("mine")]}),
        quiet=says("c d", tags=[TAG_NOSTREAM]),
        push=lambda state: {"messages": push_message(AIMessage("now", id="1"))},
    )
    assert heard(builder.compile()) == [
        *(("model", token) for token in "a b"),
        ("own", "mine"),
        ("quiet", "c d"),
        ("push", "now"),
    ]


def test_subgraphs_tokens_are_heard_only_on_request():
    def graph():
        return chain(
            MessagesState, inner=chain(MessagesState, model=says("a b")).compile()
        ).compile()

    assert heard(graph()) == [("inner", "a b")]
    assert heard(graph(), subgraphs=True) == [("model", token) for token in "a b"]


def test_messages_in_records_are_heard_unless_the_graph_is_hidden():
    @dataclasses.dataclass
    class State:
        reply: object = None

    graph = chain(State, a=lambda state: State(AIMessage("found"))).compile()
    assert heard(graph) == [("a", "found")]
    assert heard(graph.with_config(tags=[TAG_HIDDEN])) == []


def test_messages_deep_inside_a_value_are_data():
    graph = chain(a=lambda state: {"value": {"archive": [AIMessage("old")]}}).compile()
    assert heard(graph) == []


def test_message_in_a_list_of_commands_is_heard_and_given_an_id():
    graph = chain(a=lambda state: [Command(update={"value": AIMessage("listed")})]).compile()
    ((message, _),) = graph.stream({}, stream_mode="messages")
    assert message.content == "listed" and message.id


def test_tools_mode_says_nothing_of_messages():
    def branches(state):
        return {"messages": drive(in_parallel(speak, "ab", "ab", blocking=True))}

    async def speak(id):
        return push_message(AIMessage("hi", id=id), state_key=None)

    assert list(chain(MessagesState, a=branches).compile().stream({}, stream_mode="tools")) == []


@pytest.mark.parametrize("write", [{"__overwrite__": []}, {"type": "__overwrite__", "value": []}])
def test_an_overwrite_is_streamed_in_the_form_in_which_it_was_written(write):
    graph = chain(MessagesState, a=lambda state: {"messages": write}).compile()
    assert list(graph.stream({"messages": "hi"})) == [{"a": {"messages": write}}]
    assert graph.invoke({"messages": "hi"}) == {"messages": []}


def test_a_router_may_return_a_runnable():
    builder = chain(a=logs("a")).add_node("b", logs("b"))
    builder.add_conditional_edges("a", lambda state: RunnableLambda(lambda state: "b"))
    assert builder.compile().invoke({}) == {"log": ["a", "b"]}
