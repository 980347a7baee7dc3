"""Readies the model that an agent was given."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableSequence
from langchain_core.tools import BaseTool


def prepare_model(model: Any, tools: Sequence[BaseTool], builtin: Sequence[dict[str, Any]]) -> Any:
    """Return a Runnable with the tools bound. The provider runs the ``builtin`` tools."""
    if isinstance(model, str):
        model = _named(model)
    if needs_binding(model, tools, len(builtin)) and (tools or builtin):
        return model.bind_tools([*tools, *builtin])
    return model


def _named(name: str) -> Any:
    try:
        models = import_module("langchain.chat_models")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"To name a model, as in {name!r}, install the langchain package. "
            "Or pass the model itself.",
            name=error.name,
        ) from error
    return models.init_chat_model(name)


def needs_binding(model: Any, tools: Sequence[BaseTool], num_builtin: int = 0) -> bool:
    """Tell whether ``model`` has no tools yet. Raises `ValueError` if it has different tools."""
    model = _model_step(model)
    if not isinstance(model, RunnableBinding) or "tools" not in model.kwargs:
        return True
    bound = model.kwargs["tools"]
    if len(bound) != len(tools) + num_builtin:
        raise ValueError(
            "Number of tools in the model.bind_tools() and tools passed to create_react_agent "
            f"must match. The model has {len(bound)}, and the agent {len(tools) + num_builtin}."
        )
    # OpenAI's form has the name under "function", and Anthropic's at the top.
    names = {tool.get("function", tool).get("name") for tool in bound if isinstance(tool, dict)}
    if missing := {tool.name for tool in tools} - names:
        raise ValueError(
            f"Missing tools '{missing}' in the model.bind_tools(). "
            "Bind the agent's own tools, or pass the model unbound."
        )
    return False


def structured(model: Any, schema: Any) -> Any:
    """Return the chat model inside ``model``, without tools, set to answer in ``schema``."""
    model = _model_step(model)
    if isinstance(model, RunnableBinding):
        model = model.bound
    if not hasattr(model, "with_structured_output"):
        raise TypeError(
            "Expected `model` to be a ChatModel or RunnableBinding, since response_format "
            f"needs its with_structured_output. Got {type(model)}."
        )
    return model.with_structured_output(schema)


def _model_step(model: Any) -> Any:
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((s for s in steps if isinstance(s, RunnableBinding | BaseChatModel)), model)
