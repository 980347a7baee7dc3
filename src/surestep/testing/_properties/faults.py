"""The properties that every graph should have, so that no user needs to write them."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Collection, Hashable, Iterator, Sequence
from types import NoneType
from typing import Any

import attrs

from surestep._messages import is_message
from surestep._messages.tool_calls import answered_call
from surestep.errors import GraphRecursionError
from surestep.testing._code import parts_of, words_in
from surestep.testing._probe import Update, Values
from surestep.testing._properties.story import Outage
from surestep.testing._values import shorten

_SLIPS = (AttributeError, LookupError, NameError, TypeError)
_ERROR_WIDTH = 500


@attrs.frozen
class Fault:
    identity: Hashable
    """Equal for the same fault in another story."""
    summary: str
    advice: str = ""
    cause: BaseException | None = None


def open_calls(messages: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield the tool calls whose results do not follow them at once."""
    waiting: dict[str, dict[str, Any]] = {}
    for message in filter(is_message, messages):
        if call_id := answered_call(message):
            waiting.pop(call_id, None)
        else:
            yield from waiting.values()
            waiting = {call["id"]: call for call in getattr(message, "tool_calls", ())}
    yield from waiting.values()


def bad_prompt(node: str, messages: Sequence[Any], ignore: Collection[Any]) -> Fault | None:
    """Find what a provider would refuse in a conversation."""
    for call in open_calls(messages):
        if call["name"] not in ignore:
            return Fault(
                ("open call", node),
                f"{node} sends the model a call of {call['name']} that has no result after it.",
                "Providers refuse such a conversation. Give every call a ToolMessage.",
            )
    asked: set[str] = set()
    for message in messages:
        calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
        asked.update(call["id"] for call in calls)
        if answered_call(message) not in (None, *asked):
            return Fault(
                ("stray result", node),
                f"{node} sends the model a tool's result without the call that it answers.",
                "Providers refuse such a conversation. Keep or drop a call with its result.",
            )
    return None


def left_open(key: str, name: str) -> Fault:
    return Fault(
        ("left open", key),
        f"The run ends with a call of {name} in state[{key!r}] that has no result.",
        f"Providers will refuse the thread's next turn. If that is meant, pass ignore=[{name!r}].",
    )


def unknown_key(node: str, key: str) -> Fault:
    return Fault(
        ("unknown key", node, key),
        f"{node} writes {key!r}, which is no key of the state, so the value is dropped.",
        f"Add the key to the schema, or correct its name. If that is meant, pass ignore=[{key!r}].",
    )


def repeats_list(update: Update, key: str, old: Values, new: Values) -> bool:
    """Tell whether a node wrote a key's own items back to it, and the reducer added them again."""
    writes = dict(update.writes)
    own, written, merged = old.get(key), writes[key], new.get(key)
    if not (type(own) is type(written) is type(merged) is list and own):
        return False
    if len(written) < len(own) or len(merged) < len(own) + len(written):
        return False
    if written is own:
        return True
    is_whole_state = len(writes) > 1 and writes.keys() >= old.keys()
    if not ((is_whole_state or written[len(own) :]) and all(map(operator.is_, own, written))):
        return False
    # A constant is the same object each time, so to write "tick" in every lap proves nothing.
    # Python also keeps one object for each string of one character.
    texts = words_in(update.code)
    shared = {id(part) for part in parts_of(update.code)}
    return not all(
        id(it) in shared
        or type(it) in (int, bool, NoneType)
        or (type(it) is str and (len(it) < 2 or it in texts))
        for it in own
    )


def repeated_list(node: str, key: str) -> Fault:
    return Fault(
        ("repeated list", node, key),
        f"{node} hands state[{key!r}] its own items again, and the reducer adds them twice.",
        f"Return only the new items, or an Overwrite. If that is meant, pass ignore=[{key!r}].",
    )


def is_outage(error: BaseException | None) -> bool:
    """Tell whether an error only passes on a failure that the story caused."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_outage, error.exceptions))
    if error is None or isinstance(error, Outage):
        return error is not None
    return is_outage(error.__cause__ or (None if isinstance(error, _SLIPS) else error.__context__))


def is_from_parser(error: BaseException) -> bool:
    """Tell whether LangChain, or pydantic on its behalf, refused a structured reply."""
    modules = [
        str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    own = [name for name in modules if not name.startswith("pydantic")]
    is_refusal = type(error).__name__ in ("ValidationError", "OutputParserException")
    return is_refusal and any(
        name.startswith(("langchain_core.output_parsers", "langchain_core.language_models"))
        for name in own
    )


def raised(error: Exception, node: str) -> Fault:
    if isinstance(error, GraphRecursionError):
        return Fault("limit", f"The run does not end within its limit. {error}", cause=error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    kind = type(error).__name__
    return Fault(
        (kind, frame.filename, frame.lineno),
        f"{node or 'The run'} raises {shorten(f'{kind}: {error}', _ERROR_WIDTH)}",
        f"If that is meant, pass ignore=[{kind}].",
        error,
    )
