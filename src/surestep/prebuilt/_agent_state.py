"""The state of a ready-made agent."""

import dataclasses
import types
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, get_type_hints

from langchain_core.messages import AnyMessage, BaseMessage
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12

from surestep.graph import add_messages
from surestep.managed import RemainingSteps

StructuredResponse = dict[Any, Any] | BaseModel

MODEL_INPUT = "llm_input_messages"


class AgentState(TypedDict):
    """The default state of `create_react_agent`. Subclass it to add keys."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStateWithStructuredResponse(AgentState):
    """The default state of an agent that has a ``response_format``."""

    structured_response: StructuredResponse


class AgentStatePydantic(BaseModel):
    """`AgentState` as a pydantic model."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    """`AgentStateWithStructuredResponse` as a pydantic model."""

    structured_response: StructuredResponse


def choose_schema(given: Any, *, structured: bool) -> Any:
    default = AgentStateWithStructuredResponse if structured else AgentState
    if given is None:
        return default
    if missing := default.__annotations__.keys() - get_type_hints(given).keys():
        raise ValueError(
            f"Missing required key(s) {missing} in state_schema. "
            f"Add them, or subclass {default.__name__}."
        )
    return given


def with_model_input(schema: Any) -> Any:
    """Add the key through which a hook chooses what the model reads."""
    if MODEL_INPUT in get_type_hints(schema):
        return schema
    name, kind = "CallModelInputSchema", list[AnyMessage]
    if issubclass(schema, BaseModel):
        fields: Any = {MODEL_INPUT: (kind, [])}
        return create_model(name, __base__=schema, **fields)
    if hasattr(schema, "__dataclass_fields__"):
        field: Any = dataclasses.field(default_factory=list, kw_only=True)
        return dataclasses.make_dataclass(name, [(MODEL_INPUT, kind, field)], bases=(schema,))
    body = {"__annotations__": {MODEL_INPUT: kind}, "__module__": schema.__module__}
    return types.new_class(name, (schema,), exec_body=lambda namespace: namespace.update(body))


def with_messages(state: Any, messages: Any) -> Any:
    if isinstance(state, dict):
        return {**state, "messages": messages}
    if isinstance(state, BaseModel):
        return state.model_copy(update={"messages": messages})
    return dataclasses.replace(state, messages=messages)
