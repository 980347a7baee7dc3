"""Reads the two forms in which LangChain's ``HumanInTheLoopMiddleware`` asks about tool calls.

A batch lists a model's calls, and takes a list of decisions. A question about one call takes one
decision, and describes it in its ``response_schema``.
"""

from __future__ import annotations

from typing import Any

from surestep._inspection.excerpts import as_json
from surestep._inspection.previews import calls_to_review
from surestep._inspection.steps import Json

_DECISIONS = ("approve", "edit", "reject", "respond")


def review_of(question: Json) -> Json | None:
    """Return each call with all its arguments, the decisions that it allows, and the one made."""
    value, schema = question["value"], question["response_schema"] or {}
    is_batch = _is_batch(value)
    try:
        calls = [
            {"name": str(call["name"]), "args": as_json(call["args"]), "note": _note_of(call)}
            | (_rules_in_batch(value, call) if is_batch else _rules_in_schema(schema))
            for call in calls_to_review(value)
        ]
    except (AttributeError, LookupError, TypeError):  # The question only looks like LangChain's.
        return None
    if not (calls and all(call["decisions"] for call in calls)):
        return None
    for call, decision in zip(calls, _decisions_in(question, len(calls))):
        call["decided"] = as_json(decision)
    return {"is_batch": is_batch, "calls": calls}


def preview_decisions(question: Json) -> list[str]:
    """Say what was decided on each call, as in "approve refund"."""
    calls = calls_to_review(question["value"])
    decisions = _decisions_in(question, len(calls))
    return [f"{decision['type']} {call['name']}" for call, decision in zip(calls, decisions)]


def _is_batch(value: Any) -> bool:
    return isinstance(value, dict) and "action_requests" in value


def _decisions_in(question: Json, count: int) -> list[Json]:
    """Return a decision for each call, or none if the answer has any other form."""
    answer, is_batch = question.get("answer"), _is_batch(question["value"])
    given = answer.get("decisions") if is_batch and isinstance(answer, dict) else [answer]
    if not isinstance(given, list) or len(given) != count:
        return []
    is_regular = all(isinstance(one, dict) and one.get("type") in _DECISIONS for one in given)
    return given if is_regular else []


def _note_of(call: Json) -> str:
    """The default description only repeats the call."""
    description = str(call.get("description") or "")
    note = description.partition(f"\n\nTool: {call['name']}\nArgs: ")[0]
    return "" if note == "Tool execution requires approval" else note


def _rules_in_batch(batch: Json, call: Json) -> Json:
    config = {config["action_name"]: config for config in batch["review_configs"]}[call["name"]]
    return _rules(config["allowed_decisions"], config.get("args_schema"))


def _rules_in_schema(schema: Json) -> Json:
    definitions = schema.get("$defs", {})
    fields = [part.get("properties", {}) for part in (schema, *definitions.values())]
    allowed = [field["type"].get("const") for field in fields if "type" in field]
    args = definitions.get("EditedAction", {}).get("properties", {}).get("args")
    return _rules(allowed, args and args | {"$defs": definitions})


def _rules(allowed: list[Any], args_schema: Json | None) -> Json:
    return {"decisions": [one for one in _DECISIONS if one in allowed], "schema": args_schema}
