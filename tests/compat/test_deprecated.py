"""Deprecated and low-level names give LangGraph's results, and its categories of warning."""

import operator
import runpy
import warnings
from importlib import import_module
from typing import Annotated

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.support.graphs import thread


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class State(Question, Answer):
    log: Annotated[list, operator.add]


class Context(TypedDict):
    user: str


def one_node(builder, node, **options):
    return builder.add_node("a", node, **options).set_entry_point("a")


def fails_once():
    errors = [ConnectionError()]

    def flaky(value):
        if errors:
            raise errors.pop()
        return {"answer": str(value)}

    return flaky


def at_once(use):
    return use("types").RetryPolicy(initial_interval=0, jitter=False)


def builder_keywords(use):
    builder = use("graph").StateGraph(State, config_schema=Context, input=Question, output=Answer)
    graph = one_node(builder, fails_once(), retry=at_once(use), input=Question).compile()
    return graph.invoke({"question": "?", "log": [1]}), graph.context_schema


def functional_keywords(use):
    func = use("func")
    flaky = func.task(retry=at_once(use))(fails_once())
    outer = fails_once()
    decorate = func.entrypoint(retry=at_once(use), config_schema=Context)
    graph = decorate(lambda value: outer(flaky(value).result()))
    return graph.invoke(1), graph.context_schema


def message_graph(use):
    graph = one_node(use("graph").MessageGraph(), lambda messages: AIMessage("Hello")).compile()
    return [(m.type, m.text) for m in graph.invoke(("user", "Hi"))], graph.stream_channels


def node_interrupt(use):
    def check(state):
        if len(state["question"]) > 3:
            raise use("errors").NodeInterrupt("Too long")
        return {"answer": "Yes"}

    builder = one_node(use("graph").StateGraph(State), check)
    graph = builder.compile(use("checkpoint.memory").InMemorySaver())
    seen = []
    for input in ({"question": "Really?"}, None, *[use("types").Command(resume="Go")] * 2):
        (asked,) = graph.invoke(input, thread())["__interrupt__"]
        seen.append((asked.value, graph.get_state(thread()).next))
    graph.update_state(thread(), {"question": "So?"})
    return seen, graph.invoke(None, thread())


def validation_node(use):
    class Number(BaseModel):
        n: int

    @tool
    def double(n: int):
        """Double a number."""

    def halve(n: int): ...

    calls = [
        {"name": name, "args": {"n": n}, "id": f"{name}{n}"}
        for name in ("Number", "double", "halve")
        for n in ("1", "x")
    ]
    node, asked = use("prebuilt").ValidationNode([Number, double, halve]), AIMessage("")
    asked.tool_calls = calls
    answers = [*node.invoke([asked]), *node.invoke({"messages": [asked]})["messages"]]
    return [answer.model_dump(exclude={"id"}) for answer in answers]


def interrupt_id(use):
    return use("types").Interrupt("Sure?", "1").interrupt_id


def moved_types(use):
    old, new = use("constants"), use("types")
    return old.Send is new.Send, old.Interrupt is new.Interrupt, old.CONFIG_KEY_READ


def pregel_types(use):
    with warnings.catch_warnings(action="ignore"):
        old = use("pregel.types")
    runpy.run_path(old.__file__, run_name=old.__name__)
    return old.StateSnapshot is use("types").StateSnapshot


def config_schema(use):
    graphs = [one_node(use("graph").StateGraph(State, c), print).compile() for c in (Context, None)]
    return [
        (graph.config_schema(include=["tags"]).model_json_schema(), graph.get_config_jsonschema())
        for graph in graphs
    ]


def parts_of_a_graph(use):
    builder = one_node(use("graph").StateGraph(State, output_schema=Answer), print)
    graph = builder.add_conditional_edges("a", lambda state: "__end__").compile()
    (branch,) = builder.branches["a"].values()
    return [
        {key: type(graph.channels[key]).__name__ for key in graph.stream_channels_list},
        graph.channels["question"].UpdateType,
        (graph.stream_channels, graph.stream_channels_asis),
        (graph.input_channels, graph.output_channels),
        branch.path.invoke({}),
        isinstance(graph, use("pregel.protocol").PregelProtocol),
        isinstance(graph, use("pregel.main").Pregel),
    ]


def checkpoint_helpers(use):
    base, channel = use("checkpoint.base"), use("channels").LastValue(int)
    channel.update([1])
    first = base.empty_checkpoint()
    second = base.copy_checkpoint(first)
    second["channel_versions"]["n"] = 1
    third = base.create_checkpoint(second, {"n": channel, "unversioned": channel}, 1)
    assert first["id"] == second["id"] < third["id"]
    return [{**checkpoint, "id": None, "ts": None} for checkpoint in (first, second, third)]


def config_helpers(use):
    config = use("utils.config")

    def node(state):
        inside = config.ensure_config({"tags": ["t"]})
        return {"log": [inside["configurable"]["user"], inside["recursion_limit"], inside["tags"]]}

    graph = one_node(use("graph").StateGraph(State), use("utils.runnable").RunnableCallable(node))
    given = config.patch_configurable({"recursion_limit": 7}, {"user": "Ann"})
    return config.ensure_config(), graph.compile().invoke({"log": []}, given)


def agent_helpers(use):
    agent, tools = use("prebuilt.chat_agent_executor"), use("prebuilt.tool_node")
    state, open_call = {"messages": [HumanMessage("Hi")]}, {"name": "a", "args": {}, "id": "1"}

    def explain(error: KeyError | OSError) -> str:
        return "Mine"

    with pytest.raises(ValueError, match="do not have a corresponding ToolMessage"):
        agent._validate_chat_history([AIMessage("", tool_calls=[open_call])])
    prompts = None, "Be brief", SystemMessage("Be kind"), lambda state: state["messages"] * 2
    flags = True, "Sorry", (KeyError,), explain
    return [
        [agent._get_prompt_runnable(prompt).invoke(state) for prompt in prompts],
        [agent._get_state_value(held, "absent", 1) for held in (state, object())],
        [tools._handle_tool_error(KeyError("k"), flag=flag) for flag in flags],
        tools._infer_handled_types(explain),
    ]


def node_helpers(use):
    coerce, main = use("graph.state").coerce_to_runnable, use("pregel.main")

    def twice(numbers):
        yield from (2 * number for number in numbers)

    def tagged(number, config):
        return number, config["tags"]

    runnables = [coerce(thing, name="n", trace=False) for thing in (tagged, {"a": twice})]
    return [
        [runnable.invoke(1, {"tags": ["t"]}) for runnable in runnables],
        [main.recast_checkpoint_ns(ns) for ns in ("", "a", "a:id|2|b:id")],
        main.patch_config({"configurable": {"a": 1}}, configurable={"b": 2})["configurable"],
        use("graph.state").coerce_timeout_policy(2).run_timeout,
    ]


def small_names(use):
    errors = use("errors")
    code = errors.ErrorCode.MULTIPLE_SUBGRAPHS
    return [
        errors.create_error_message(message="No", error_code=code),
        use("checkpoint.base.id").UUID("1f0a3c5e-7b2d-6e41-8000-0123456789ab").time,
        use("runtime").DEFAULT_RUNTIME.override(context=1).context,
        use("prebuilt.interrupt").HumanResponse(type="accept", args=None),
        use("prebuilt.interrupt").HumanInterrupt.__required_keys__,
    ]


def outcome(program, package):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = program(lambda module: import_module(f"{package}.{module}"))
    return result, {warning.category.__name__ for warning in caught}


@pytest.mark.parametrize(
    "program",
    [
        builder_keywords,
        functional_keywords,
        message_graph,
        node_interrupt,
        validation_node,
        interrupt_id,
        moved_types,
        pregel_types,
        config_schema,
        parts_of_a_graph,
        checkpoint_helpers,
        config_helpers,
        agent_helpers,
        node_helpers,
        small_names,
    ],
)
def test_as_on_langgraph(program):
    assert outcome(program, "surestep") == outcome(program, "langgraph")


def test_the_agents_old_name_and_keyword():
    from surestep.prebuilt.chat_agent_executor import create_tool_calling_executor
    from surestep.warnings import LangGraphDeprecatedSinceV10

    model = FakeListChatModel(responses=["Hello"])
    with pytest.warns(LangGraphDeprecatedSinceV10, match="Use `context_schema`") as caught:
        agent = create_tool_calling_executor(model, [], config_schema=Context)
    assert caught[0].filename == __file__
    assert agent.context_schema is Context
    assert agent.invoke({"messages": "Hi"})["messages"][-1].text == "Hello"
