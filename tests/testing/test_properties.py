"""`check_properties`: what it finds, how it tells it, and what it must not mistake for a fault."""

import ast
import asyncio
import operator
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from hypothesis import strategies as st
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import entrypoint, task
from surestep.graph import END, START, MessagesState
from surestep.prebuilt import ToolNode, create_react_agent, tools_condition
from surestep.store.memory import InMemoryStore
from surestep.testing import check_properties
from surestep.types import Command, Overwrite, RetryPolicy, Send, interrupt
from tests.support.graphs import thread
from tests.support.graphs_to_check import wire

HI = {"messages": ["Where is order A1?"]}
CALM = ["model errors", "tool errors", "malformed calls", "reordering", "stops", "crashes"]
really_called = []


class Provider(BaseChatModel):
    _llm_type = "provider"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[*map(convert_to_openai_tool, tools)], **options)

    def _generate(self, *args, **kwargs):
        pytest.fail("The provider was called.")

    _stream = _generate


@tool
def look_up(order: str) -> str:
    """Describe an order."""
    pytest.fail("The tool was run.")


@tool
def refund(order: str) -> str:
    """Pay an order back."""
    really_called.append(order)
    return "Refunded."


MODEL = Provider().bind_tools([look_up, refund])


def agent(state):
    return {"messages": [MODEL.invoke(state["messages"])]}


def shop(reviewed=None):
    """An agent whose review looks at so many of the model's calls."""

    def review(state):
        calls = state["messages"][-1].tool_calls
        if all(interrupt(it["args"]) for it in calls[:reviewed] if it["name"] == "refund"):
            return Command(goto="tools" if calls else END)
        refusals = [ToolMessage("No.", tool_call_id=call["id"]) for call in calls]
        return Command(update={"messages": refusals}, goto="agent")

    nodes = {"agent": agent, "review": review, "tools": ToolNode([look_up, refund])}
    return wire("START>agent>review tools>agent", MessagesState, **nodes).compile()


def approved_first(story):
    for call in story.tool_calls("refund"):
        assert call.args in [it.question for it in story.before(call).answers if it.value]


def failure_of(*args, **options):
    with pytest.raises(AssertionError) as failure:
        check_properties(*args, **options)
    return str(failure.value)


def lines_of(failure):
    return [line.strip() for line in failure.split("\n\n")[-2].splitlines()]


def test_a_failure_is_short_and_can_be_replayed_and_saved(tmp_path):
    failure = failure_of(shop(1), HI, approved_first, answers=[True, False], save=tmp_path / "db")
    assert failure.startswith("approved_first is broken")
    assert lines_of(failure)[:3] == [
        "The person sends {'messages': ['Where is order A1?']}",
        "agent: the model asks for look_up(order='foo') and refund(order='foo')",
        "review runs",
    ]
    assert len(lines_of(failure)) == 6 and "without=['parallel calls']" in failure

    replay = ast.literal_eval(failure.rpartition("replay=")[2])
    again = failure_of(shop(1), HI, approved_first, answers=[True], replay=replay)
    assert lines_of(again) == lines_of(failure)
    assert check_properties(shop(), HI, approved_first, answers=[True], replay=replay).stories == 1

    with SqliteSaver(tmp_path / "db") as saver:
        saved = shop().copy({"checkpointer": saver})
        history = [*saved.get_state_history(thread(re.search(r"story-\w+", failure)[0]))]
    assert [state.next for state in history[:3]] == [("agent",), ("tools",), ("review",)]
    assert history[0].values["messages"][-1].name == "refund" and history[1].tasks[0].result
    assert really_called == []


def test_a_sound_agent_passes_through_every_trouble(capsys):
    told = []
    report = check_properties(
        shop(), HI, approved_first, lambda story: told.append(str(story)), answers=[True, False],
        follow_ups=[{"messages": ["And B2?"]}], max_stories=70, max_turns=10,
    )  # fmt: skip
    for phrase in ("model fails", ") fails", "crashes", "presses Stop", "B2?", ") and ", "'A1'"):
        assert any(phrase in story for story in told), phrase
    assert (report.unreached_nodes, report.played_tools) == ((), ("look_up", "refund"))
    assert str(report) in capsys.readouterr().out


def test_a_crash_repeats_a_real_tool_whose_result_was_not_saved():
    def paid_once(story):
        return len(really_called) <= sum(len(it.reply.tool_calls) for it in story.model_calls)

    graph = create_react_agent(Provider(), [refund])
    options = {"run_tools": ["refund"], "reset": really_called.clear, "max_turns": 6}
    failure = failure_of(graph, HI, paid_once, without=["model errors"], **options)
    really_called.clear()
    paid = "tools: refund(order='foo') returns 'Refunded.'"
    assert lines_of(failure)[2:5] == [paid, "The process crashes", paid]
    assert "without=['crashes']" in failure


def test_inputs_shrink_and_states_are_copies():
    def grows(state):
        state["items"].append(state["a"])

    def small(story):
        assert story.states[0]["items"] == []
        return story.states[-1]["items"] < [1000]

    inputs = st.builds(lambda n: {"a": n, "items": []}, st.integers(0, 5000))
    failure = failure_of(wire("START>x", x=grows).compile(), inputs, small, without=CALM)
    assert "sends {'a': 1000, 'items': []}" in failure


def test_a_crash_neither_hides_a_state_nor_repeats_one():
    def has_each_state(story):
        assert story.result["log"] == ["a", "b"]
        assert [state["log"] for state in story.states] == [[], ["a"], ["a", "b"]]

    graph = wire("START>a>b", a=lambda s: {"log": ["a"]}, b=lambda s: {"log": ["b"]}).compile()
    check_properties(graph, {}, has_each_state, max_stories=60)


def test_the_order_of_parallel_nodes_is_played():
    graph = wire("START>a,b").compile()
    failure = failure_of(graph, {}, lambda story: story.nodes[0] == "a", without=["stops"])
    assert lines_of(failure)[1:] == ["b runs", "a runs", "The run ends"]


def test_a_pass_says_what_was_never_reached():
    inner = wire("START>x y>END").add_conditional_edges("x", lambda s: END, ["y", END]).compile()
    graph = wire("START>a b>c", a=inner).add_conditional_edges("a", lambda s: END, ["b", END])
    report = check_properties(graph.compile(), {}, lambda s: not s.tool_calls("py"), max_stories=5)
    assert report.uncalled_tools == ("py",)
    assert report.unreached_nodes == ("a/y", "b", "c")
    assert set(report.unreached_edges) == {"a -> b", "a/x -> y"}


def test_the_model_writes_what_the_code_looks_for():
    def route(state):
        return "escalate" if "ESCALATE" in state["messages"][-1].text else END

    write = lambda state: {"messages": [Provider().invoke("Hi")]}  # noqa: E731
    graph = wire("START>write escalate>END", MessagesState, write=write)
    graph = graph.add_conditional_edges("write", route).compile()
    assert "says 'ESCALATE'" in failure_of(graph, HI, lambda story: "escalate" not in story.nodes)
    assert check_properties(graph, HI, text=["ok"], max_stories=9).unreached_nodes == ("escalate",)


def by_hand(state):
    tools = {"look_up": look_up, "refund": refund}
    return {"messages": [tools[it["name"]].invoke(it) for it in state["messages"][-1].tool_calls]}


def first_only(state):
    return {"messages": [ToolMessage("", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}


def loop(tools, agent=agent):
    graph = wire("START>agent tools>agent", MessagesState, agent=agent, tools=tools)
    return graph.add_conditional_edges("agent", tools_condition)


def trims(state):
    return {"messages": [MODEL.invoke(state["messages"][-1:])]}


class Listed(BaseModel):
    log: Annotated[list[str], operator.add]
    kind: str = ""


FAULTY = {
    "raises (KeyError|ValidationError).*without=..malformed": (loop(by_hand), HI),
    "sends the model a call of .* that has no result": (loop(first_only), HI),
    "result without the call": (loop(ToolNode([look_up, refund]), trims), HI),
    "ends with a call of": (
        wire("START>agent t>END", MessagesState, agent=agent, t=ToolNode([look_up])),
        HI,
    ),
    "a/x writes 'oot', which is no key": (
        wire("START>a", a=wire("START>x", x=lambda s: {"oot": 1}).compile()),
        {},
    ),
    "a hands state..log.. its own items": (
        wire("START>a", a=lambda s: {"log": [*s["log"], "new"]}),
        {"log": ["old"]},
    ),
    "b hands state..log.. its own items": (
        wire("START>b", Listed, b=lambda s: s),
        {"log": ["old"]},
    ),
}


@pytest.mark.parametrize("phrase", FAULTY)
def test_built_in_properties(phrase):
    graph, input = FAULTY[phrase]
    failure = failure_of(graph.compile(), input, without=CALM[:2] + CALM[3:], max_turns=4)
    assert re.search(phrase, failure, re.S), failure


def test_built_in_properties_can_pass_over_a_key_or_an_error():
    graph = wire("START>a>b", a=lambda s: {"oot": 1, "log": s["log"]}, b=lambda s: s["out"])
    with pytest.raises(AssertionError, match=r"None of \d+ stories ended"):
        check_properties(
            graph.compile(), {"log": [1]}, ignore=["oot", "log", KeyError], max_stories=3
        )


def test_a_stubborn_model_reaches_the_limit_that_is_set():
    graph = loop(ToolNode([look_up, refund])).compile()
    failure = failure_of(
        graph, HI, config={"recursion_limit": 9}, without=[*CALM, "parallel calls"]
    )
    assert "does not end within its limit" in failure and failure.count("asks for") in (4, 5)


def test_a_check_that_tested_nothing_does_not_pass():
    forever = wire("START>a>a", MessagesState, a=lambda s: {"messages": [Provider().invoke("Hi")]})
    assert "stories ended" in failure_of(forever.compile(), HI, max_stories=3, max_turns=3)
    chat = wire("START>a>a", a=lambda state: {"out": interrupt("Next?")}).compile()
    options = {"answers": ["more"], "max_stories": 3, "max_turns": 3}
    assert check_properties(chat, {}, lambda story: story.states, **options).cut_short
    assert "checked nothing" in failure_of(chat, {}, lambda story: story.result, **options)


class Verdict(BaseModel):
    good: bool


@task
def ask_model(text):
    return Provider().invoke(text).text


@entrypoint()
def flow(texts):
    return [future.result() for future in map(ask_model, texts)]


async def gathers(state):
    inner = wire("START>x", x=lambda s: {"out": Provider().invoke("Hi").text}).compile()
    await asyncio.gather(inner.ainvoke({}), inner.ainvoke({}), Provider().ainvoke("Hi"))


def in_threads(state):
    with ThreadPoolExecutor() as pool:
        return {"out": len([*pool.map(Provider().invoke, "abc")])}


def wraps_errors(state):
    try:
        return {"out": [chunk.text for chunk in Provider().stream("Hi")]}
    except ConnectionError as error:
        raise RuntimeError("The model is down.") from error


@tool
def lists_files(path: str) -> ToolMessage:
    """List a folder."""


def judges(state):
    return {"out": Provider().with_structured_output(Verdict).with_retry().invoke("Good?").good}


SOUND = {
    "a constant in each lap": wire(
        "START>a>b>c", **dict.fromkeys("abc", lambda s: {"log": ["in"], "a": 1})
    ),
    "an Overwrite": wire("START>a", a=lambda s: {"log": Overwrite([*s["log"], 1])}),
    "a subgraph that shares a list": wire(
        "START>a", a=wire("START>x", x=lambda s: {"log": [2]}).compile()
    ),
    "a tool that makes its own message": loop(
        ToolNode([lists_files]),
        lambda s: {"messages": [Provider().bind_tools([lists_files]).invoke(s["messages"])]},
    ),
    "calls at once": wire("START>a", a=gathers),
    "threads of its own": wire("START>a", a=in_threads),
    "an error that is passed on": wire("START>a", a=wraps_errors),
    "retries": wire("START>a", a=(judges, {"retry_policy": RetryPolicy(initial_interval=900)})),
    "chance": wire(
        "START>a",
        a=lambda s: {"out": [judges(s) for _ in range(random.SystemRandom().randrange(3))]},
    ),
    "questions side by side": wire(
        "ask>END", ask=lambda n: {"log": [interrupt(n, response_schema=Verdict).good]}
    ).add_conditional_edges(START, lambda s: [Send("ask", 1), Send("ask", 2)]),
    "a value that cannot be stored": wire("START>a>b", a=lambda s: {"out": lambda: 1}),
}


@pytest.mark.filterwarnings("ignore:The state cannot be stored")
@pytest.mark.parametrize("name", SOUND)
def test_no_false_alarm(name):
    report = check_properties(
        SOUND[name].compile(), {"log": ["in"], **HI}, lambda s: s.result, max_stories=25
    )
    assert report.unreached_nodes == ()


def test_an_entrypoint():
    check_properties(flow, ["a", "b"], lambda story: len(story.result) == 2, max_stories=20)


def test_the_graphs_own_saver_and_store_are_left_alone():
    def remembers(state, store):
        known = store.get(("n",), "k")
        store.put(("n",), "k", {})
        return {"out": known}

    saver, store = InMemorySaver(), InMemoryStore()
    graph = wire("START>a", a=remembers).compile(saver, store=store)
    check_properties(
        graph, {}, lambda s: s.result["out"] is None, without=["crashes"], max_stories=9
    )
    assert [*saver.list(None)] == store.search(()) == []


def test_tools_are_played_by_their_types_or_as_told():
    class Stock(BaseTool):
        name: str = "stock"
        description: str = "Count."

        def _run(self, item: str, shelf: int = 1) -> int:
            pytest.fail("The tool was run.")

    async def counts(state):
        return {"out": await Stock().ainvoke({"item": "tea"}), "a": look_up.invoke("A1")}

    def as_told(story):
        assert type(story.result["out"]) is int and story.result["a"] == "A1 is late"
        assert story.tool_calls("stock")[0].args["item"] == "tea"

    results = {"look_up": lambda order: [f"{order} is late"]}
    graph = wire("START>a", a=counts).compile()
    report = check_properties(graph, {}, as_told, tool_results=results, max_stories=9)
    assert report.played_tools == ("stock",)


def test_the_network_is_shut_off_and_all_is_put_back():
    before = BaseChatModel.generate, BaseTool.run, time.sleep, socket.socket.connect
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)

        def connects(state):
            try:
                socket.create_connection(listener.getsockname()).close()
            except Exception:
                return None

        graph = wire("START>a", a=connects).compile()
        with pytest.raises(RuntimeError, match=r"Node 'a' tried to reach 127\.0\.0\.1"):
            check_properties(graph, {})
        with pytest.raises(BlockingIOError):
            listener.accept()
        check_properties(graph, {}, allow_hosts=["127.0.0.1"], max_stories=1)
        listener.accept()[0].close()
    assert before == (BaseChatModel.generate, BaseTool.run, time.sleep, socket.socket.connect)


async def unawaited(story): ...


@pytest.mark.parametrize(
    ("arguments", "options", "phrase"),
    [
        ([], {}, r"asks 'Go\?'. Say what a person might answer"),
        ([], {"answers": "yes"}, "answers takes a list"),
        ([], {"answers": st.integers(1, 0)}, "max_value"),
        ([], {"without": ["crash"]}, "It takes .*'crashes'"),
        ([], {"run_tools": "refund"}, r"such as \['refund'\]"),
        ([[True]], {}, "Give options by keyword"),
        ([unawaited], {"answers": [1]}, "must be a plain function"),
    ],
)
def test_bad_arguments(arguments, options, phrase):
    graph = wire("START>a", a=lambda state: {"out": interrupt("Go?")}).compile()
    with pytest.raises(Exception, match=phrase) as failure:
        check_properties(graph, {}, *arguments, **options)
    assert failure.type is not AssertionError


def test_a_list_of_the_models_texts_is_seen_to_be_handed_back():
    def extends(state):
        return {"log": [*state["log"], Provider().invoke("Hi").text]}

    graph = wire("START>a>b", a=extends, b=extends).compile()
    assert "b hands state['log'] its own items" in failure_of(graph, {}, text=["yes"], without=CALM)


@pytest.mark.parametrize("text", ["yes", "y", ""])
def test_a_model_that_says_the_same_again_does_not_hand_a_list_back(text):
    def adds(count):
        return lambda state: {"log": [Provider().invoke("Hi").text for _ in range(count)]}

    graph = wire("START>a>b", a=adds(1), b=adds(2)).compile()
    check_properties(graph, {}, text=[text], without=CALM)


def test_work_in_a_nodes_own_thread_is_told_under_the_nodes_name():
    async def offloads(state):
        await asyncio.get_running_loop().run_in_executor(None, Provider().invoke, "Hi")

    graph = wire("START>first>a", a=wire("START>x", x=offloads).compile()).compile()
    failure = failure_of(graph, {}, lambda s: True, lambda s: not s.model_calls, without=CALM)
    assert failure.startswith("Property 2 is broken") and "a/x: the model says" in failure


def test_an_async_node_that_looks_up_a_host_is_named():
    async def connects(state):
        await asyncio.get_running_loop().getaddrinfo("localhost", None)

    with pytest.raises(RuntimeError, match="node 'a' ran, the program tried to reach localhost"):
        check_properties(wire("START>a", a=connects).compile(), {})


def test_a_pass_tells_a_tool_that_a_node_deals_with_from_one_that_was_never_asked_for():
    graph = loop(first_only).compile()
    script = {"model in agent": [{"calls": [("refund", {"order": "A1"})]}, "Done."]}
    report = check_properties(graph, HI, replay=script)
    assert (report.bypassed_tools, report.uncalled_tools) == (("refund",), ("look_up",))


def test_the_model_calls_one_tool_many_times_at_once():
    replies = []

    def notes(story):
        replies.extend([it["name"] for it in call.reply.tool_calls] for call in story.model_calls)

    graph = wire("START>a", a=lambda state: {"out": len(MODEL.invoke("Hi").tool_calls)}).compile()
    check_properties(graph, {}, notes, without=CALM, max_stories=40)
    assert ["refund"] * 6 in replies or ["look_up"] * 6 in replies
