"""Which of a tool's errors the model is told about, and in what words."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Collection
from types import UnionType
from typing import Any, Union, get_args, get_origin

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from surestep.errors import GraphBubbleUp, is_invalid_resume

logger = logging.getLogger("surestep")

# Models have been prompted and tested against these texts, so they are LangGraph's to the letter.
INVALID_TOOL_NAME_ERROR_TEMPLATE = (
    "Error: {requested_tool} is not a valid tool, try one of [{available_tools}]."
)
TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\n Please fix your mistakes."
TOOL_INVOCATION_ERROR_TEMPLATE = (
    "Error invoking tool '{tool_name}' with kwargs {tool_kwargs} with error:\n"
    " {error}\n Please fix the error and try again."
)

ErrorHandling = bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]


class ToolInvocationError(ToolException):
    """A tool's arguments failed validation.

    ``filtered_errors`` are the complaints about arguments that the model chose. If given,
    they are the only ones in ``message``.
    """

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: list[ErrorDetails] | None = None,
    ) -> None:
        self.tool_name, self.source = tool_name, source
        self.tool_kwargs, self.filtered_errors = tool_kwargs, filtered_errors
        error = source if filtered_errors is None else "\n".join(map(_describe, filtered_errors))
        self.message = TOOL_INVOCATION_ERROR_TEMPLATE.format(
            tool_name=tool_name, tool_kwargs=tool_kwargs, error=error
        )
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tool_name, self.source, self.tool_kwargs, self.filtered_errors)


def _describe(complaint: ErrorDetails) -> str:
    place = ".".join(map(str, complaint["loc"]))
    return f"{place}: {complaint['msg']}" if place else complaint["msg"]


def bad_arguments(
    call: ToolCall, error: ValidationError, hidden: Collection[str]
) -> ToolInvocationError:
    """Put ``error`` in terms that show the model nothing of the ``hidden`` arguments."""
    shown = []
    for complaint in error.errors():
        if complaint["loc"] and (name := complaint["loc"][0]) in hidden:
            problem = complaint["msg"]
            logger.warning("Tool %r got a bad injected %r: %s.", call["name"], name, problem)
            continue
        if isinstance(given := complaint["input"], dict):
            complaint["input"] = {key: given[key] for key in given if key not in hidden}
        shown.append(complaint)
    return ToolInvocationError(call["name"], error, call["args"], shown)


def explain_bad_arguments(error: ToolInvocationError) -> str:
    """The default handler: the model can mend its own arguments, but not a broken tool."""
    return error.message


def error_message(call: ToolCall, content: Any) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")


class ErrorPolicy:
    """A tool node's ``handle_tool_errors``, in whichever form it was given."""

    def __init__(self, given: Any) -> None:
        self.explain: Callable[[Exception], Any] = _explain_any
        self._caught: tuple[Any, ...] = (Exception,)
        if not given:
            self._caught = ()
        elif isinstance(given, str):
            self.explain = lambda error: given
        elif isinstance(given, type | tuple):
            self._caught = _exception_types(given if isinstance(given, tuple) else (given,))
        elif callable(given):
            self.explain, self._caught = given, handled_by(given)
        elif given is not True:
            raise ValueError(
                f"Got unexpected type of `handle_tool_errors`: {given!r}. Give a bool, a text, "
                "a function, an exception class or a tuple of them."
            )

    def answer(self, call: ToolCall, error: Exception) -> ToolMessage:
        """Return the message that reports ``error`` to the model, or raise it."""
        # Pauses and handoffs are not failures, and a person's bad answer is not the model's
        # mistake.
        for_graph = isinstance(error, GraphBubbleUp) or is_invalid_resume(error)
        if for_graph or not isinstance(error, self._caught):
            raise error
        return error_message(call, self.explain(error))


def _explain_any(error: Exception) -> str:
    return TOOL_CALL_ERROR_TEMPLATE.format(error=repr(error))


def handled_by(handler: Callable[..., Any]) -> tuple[Any, ...]:
    """Read the exception types from the annotation of a handler's first parameter."""
    parameters = inspect.signature(handler, eval_str=True).parameters.values()
    annotation = next((parameter.annotation for parameter in parameters), Any)
    if annotation in (Any, inspect.Parameter.empty):
        return (Exception,)
    is_union = get_origin(annotation) in (Union, UnionType)
    return _exception_types(get_args(annotation) if is_union else (annotation,))


def _exception_types(kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ValueError(
                "The types in `handle_tool_errors`, or in the annotation of its first "
                f"parameter, must be Exception types. Got {kind!r}."
            )
    return kinds
