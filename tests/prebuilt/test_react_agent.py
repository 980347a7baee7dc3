"""The ready-made agent."""

import dataclasses
import itertools
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.prebuilt import create_react_agent as their_agent

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import MessagesState, add_messages
from surestep.managed import RemainingSteps
from surestep.prebuilt import create_react_agent
from surestep.prebuilt.chat_agent_executor import AgentState, AgentStatePydantic
from tests.support.scripted import Scripted, asking, call, said

HI = {"messages": [("user", "hi")]}
THREAD = {"configurable": {"thread_id": "1"}}

versions = pytest.mark.parametrize("version", ["v1", "v2"])
pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@tool
def double(n: int):
    """Double."""
    return n * 2


@tool(return_direct=True)
def final():
    """End the run."""
    return "final"


def twice():
    return Scripted(turns=[[call("double", "a", n=1), call("double", "b", n=2)]])


def visits(agent, config=None):
    return [node for update in agent.stream(HI, config) for node in update]


@versions
async def test_the_loop(version):
    model = twice()
    agent = create_react_agent(model, [double], prompt="rules", name="bot", version=version)

    result = await agent.ainvoke(HI)

    assert said(result) == ["hi", "", "2", "4", "done"]
    assert [m.name for m in result["messages"]] == [None, "bot", "double", "double", "bot"]
    assert model.read == [["rules", "hi"], ["rules", "hi", "", "2", "4"]]


@pytest.mark.parametrize(
    "tools, pre, post, schema",
    list(itertools.product([[], [double], [double, final]], *[[False, True]] * 3)),
)
def test_the_shape_and_the_steps_are_langgraphs(tools, pre, post, schema):
    def describe(create):
        agent = create(
            twice() if tools else Scripted(),
            tools,
            pre_model_hook=(lambda state: {}) if pre else None,
            post_model_hook=(lambda state: {}) if post else None,
            response_format={"title": "Any"} if schema else None,
        )
        picture = agent.get_graph()
        edges = {(edge.source, edge.target, edge.conditional) for edge in picture.edges}
        return list(picture.nodes), edges, visits(agent)

    assert describe(create_react_agent) == describe(their_agent)


async def async_prompt(state, config):
    return [config["configurable"]["thread_id"], *state["messages"]]


@pytest.mark.parametrize(
    "prompt",
    [
        SystemMessage("1"),
        lambda state: ["1", *state["messages"]],
        async_prompt,
        ChatPromptTemplate([("system", "1"), ("placeholder", "{messages}")]),
    ],
)
async def test_prompts(prompt):
    model = Scripted()

    await create_react_agent(model, [], prompt=prompt).ainvoke(HI, THREAD)

    assert model.read == [["1", "hi"]]


async def test_a_template_that_a_prompt_function_returns_is_filled_from_the_state():
    model = Scripted()
    template = ChatPromptTemplate([("system", "Be brief"), ("placeholder", "{messages}")])
    agent = create_react_agent(model, [], prompt=lambda state: template)

    agent.invoke(HI)
    await agent.ainvoke(HI)

    assert model.read == [["Be brief", "hi"]] * 2


def test_tools_are_bound_once_and_must_match():
    model, search = Scripted(), {"type": "search"}

    create_react_agent(model, [double, search]).invoke(HI)
    assert model.offered == ["double", search]
    create_react_agent(RunnableLambda(list) | model.bind_tools([double]), [double]).invoke(HI)
    assert model.offered == ["double"]
    with pytest.raises(ValueError, match="Number of tools"):
        create_react_agent(model.bind_tools([double]), [double, final])
    with pytest.raises(ValueError, match=r"Missing tools.*final"):
        create_react_agent(model.bind_tools([double]), [final])


async def test_a_model_chosen_at_each_turn():
    models = {"small": Scripted(), "large": Scripted()}

    async def choose(state, runtime):
        return models[runtime.context]

    agent = create_react_agent(choose, [], response_format=("sum up", {}))

    result = await agent.ainvoke(HI, context="large")

    assert [model.read for model in models.values()] == [[], [["hi"]]]
    assert result["structured_response"] == {"read": ["sum up", "hi", "done"]}
    with pytest.raises(RuntimeError, match="invoked synchronously"):
        agent.invoke(HI, context="large")


@versions
@pytest.mark.parametrize("order", [1, -1])
def test_a_direct_tool_ends_the_run_after_its_siblings(version, order):
    model = Scripted(turns=[[call("final", "a"), call("double", "b", n=1)][::order]])

    result = create_react_agent(model, [double, final], version=version).invoke(HI)

    assert said(result)[2:] == ["final", "2"][::order]


def test_the_last_step_makes_no_call_that_would_stay_open():
    model = Scripted(turns=[[call("double", str(n), n=n)] for n in range(5)])

    result = create_react_agent(model, [double]).invoke(HI, {"recursion_limit": 4})

    assert said(result) == ["hi", "", "0", "Sorry, need more steps to process this request."]


def test_an_open_call_in_the_history_never_reaches_the_model():
    model = Scripted()

    with pytest.raises(ValueError, match=r"do not have a corresponding ToolMessage.*lost"):
        create_react_agent(model, []).invoke(asking(call("lost")))

    assert model.read == []


@dataclasses.dataclass
class AgentData:
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps


@pytest.mark.parametrize("schema", [AgentState, AgentStatePydantic, AgentData])
def test_what_a_hook_chooses_is_read_once_even_after_a_pause_and_an_edit(schema):
    choices = [{"llm_input_messages": [HumanMessage("short")]}, {}]
    model = twice()
    agent = create_react_agent(
        model,
        [double],
        pre_model_hook=lambda state: choices.pop(0),
        state_schema=schema,
        checkpointer=InMemorySaver(),
    )

    agent.invoke(HI, THREAD, interrupt_before=["agent"])
    agent.update_state(THREAD, {"messages": []})
    result = agent.invoke(None, THREAD)

    assert model.read == [["short"], ["hi", "", "2", "4"]]
    assert list(result) == ["messages"]


@versions
@pytest.mark.parametrize("refused, results", [("a", ["no", "4"]), ("ab", ["no", "no"])])
def test_calls_that_a_hook_answers_are_not_run(version, refused, results):
    def guard(state):
        if state["messages"][-1].tool_calls:
            return {"messages": [ToolMessage("no", tool_call_id=id) for id in refused]}

    agent = create_react_agent(twice(), [double], post_model_hook=guard, version=version)

    assert said(agent.invoke(HI)) == ["hi", "", *results, "done"]


@versions
def test_a_call_edited_at_a_breakpoint_runs_as_edited(version):
    agent = create_react_agent(
        twice(), [double], checkpointer=InMemorySaver(), interrupt_before=["tools"], version=version
    )
    reply = agent.invoke(HI, THREAD)["messages"][-1]

    edited = reply.model_copy(update={"tool_calls": [call("double", "a", n=50)]})
    agent.update_state(THREAD, {"messages": [edited]})

    assert said(agent.invoke(None, THREAD)) == ["hi", "", "100", "done"]


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"version": "v3"}, "Invalid version"),
        ({"prompt": 3}, "unexpected type for `prompt`"),
        ({"state_schema": MessagesState}, "Missing required key.*remaining_steps"),
        ({"state_schema": AgentState, "response_format": {}}, "Missing.*structured_response"),
    ],
)
def test_bad_arguments(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        create_react_agent(Scripted(), [], **options)
