"""The deprecated `ValidationNode`."""

from collections.abc import Callable, Sequence
from typing import Any
from warnings import warn

from surestep._extras import needs_extra
from surestep.nodes import RunnableCallable
from surestep.warnings import LangGraphDeprecatedSinceV10

with needs_extra("langchain", "ValidationNode"):
    from langchain_core.messages import AIMessage, ToolCall, ToolMessage
    from langchain_core.tools import BaseTool, create_schema_from_function
    from pydantic import BaseModel, ValidationError, v1


def _describe(error: BaseException, call: ToolCall, schema: Any) -> str:
    return f"{error!r}\n\nRespond after fixing all validation errors."


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, BaseModel | v1.BaseModel)


def _name_and_model(schema: Any) -> tuple[str, Any]:
    if isinstance(schema, BaseTool):
        if not _is_model(schema.args_schema):
            raise ValueError(f"Tool {schema.name!r} needs a pydantic model as its args_schema.")
        return schema.name, schema.args_schema
    if _is_model(schema):
        return schema.__name__, schema
    if callable(schema):
        return schema.__name__, create_schema_from_function("Validation", schema)
    raise ValueError(f"ValidationNode takes pydantic models, tools and functions, not {schema!r}.")


class ValidationNode(RunnableCallable):
    """Checks the tool calls of the last `AIMessage` against ``schemas``, and runs none.

    Each call is answered with its arguments as JSON, or with the text that ``format_error``
    makes of the error, the call and the schema.
    """

    def __init__(
        self,
        schemas: Sequence[Any],
        *,
        format_error: Callable[[BaseException, ToolCall, Any], str] | None = None,
        name: str = "validation",
        tags: list[str] | None = None,
    ) -> None:
        advice = "ValidationNode is deprecated. ToolNode checks the arguments of each call."
        warn(advice, LangGraphDeprecatedSinceV10, stacklevel=2)
        super().__init__(self._func, name=name, tags=tags, trace=False)
        self._format_error = format_error or _describe
        self.schemas_by_name = dict(map(_name_and_model, schemas))

    def _get_message(self, input: Any) -> tuple[str, AIMessage]:
        """Return the form of the input, and its last message. Subclasses call this."""
        bare = isinstance(input, list)
        messages = input if bare else input.get("messages")
        if not messages or not isinstance(messages[-1], AIMessage):
            raise ValueError(f"The input of {self.name!r} must end with an AIMessage.")
        return "list" if bare else "dict", messages[-1]

    def _func(self, input: Any, config: Any) -> Any:
        form, message = self._get_message(input)
        answers = [self._check(call) for call in message.tool_calls]
        return answers if form == "list" else {"messages": answers}

    def _check(self, call: ToolCall) -> ToolMessage:
        schema, marks = self.schemas_by_name[call["name"]], {}
        try:
            if issubclass(schema, BaseModel):
                text = schema.model_validate(call["args"]).model_dump_json()
            else:
                text = schema.validate(call["args"]).json()
        except (ValidationError, v1.ValidationError) as error:
            text, marks = self._format_error(error, call, schema), {"is_error": True}
        return ToolMessage(
            text, name=call["name"], tool_call_id=call["id"], additional_kwargs=marks
        )
