"""Puts a graph's questions to the client's user, each as a form with one field."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mcp_types as mcp

from surestep._runs.records import Json
from surestep.server import _json
from surestep.types import Interrupt

_ANSWER, _AS_JSON = "answer", "answer_as_json"
_FIELD_KEYS = ("type", "enum", "title", "description")


class Unusable(Exception):
    """The call's arguments or answers start no run. The message becomes the tool's error."""


def ask(thread_id: str, questions: Sequence[Interrupt[Any]]) -> mcp.InputRequiredResult:
    requests: Json = {question.id: _form(question) for question in questions}
    return mcp.InputRequiredResult(input_requests=requests, request_state=thread_id)


def _form(question: Interrupt[Any]) -> mcp.ElicitRequest:
    """A form's field holds only text, a number or a boolean. Any other answer is typed as JSON."""
    value, schema = question.value, _json.plain(question.response_schema) or {}
    if schema.get("type") in ("string", "number", "integer", "boolean"):
        field = {_ANSWER: {key: schema[key] for key in _FIELD_KEYS if key in schema}}
    elif schema or not isinstance(value, str):
        hint = f"JSON with the schema {_json.text(schema)}" if schema else "Text, or JSON."
        field = {_AS_JSON: {"type": "string", "title": "Answer", "description": hint}}
    else:
        field = {_ANSWER: {"type": "string"}}
    params = mcp.ElicitRequestFormParams(
        message=value if isinstance(value, str) else _json.text(value),
        requested_schema={"type": "object", "properties": field, "required": [*field]},
    )
    return mcp.ElicitRequest(params=params)


def answers_in(responses: Json) -> Json:
    """Return the answers by the ids of their questions."""
    if not responses:
        raise Unusable("The request has no answer.")
    return {id: _answer_in(response) for id, response in responses.items()}


def _answer_in(response: Any) -> Any:
    is_accepted = isinstance(response, mcp.ElicitResult) and response.action == "accept"
    content = (response.content if is_accepted else None) or {}
    if _AS_JSON in content:
        with suppress(ValueError, RecursionError):
            return json.loads(str(content[_AS_JSON]))
        return content[_AS_JSON]
    if _ANSWER not in content:
        raise Unusable("The user did not answer the assistant's question, so the run has stopped.")
    return content[_ANSWER]
