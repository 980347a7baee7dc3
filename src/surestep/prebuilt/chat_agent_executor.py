"""A ready-made agent: a model that calls tools until it has an answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from langchain_core.messages import SystemMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from surestep._compat_names import add_compat_names
from surestep.graph import END, START, StateGraph
from surestep.graph._keywords import renamed
from surestep.graph.state import CompiledStateGraph
from surestep.prebuilt._agent import Agent, node
from surestep.prebuilt._agent_state import (
    AgentState,
    AgentStatePydantic,
    AgentStateWithStructuredResponse,
    AgentStateWithStructuredResponsePydantic,
    StructuredResponse,
    choose_schema,
    with_model_input,
)
from surestep.prebuilt._models import prepare_model
from surestep.prebuilt._routing import Routes, router
from surestep.prebuilt.tool_node import ToolNode
from surestep.store.base import BaseStore
from surestep.types import Checkpointer
from surestep.typing import StateLike

if TYPE_CHECKING:
    from surestep.graph._signatures import NoOptions

__all__ = [
    "AgentState",
    "AgentStatePydantic",
    "AgentStateWithStructuredResponse",
    "AgentStateWithStructuredResponsePydantic",
    "StructuredResponse",
    "create_react_agent",
    "create_tool_calling_executor",
]

_Step = Runnable[Any, Any] | Callable[..., Any]
_Schema = type | dict[str, Any]


def create_react_agent(
    model: str | Runnable[Any, Any] | Callable[[Any, Any], Any],
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: str | SystemMessage | _Step | None = None,
    response_format: _Schema | tuple[str, _Schema] | None = None,
    pre_model_hook: _Step | None = None,
    post_model_hook: _Step | None = None,
    state_schema: type[StateLike] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
    **kwargs: Unpack[NoOptions],
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Return a graph that goes between the nodes ``"agent"`` and ``"tools"`` until it is done.

    Args:
        model: A chat model; its name, if the langchain package is installed; or a function of
            ``(state, runtime)`` that returns one with its tools already bound.
        tools: Tools, or a `ToolNode`. A dict describes a tool that the provider runs.
        prompt: A system message, or a function or Runnable that makes the model's input from
            the state.
        response_format: A schema, or ``(instructions, schema)``. One more call to the model
            then fills the key ``structured_response``.
        pre_model_hook: A node that runs before each call to the model. If it returns
            ``llm_input_messages``, the model reads those, and the state keeps its own.
        post_model_hook: A node that runs after each. Calls that it answers are not run.
        state_schema: A schema with at least the keys of `AgentState`.
        version: ``"v2"`` makes each tool call a task; ``"v1"`` runs them all in one.
        name: The name of the graph, and of the messages that its model writes.

    The other arguments are those of `StateGraph` and its ``compile``.
    """
    context_schema = renamed(kwargs, "config_schema", context_schema)
    if kwargs:
        raise TypeError(f"create_react_agent() got unexpected keyword arguments: {list(kwargs)}")
    if version not in ("v1", "v2"):
        raise ValueError(f"Invalid version {version!r}. Use 'v1' or 'v2'.")
    schema = choose_schema(state_schema, structured=response_format is not None)
    builtin = []
    if not isinstance(tools, ToolNode):
        builtin = [tool for tool in tools if isinstance(tool, dict)]
        tools = ToolNode([tool for tool in tools if not isinstance(tool, dict)])
    own = list(tools.tools_by_name.values())
    if isinstance(model, str | Runnable) or not callable(model):
        model = prepare_model(model, own, builtin)
    agent = Agent(model, prompt, response_format, name, has_pre_hook=pre_model_hook is not None)
    routes = Routes(
        first="agent" if pre_model_hook is None else "pre_model_hook",
        last=END if response_format is None else "generate_structured_response",
        task_per_call=version == "v2",
        direct={tool.name for tool in own if tool.return_direct},
    )

    builder: StateGraph[Any, Any, Any, Any] = StateGraph(schema, context_schema)
    reads = with_model_input(schema) if agent.has_pre_hook else schema
    builder.add_node("agent", node(agent.call_model), input_schema=reads)
    if own:
        builder.add_node("tools", tools)
    if pre_model_hook is not None:
        builder.add_node("pre_model_hook", pre_model_hook).add_edge("pre_model_hook", "agent")
    if post_model_hook is not None:
        builder.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
    if response_format is not None:
        builder.add_node(routes.last, node(agent.generate_structured_response))
    builder.add_edge(START, routes.first)
    if own:
        _add_loop(builder, routes)
    elif response_format is not None:
        builder.add_edge("agent" if post_model_hook is None else "post_model_hook", routes.last)
    return builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


create_tool_calling_executor = create_react_agent


def _add_loop(builder: StateGraph[Any, Any, Any, Any], routes: Routes) -> None:
    branch, onward = builder.add_conditional_edges, ["tools", routes.last]
    if "post_model_hook" in builder.nodes:
        branch("post_model_hook", router(routes.post_model_hook_router), [routes.first, *onward])
    else:
        branch("agent", router(routes.should_continue), onward)
    if routes.direct:
        branch("tools", router(routes.route_tool_responses), [routes.first, END])
    else:
        builder.add_edge("tools", routes.first)


add_compat_names(__name__)
