"""Arguments that come from the graph, and interceptors."""

import dataclasses
import threading
from typing import Annotated, Any

import pytest
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, StructuredTool, tool
from pydantic import BaseModel, Field

from surestep.graph import START, MessagesState, StateGraph, add_messages
from surestep.managed import RemainingSteps
from surestep.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from surestep.store.memory import InMemoryStore
from surestep.types import Send
from tests.support.scripted import asking, call, said


@dataclasses.dataclass
class Context:
    tenant: str


class Account(MessagesState):
    user: str


@pytest.mark.filterwarnings("error")
def test_everything_is_injected_and_the_model_can_set_none_of_it():
    @tool
    def who(
        greeting: str,
        state: Annotated[dict, InjectedState],
        user: Annotated[str, InjectedState("user")],
        store: Annotated[Any, InjectedStore()],
        id: Annotated[str, InjectedToolCallId],
        run: ToolRuntime,
        role: Annotated[str, InjectedToolArg] = "guest",
    ):
        """Greet."""
        place = store.get(("homes",), user).value["city"]
        assert run.store is store and run.state == state and run.tools == [who]
        return f"{greeting} {user} {place} {id} {run.tool_call_id} {run.context.tenant} {role}"

    store = InMemoryStore()
    store.put(("homes",), "ana", {"city": "Ghent"})
    builder = StateGraph(Account, Context).add_node(ToolNode([who])).add_edge(START, "tools")
    forged = dict.fromkeys(["state", "user", "store", "id", "run", "role"], "admin")

    result = builder.compile(store=store).invoke(
        asking(call("who", "7", greeting="hi", **forged), user="ana"), context=Context("acme")
    )

    assert list(who.tool_call_schema.model_fields) == ["greeting"]
    assert said(result)[-1] == "hi ana Ghent 7 7 acme guest"


def test_parameters_that_only_the_function_declares():
    class Arguments(BaseModel):
        n: int

    def peek(n, runtime, user: Annotated[str, InjectedState("user")] | None = None):
        return f"{n} {runtime.tool_call_id} {user}"

    schema = Arguments.model_json_schema()
    node = ToolNode([StructuredTool(name="peek", description="", func=peek, args_schema=schema)])

    assert said(node.invoke(asking(call("peek", n=1), user="ana"))) == ["1 1 ana"]
    assert said(node.invoke(asking(call("peek", n=1, user="admin")))) == ["1 1 None"]


def test_the_model_cannot_set_an_injected_field_by_its_alias():
    class Arguments(BaseModel):
        user: Annotated[str, InjectedState("user")] = Field(alias="userName")

    who = StructuredTool(name="who", description="", func=lambda user: user, args_schema=Arguments)

    assert said(ToolNode([who]).invoke(asking(call("who", userName="admin"), user="ana"))) == [
        "ana"
    ]


def test_a_parameter_that_is_only_named_runtime_is_the_models():
    def deploy(runtime: str):
        """Deploy."""
        return runtime

    assert said(ToolNode([deploy]).invoke([call("deploy", runtime="python")])) == ["python"]


def pin(tries: int, pin: Annotated[int, InjectedState("pin")]):
    """Check."""
    return pin


def test_what_is_missing_is_raised_and_not_told_to_the_model():
    def recall(store: Annotated[Any, InjectedStore]):
        """Recall."""

    node = ToolNode([pin, recall], handle_tool_errors=True)

    with pytest.raises(KeyError, match="give the parameter a default"):
        node.invoke(asking(call("pin", tries=1)))
    with pytest.raises(ValueError, match="requires graph state dict"):
        node.invoke(asking(call("pin", tries=1))["messages"])
    with pytest.raises(ValueError, match="compile your graph with a store"):
        node.invoke(asking(call("recall")))


def test_complaints_show_nothing_of_injected_values(caplog):
    node = ToolNode([pin], handle_tool_errors=lambda e: f"{e} {e.filtered_errors}")

    [text] = said(node.invoke(asking(call("pin"), pin="s3cret")))

    assert "tries: Field required" in text and "s3cret" not in text + caplog.text
    assert "Tool 'pin' got a bad injected 'pin'" in caplog.text


def test_a_sent_call_sees_the_state_as_an_edge_would_show_it():
    class State(BaseModel):
        messages: Annotated[list, add_messages]
        left: RemainingSteps = 0

    def look(runtime: ToolRuntime):
        """Look."""
        return f"{type(runtime.state).__name__} {runtime.state.left}"

    builder = StateGraph(State).add_node(ToolNode([look]))
    calls = [call("look", "1"), call("look", "2")]
    builder.add_conditional_edges(START, lambda state: Send("tools", calls))

    assert said(builder.compile().invoke({}, {"recursion_limit": 9})) == ["State 8"] * 2


def test_an_interceptor_may_repeat_a_call_with_another_state_or_bring_a_tool():
    @tool
    def extra(runtime: ToolRuntime):
        """Not registered."""
        return runtime.state["pin"]

    def wrap(request, execute):
        request = request.override(tool=request.tool or extra)
        first = execute(request.override(state={"pin": 1}))
        second = execute(request.override(state={"pin": 2}))
        return second.model_copy(update={"content": first.content + second.content})

    node = ToolNode([pin], wrap_tool_call=wrap)

    assert said(node.invoke([call("pin", tries=1), call("extra", "2")])) == ["12", "12"]


def test_an_interceptor_does_not_widen_the_errors_that_are_handled():
    def wrap(request, execute):
        raise request.tool_call["args"]["error"]

    node = ToolNode([], wrap_tool_call=wrap, handle_tool_errors=KeyError)

    assert node.invoke([call("any", error=KeyError())])["messages"][0].status == "error"
    with pytest.raises(OSError):
        node.invoke([call("any", error=OSError())])


def test_a_request_whose_tool_was_taken_away_is_not_run():
    node = ToolNode([pin], wrap_tool_call=lambda request, run: run(request.override(tool=None)))

    with pytest.raises(TypeError, match="has no tool"):
        node.invoke(asking(call("pin", tries=1), pin=1))


async def test_async_runs_prefer_the_async_interceptor_and_keep_a_sync_one_off_the_loop():
    threads = {}

    def wrap(request, execute):
        threads["sync"] = threading.current_thread()
        return execute(request)

    async def awrap(request, execute):
        threads["async"] = threading.current_thread()
        return await execute(request)

    input = asking(call("pin", tries=1), pin=5)

    both = await ToolNode([pin], wrap_tool_call=wrap, awrap_tool_call=awrap).ainvoke(input)
    assert threads == {"async": threading.current_thread()}
    sync_only = await ToolNode([pin], wrap_tool_call=wrap).ainvoke(input)
    assert threads["sync"] is not threading.current_thread()
    assert said(both) == said(sync_only) == ["5"]


def test_a_router_can_send_a_call_that_inject_tool_args_readied():
    def whoami(user: Annotated[str, InjectedState("user")], store: Annotated[Any, InjectedStore]):
        """Name the user."""
        return f"{user} in {type(store).__name__}"

    def route(state, store):
        return [Send("tools", [node.inject_tool_args(call("whoami"), state, store)])]

    node = ToolNode([whoami])
    builder = StateGraph(Account).add_node("tools", node).add_conditional_edges(START, route)

    result = builder.compile(store=InMemoryStore()).invoke({"user": "Ann"})

    assert said(result) == ["Ann in InMemoryStore"]
