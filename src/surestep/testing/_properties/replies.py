"""What a model may reply to a request, and the message for each such reply.

A reply is plain data, so that a story can be printed and replayed: a text,
``{"calls": [(name, args), ...]}``, the same under ``"malformed"``, ``{"output": value}``,
or `ERROR`.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import attrs
from hypothesis import strategies as st

from surestep.testing._properties.choices import Strategy
from surestep.testing._properties.schemas import Stock

ERROR = {"error": "unavailable"}

_MAX_CALLS = 3
_BATCH_SIZES = (3, 6)
"""Models often call one tool many times at once. Code that limits them often stops at five."""
_SCHEMA_OPTIONS = (
    "ls_structured_output_format",
    "structured_output_format",
    "response_format",
    "output_config",
    "output_format",
)


@attrs.frozen
class Request:
    """What a provider would hold its model to. Each names these options in its own way."""

    tools: dict[str, Any]
    """The JSON schema of each tool that may be called."""
    must_call: bool
    parallel: bool
    output: Any
    """The JSON schema of a structured reply, if one was asked for."""
    is_parsed: bool
    """Whether LangChain parses the reply, as for ``with_structured_output``."""

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> Request:
        tools = dict(_functions(options.get("tools") or ()))
        choice = [options.get("tool_choice"), options.get("tool_config")]
        words = {word.lower() if word not in tools else word for word in _words(choice)}
        if "none" in words:
            tools = {}
        named = {name: schema for name, schema in tools.items() if name in words}
        must_call = bool(named or words & {"any", "required"} or choice[0] is True)
        serial = options.get("parallel_tool_calls") is False or "disable_parallel_tool_use" in words
        schemas = (_schema_in(options.get(name)) for name in _SCHEMA_OPTIONS)
        output = options.get("response_json_schema") or next(filter(None, schemas), None)
        if output is None and "json_object" in _words(options.get("response_format")):
            output = {"type": "object"}
        is_parsed = any(options.get(name) for name in _SCHEMA_OPTIONS[:2])
        must_call |= is_parsed and len(tools) == 1 and not options.get("response_format")
        parallel = not (serial or named or is_parsed)
        return cls(named or tools, must_call and bool(tools), parallel, output, is_parsed)

    def replies(self, stock: Stock, without: Collection[str]) -> Strategy:
        """Return a strategy for the replies, with the plainest first."""
        usual: list[Strategy] = []
        if not self.must_call:
            structured = stock.fitting(self.output).map(lambda value: {"output": value})
            usual += [structured if self.output else stock.text] * 4
        odd: list[Strategy] = [st.just(ERROR)] * ("model errors" not in without)
        if self.tools:
            by_tool = [st.tuples(st.just(n), stock.fitting(s)) for n, s in self.tools.items()]
            call = st.one_of(by_tool)
            usual += [_calling(st.tuples(call), stock)] * 5
            if self.parallel and "parallel calls" not in without:
                usual += [_calling(st.lists(call, min_size=2, max_size=_MAX_CALLS), stock)] * 3
                batches = [st.tuples(*[it] * size) for size in _BATCH_SIZES for it in by_tool]
                usual += [_calling(st.one_of(batches), stock)] * 2
            if "malformed calls" not in without and not self.is_parsed:
                odd += [call.flatmap(_spoilt).map(lambda it: {"malformed": [it]})] * 2
        usual *= max(1, 12 // len(usual))
        return st.sampled_from(usual + odd).flatmap(lambda strategy: strategy)


def message_of(reply: Any, first_id: int) -> Any:
    """Make the message that a provider's class would. Tool calls count on from ``first_id``."""
    from langchain_core.messages import AIMessage

    if isinstance(reply, str):
        return AIMessage(reply)
    if "output" in reply:
        # OpenAI's client gives the parsed reply as well.
        output = reply["output"]
        return AIMessage(json.dumps(output), additional_kwargs={"parsed": output})
    valid, invalid = [], []
    calls = json.loads(json.dumps(reply.get("calls") or reply["malformed"]))
    for number, (name, args) in enumerate(calls, first_id):
        call = {"name": name, "args": args, "id": f"call_{number}"}
        if isinstance(args, str):
            invalid.append(call | {"error": "The arguments are not valid JSON."})
        else:
            valid.append(call)
    return AIMessage(reply.get("text", ""), tool_calls=valid, invalid_tool_calls=invalid)


def outline_of(reply: Any) -> object:
    """Return what kind of reply this is, and which tools it calls."""
    if isinstance(reply, str):
        return str
    return reply.keys() - {"text"}, [name for name, _ in reply.get("calls", [])]


def shorter_replies(reply: Any) -> Iterator[Any]:
    """Yield a reply without one of its calls, the text beside them, or an item of its output."""
    if not isinstance(reply, dict):
        return
    if calls := reply.get("calls"):
        yield from ({"calls": fewer} for fewer in _without_one(calls) if fewer)
        if "text" in reply:
            yield {"calls": calls}
    if isinstance(output := reply.get("output"), dict):
        for key, value in output.items():
            if isinstance(value, list):
                yield from ({"output": output | {key: fewer}} for fewer in _without_one(value))


def _without_one(items: list[Any]) -> Iterator[list[Any]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _calling(calls: Strategy, stock: Stock) -> Strategy:
    return st.fixed_dictionaries({"calls": calls.map(list)}, optional={"text": stock.text})


def _spoilt(call: tuple[str, dict[str, Any]]) -> Strategy:
    """Get a call wrong in one of the ways that models do."""
    name, args = call
    spoilt: list[tuple[str, Any]] = [("no_such_tool", args), (name, '{"cut off')]
    for key in args:
        spoilt.append((name, {other: args[other] for other in args if other != key}))
        spoilt.append((name, args | {key: "foo" if isinstance(args[key], list) else [args[key]]}))
    return st.sampled_from(spoilt)


def _functions(tools: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the schema of each tool, but not of those that the provider runs."""
    from langchain_core.utils.function_calling import convert_to_openai_tool

    for tool in tools:
        if isinstance(tool, Mapping) and (declared := tool.get("function_declarations")):
            yield from _functions(declared)
            continue
        function = {}
        with suppress(ValueError):
            converted = convert_to_openai_tool(tool)
            function = converted.get("function", converted)
        if "name" in function and ("parameters" in function or "type" not in function):
            yield function["name"], {"type": "object", **(function.get("parameters") or {})}


def _schema_in(option: Any) -> Any:
    """Find the JSON schema in a request for structured output."""
    if isinstance(option, type):
        return next(_functions([option]))[1]
    if not isinstance(option, Mapping):
        return None
    if "properties" in option:
        return option
    inner = ("schema", "json_schema", "format", "function", "parameters", "input_schema")
    return next(filter(None, (_schema_in(option.get(name)) for name in inner)), None)


def _words(option: Any) -> Iterator[str]:
    """Yield the texts in an option, and the names of the flags that it sets."""
    option = option.model_dump(mode="json") if hasattr(option, "model_dump") else option
    if isinstance(option, str):
        yield option
    elif isinstance(option, Mapping):
        yield from (key for key, value in option.items() if value is True)
        yield from _words([*option.values()])
    elif isinstance(option, list):
        for item in option:
            yield from _words(item)
