"""Agents built with LangChain and its ecosystem, for `transcribe` to run on either engine.

A scenario builds one agent, given a checkpointer and a store.
"""

import operator
import tempfile
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired

from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as m
from langchain.agents.middleware.types import OmitFromInput, OmitFromOutput, PrivateStateAttr
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime, tool
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.cache.memory import InMemoryCache
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt
from pydantic import BaseModel

SCENARIOS = {}
MODELS = []
HEARD = []
"""What every model has been shown."""


def scenario(*answers, parallel=False, **options):
    """``answers`` go to the interrupts in turn. Chunks of a ``parallel`` run have no order."""

    def add(function):
        SCENARIOS[function.__name__] = function, answers, parallel, options
        return function

    return add


class Model(BaseChatModel):
    """Says its lines in turn, and then repeats the last. An exception among them is raised."""

    lines: list[Any]
    said: int = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, *, tool_choice=None, **options):
        names = [t.get("name", t.get("title")) if isinstance(t, dict) else t.name for t in tools]
        return self.bind(names=names)

    def _generate(self, messages, stop=None, run_manager=None, names=(), **options):
        HEARD.append([[(m.type, m.text) for m in messages], names])
        line = self.lines[min(self.said, len(self.lines) - 1)]
        self.said += 1
        if isinstance(line, Exception):
            raise line
        text, calls = (line, []) if isinstance(line, str) else ("", line)
        calls = [{**call, "id": f"call{self.said}.{i}"} for i, call in enumerate(calls)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])


def says(*lines):
    MODELS.append(Model(lines=list(lines)))
    return MODELS[-1]


class Judge(BaseDecisionModel):
    """Gives one answer to every question."""

    model: str = "judge"
    answer: dict

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer))


def call(tool, /, **args):
    return [{"name": tool, "args": args}]


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def fail(why: str) -> str:
    """Raise an error."""
    raise ValueError(why)


@tool
def confirm(what: str) -> str:
    """Ask a person twice."""
    return f"{interrupt(what)} and {interrupt('sure?')}"


@tool(return_direct=True)
def shout(text: str) -> str:
    """End the run."""
    return text.upper()


ADD = call("add", a=1, b=2)
APPROVE = {"decisions": [{"type": "approve"}]}


class Sum(BaseModel):
    """A total."""

    total: int


@dataclass
class Guess:
    """A guess."""

    about: int


@dataclass
class User:
    name: str


@scenario()
def tool_loop(**given):
    return create_agent(says(ADD, ADD, "Three."), [add], system_prompt="Count.", **given)


@scenario()
def no_tools(**given):
    return create_agent(says("Hello."), name="greeter", cache=InMemoryCache(), **given)


@scenario(parallel=True)
def parallel_calls(**given):
    return create_agent(says(ADD + call("add", a=3, b=4), "Done."), [add], **given)


@scenario()
def bad_calls(**given):
    return create_agent(says(call("add", a="x"), call("nothing"), "Sorry."), [add], **given)


@scenario()
def failing_tool(**given):
    return create_agent(says(call("fail", why="broken")), [fail], **given)


@scenario()
def return_direct(**given):
    return create_agent(says(ADD, call("shout", text="hi")), [add, shout], **given)


@scenario(config={"recursion_limit": 5})
def recursion_limit(**given):
    return create_agent(says(ADD), [add], **given)


@scenario("yes", "very")
def tool_that_asks(**given):
    return create_agent(says(call("confirm", what="go?"), "Went."), [confirm], **given)


@scenario()
def breakpoints(**given):
    stops = {"interrupt_before": ["tools"], "interrupt_after": ["tools"]}
    return create_agent(says(ADD, "Three."), [add], **stops, **given)


@scenario(
    context=User("Ann"), input={"colour": "red"}, config={"tags": ["t"], "metadata": {"k": 1}}
)
def injection(**given):
    class State(AgentState):
        colour: str

    @tool
    def everything(note: str, runtime: ToolRuntime[User, State]) -> str:
        """Use the runtime."""
        runtime.store.put(("notes",), "1", {"note": note})
        runtime.stream_writer({"noted": note})
        labels = [runtime.config["metadata"][key] for key in ("k", "langgraph_node", "thread_id")]
        tools = [tool.name for tool in runtime.tools]
        seen = sorted(runtime.state), runtime.context, runtime.tool_call_id, labels, tools
        return repr(seen)

    @tool
    def marked(
        colour: Annotated[str, InjectedState("colour")],
        store: Annotated[Any, InjectedStore()],
        id: Annotated[str, InjectedToolCallId],
    ) -> Command:
        """Use the markers."""
        message = ToolMessage(repr(store.get(("notes",), "1").value), tool_call_id=id)
        return Command(update={"colour": colour * 2, "messages": [message]})

    model = says(call("everything", note="n"), call("marked"), call("everything"), "Done.")
    tools = [everything, marked]
    return create_agent(model, tools, state_schema=State, context_schema=User, **given)


@scenario(input={"public": 1, "hidden": 2, "computed": 3, "secret": 4})
def state_schemas(**given):
    class State(AgentState):
        public: NotRequired[int]
        hidden: NotRequired[Annotated[int, PrivateStateAttr]]
        computed: Annotated[NotRequired[int], OmitFromInput]
        secret: Annotated[int, OmitFromOutput]
        visits: Annotated[list[str], operator.add]

    class Counting(m.AgentMiddleware):
        state_schema = State

        def before_model(self, state, runtime):
            seen = repr(sorted((k, v) for k, v in state.items() if isinstance(v, int)))
            return {"hidden": state.get("hidden", 0) + 1, "computed": 7, "visits": [seen]}

    return create_agent(says(ADD, "Three."), [add], middleware=[Counting()], **given)


@scenario()
def hooks_and_jumps(**given):
    @m.before_agent
    def greet(state, runtime):
        runtime.stream_writer("starting")
        return {"messages": [HumanMessage("Be brief.")]}

    @m.before_model(can_jump_to=["end", "tools"])
    def cut_short(state, runtime):
        return {"jump_to": "end"} if len(state["messages"]) > 6 else None

    @m.after_model(can_jump_to=["model"])
    def again(state, runtime):
        return {"jump_to": "model"} if state["messages"][-1].text == "Hm." else None

    @m.after_agent
    def tidy(state, runtime):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"][-2:]]}

    hooks = [greet, cut_short, again, tidy]
    return create_agent(says("Hm.", ADD), [add], middleware=hooks, **given)


@scenario()
def wrappers(**given):
    class State(AgentState):
        calls: Annotated[int, operator.add]

    def counted(response):
        return m.ExtendedModelResponse(response, Command(update={"calls": 1}))

    def doubled(request):
        return request.override(tool_call={**request.tool_call, "args": {"a": 2, "b": 4}})

    class Wrapping(m.AgentMiddleware):
        state_schema = State

        def wrap_model_call(self, request, handler):
            return counted(handler(request))

        async def awrap_model_call(self, request, handler):
            return counted(await handler(request))

        def wrap_tool_call(self, request, handler):
            handler(request)
            return Command(update={"calls": 10, "messages": [handler(doubled(request))]})

        async def awrap_tool_call(self, request, handler):
            await handler(request)
            return Command(update={"calls": 10, "messages": [await handler(doubled(request))]})

    @m.dynamic_prompt
    def prompt(request):
        return f"Turn {len(request.state['messages'])}."

    return create_agent(says(ADD, "Six."), [add], middleware=[Wrapping(), prompt], **given)


@scenario()
def async_only_hook(**given):
    @m.before_model
    async def note(state, runtime):
        return {"messages": [HumanMessage("Noted.")]}

    return create_agent(says("Hello."), middleware=[note], **given)


@scenario()
def structured_by_tool(**given):
    model = says(ADD, call("Sum", total="many"), call("Sum", total=3))
    return create_agent(model, [add], response_format=ToolStrategy(Sum | Guess), **given)


@scenario()
def structured_by_provider(**given):
    return create_agent(says('{"about": 3}'), response_format=ProviderStrategy(Guess), **given)


@scenario(
    APPROVE,
    {"decisions": [{"type": "edit", "edited_action": {"name": "add", "args": {"a": 5, "b": 5}}}]},
    {"decisions": [{"type": "reject", "message": "No."}]},
)
def human_in_the_loop(**given):
    middleware = [m.HumanInTheLoopMiddleware({"add": True})]
    return create_agent(says(ADD, ADD, ADD, "Done."), [add], middleware=middleware, **given)


def _with(name, middleware, *lines):
    def build(**given):
        return create_agent(says(*lines), [add, fail], middleware=middleware(), **given)

    build.__name__ = name
    scenario()(build)


RISKY = {"type": "noul", "noul": 1.0}
CHOICE = {"type": "choice", "choice": "b", "probabilities": {"a": 0, "b": 1}, "confidence": 1}
FAIL = call("fail", why="broken")
TODO = call("write_todos", todos=[{"content": "Add", "status": "pending"}])
_with("model_call_limit", lambda: [m.ModelCallLimitMiddleware(thread_limit=3, run_limit=2)], ADD)
_with(
    "tool_call_limit",
    lambda: [m.ToolCallLimitMiddleware(thread_limit=2, run_limit=1, exit_behavior="end")],
    ADD,
)
_with("limit_error", lambda: [m.ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")], ADD)
_with(
    "summarization",
    lambda: [
        m.SummarizationMiddleware(says("So far."), trigger=("messages", 4), keep=("messages", 2))
    ],
    *(ADD, ADD, ADD, "Done."),
)
_with(
    "context_editing",
    lambda: [m.ContextEditingMiddleware(edits=[m.ClearToolUsesEdit(trigger=1, keep=1)])],
    *(ADD, ADD, "Done."),
)
_with("model_retry", lambda: [m.ModelRetryMiddleware(initial_delay=0)], ConnectionError(), "Back.")
_with("model_fallback", lambda: [m.ModelFallbackMiddleware(says("Spare."))], ConnectionError())
_with("model_refusal", lambda: [m.ModelRefusalMiddleware()], ADD, "Done.")
_with(
    "tool_retry",
    lambda: [m.ToolRetryMiddleware(initial_delay=0, retry_on=(ValueError,))],
    *(FAIL, "Oh."),
)
_with("tool_error", lambda: [m.ToolErrorMiddleware(lambda error, request: "Oops.")], FAIL, "Oh.")
_with("tool_emulator", lambda: [m.LLMToolEmulator(model=says("42"))], ADD, "Done.")
_with(
    "tool_selector",
    lambda: [m.LLMToolSelectorMiddleware(model=says(call("ToolSelectionResponse", tools=["add"])))],
    *(ADD, "Done."),
)
_with(
    "tool_search",
    lambda: [m.ToolSearchMiddleware(searchable_tools=["add"])],
    *(call("tool_search", query="add numbers"), ADD, "Done."),
)
_with(
    "auto_mode",
    lambda: [m.AutoModeMiddleware(tools=["add"], classifier=Judge(answer=RISKY))],
    *(ADD, "Refused."),
)
_with(
    "model_router",
    lambda: [
        m.ModelRouterMiddleware(
            choices={name: m.ModelChoice(model=says(name), criteria=name) for name in "ab"},
            instructions="Choose.",
            classifier=Judge(answer=CHOICE),
        )
    ],
    "Not chosen.",
)
_with("todo_list", lambda: [m.TodoListMiddleware()], TODO, "Planned.")
_with("pii", lambda: [m.PIIMiddleware("email", apply_to_output=True)], "Ask bo@example.com.")
_with(
    "file_search",
    lambda: [m.FilesystemFileSearchMiddleware(root_path=tempfile.gettempdir(), use_ripgrep=False)],
    *(call("glob_search", pattern="*.absent"), "None."),
)


@scenario({"decisions": [{"type": "approve"}, {"type": "reject"}]}, parallel=True)
def review_of_parallel_calls(**given):
    model = says(ADD + call("shout", text="hi") + call("fail", why="never"), "Done.")
    middleware = [m.HumanInTheLoopMiddleware({"add": True, "fail": True})]
    return create_agent(model, [add, shout, fail], middleware=middleware, **given)


@scenario()
def tools_added_by_middleware(**given):
    @tool
    def late(runtime: ToolRuntime) -> list[Command]:
        """Was not given to the agent."""
        message = ToolMessage(
            str(len(runtime.state["messages"])), tool_call_id=runtime.tool_call_id
        )
        return [Command(update={"messages": [message]}), Command(update={"jump_to": None})]

    class Adding(m.AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[late]))

        async def awrap_model_call(self, request, handler):
            return await self.wrap_model_call(request, handler)

        def wrap_tool_call(self, request, handler):
            assert request.tool is None
            return handler(request.override(tool=late))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    return create_agent(says(call("late"), "Done."), middleware=[Adding()], **given)


@scenario(APPROVE)
def shell(**given):
    middleware = [m.ShellToolMiddleware(), m.HumanInTheLoopMiddleware({"shell": True})]
    return create_agent(
        says(call("shell", command="echo hi"), "Hi."), middleware=middleware, **given
    )


@scenario("yes", "very")
def agent_as_tool(**given):
    inner = create_agent(says(call("confirm", what="go?"), "Went."), [confirm], name="inner")

    @tool
    def delegate(job: str) -> str:
        """Hand a job over."""
        return inner.invoke({"messages": [job]})["messages"][-1].text

    return create_agent(
        says(call("delegate", job="go"), "Done."), [delegate], name="outer", **given
    )


@scenario(APPROVE)
def agent_as_node(**given):
    middleware = [m.HumanInTheLoopMiddleware({"add": True})]
    agent = create_agent(says(ADD, "Three."), [add], middleware=middleware, name="adder")
    builder = StateGraph(MessagesState).add_node(agent).add_edge(START, "adder")
    return builder.compile(**given)


@scenario(APPROVE)
def deep_agent(**given):
    from deepagents import create_deep_agent

    model = says(
        call("write_file", file_path="/a.txt", content="one"),
        call("edit_file", file_path="/a.txt", old_string="one", new_string="two"),
        call("read_file", file_path="/a.txt"),
        call("ls", path="/"),
        "Edited.",
    )
    return create_deep_agent(model, [add], interrupt_on={"edit_file": True}, **given)


@scenario("yes", "very")
def deep_subagent(**given):
    from deepagents import create_deep_agent

    lines = (
        call("write_file", file_path="/b.txt", content="b"),
        call("confirm", what="go?"),
        "Went.",
    )
    helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
    helper |= {"model": says(*lines), "tools": [confirm]}
    job = call("task", description="Go.", subagent_type="helper")
    model = says(job, call("read_file", file_path="/b.txt"), "Done.")
    return create_deep_agent(model, subagents=[helper], **given)


@scenario()
def deep_store_backend(**given):
    from deepagents import create_deep_agent
    from deepagents.backends import StoreBackend

    lines = call("write_file", file_path="/c.txt", content="c"), call("grep", pattern="c"), "Kept."
    backend = StoreBackend(namespace=lambda runtime: ("files",))
    return create_deep_agent(says(*lines), backend=backend, **given)


@scenario()
def deep_large_result(**given):
    from deepagents import create_deep_agent

    @tool
    def report() -> str:
        """Return more than fits in a conversation, so that it is put in a file."""
        return "A line of the report.\n" * 5000

    return create_deep_agent(says(call("report"), call("ls", path="/"), "Long."), [report], **given)


@scenario()
def deep_trimming(**given):
    from deepagents import create_deep_agent

    @m.before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-2]]}

    return create_deep_agent(says(ADD, ADD, "Three."), [add], middleware=[trim], **given)


@scenario("yes", "very")
def supervisor(**given):
    from langgraph_supervisor import create_supervisor

    asker = create_agent(says(call("confirm", what="go?"), "Went."), [confirm], name="asker")
    adder = create_agent(says(ADD, "Three."), [add], name="adder")
    model = says(call("transfer_to_asker"), call("transfer_to_adder"), "All done.")
    return create_supervisor([asker, adder], model=model).compile(**given)


@scenario(parallel=True)
def supervisor_in_parallel(**given):
    from langgraph_supervisor import create_supervisor

    agents = [create_agent(says(f"I am {name}."), name=name) for name in ("one", "two")]
    model = says(call("transfer_to_one") + call("transfer_to_two"), "All done.")
    return create_supervisor(agents, model=model, output_mode="full_history").compile(**given)


@scenario("yes", "very")
def swarm(**given):
    from langgraph_swarm import create_handoff_tool, create_swarm

    to_ann, to_bo = (create_handoff_tool(agent_name=name) for name in ("ann", "bo"))
    ann = create_agent(says(call("transfer_to_bo")), [to_bo], name="ann")
    bo = create_agent(says(call("confirm", what="go?"), "Went."), [confirm, to_ann], name="bo")
    return create_swarm([ann, bo], default_active_agent="ann").compile(**given)
