"""Sends every call of a LangChain chat model or tool, anywhere in the process, to a `Cast`.

Graphs make models at import, inside nodes and inside libraries, so the base classes are patched.
Only their public methods are replaced, and each hands a stand-in to the original. Callbacks,
parsers, validation of arguments and error handling then work as usual.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Protocol
from unittest.mock import patch

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langsmith import tracing_context
from pydantic import TypeAdapter

from surestep.testing._properties.story import ToolCall


class Cast(Protocol):
    def reply_to(self, messages: list[Any], options: Mapping[str, Any]) -> Any:
        """Return the model's message, or raise its error."""

    def calling(
        self, tool: Any, args: dict[str, Any]
    ) -> AbstractContextManager[tuple[ToolCall, bool]]:
        """Lend the record of a call, and whether the tool's own code is to give its result."""


@contextmanager
def standing_in(cast: Callable[[], Cast]) -> Iterator[None]:
    class Model(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "surestep-story"

        def _generate(
            self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
        ) -> ChatResult:
            message = cast().reply_to(messages, options | options.pop("request", {}))
            if isinstance(kind := options.get("response_format"), type) and not message.tool_calls:
                extras = message.additional_kwargs  # OpenAI's client builds the class itself.
                extras["parsed"] = TypeAdapter(kind).validate_python(extras.get("parsed"))
            return ChatResult(generations=[ChatGeneration(message=message)])

        async def _agenerate(
            self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
        ) -> ChatResult:
            return self._generate(messages, **options)

    model = Model(cache=False)

    def on_model(method: Any) -> Any:
        def replacement(own: Any, *args: Any, **options: Any) -> Any:
            # LangChain takes the request for structured output out of the options.
            kept = {
                key: it for key, it in options.items() if key.endswith("structured_output_format")
            }
            defaults = getattr(own, "model_kwargs", None) or {}
            return method(model, *args, **{"request": kept} | defaults | options)

        return replacement

    def on_tool(method: Any) -> Any:
        return lambda tool, *args, **kwargs: method(_stand_in(tool, cast()), *args, **kwargs)

    names = "generate", "agenerate", "stream", "astream"
    models = {name: on_model(getattr(BaseChatModel, name)) for name in names}
    tools = {name: on_tool(getattr(BaseTool, name)) for name in ("run", "arun")}
    with (
        patch.multiple(BaseChatModel, **models),
        patch.multiple(BaseTool, **tools),
        tracing_context(enabled=False),
    ):
        yield


def _stand_in(tool: BaseTool, cast: Cast) -> BaseTool:
    """Copy a tool, with new forms of the two methods that a subclass of `BaseTool` supplies."""

    def arguments(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        names = tool.args
        return dict(zip(names, args)) | {key: kwargs[key] for key in names if key in kwargs}

    @wraps(tool._run)  # LangChain reads from the signature what to inject.
    def run(*args: Any, **kwargs: Any) -> Any:
        with cast.calling(tool, arguments(args, kwargs)) as (call, is_real):
            if is_real:
                call.result = tool._run(*args, **kwargs)
        return call.result

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        with cast.calling(tool, arguments(args, kwargs)) as (call, is_real):
            if is_real:
                call.result = await tool._arun(*args, **kwargs)
        return call.result

    stand_in = copy.copy(tool)
    vars(stand_in).update(_run=run, _arun=arun)
    return stand_in
