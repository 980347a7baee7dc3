"""Finds words in what a person can see of a thread, and says where they are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from surestep._inspection.previews import CLASS, calls_of, calls_to_review, role_of, texts_of
from surestep._inspection.steps import Json, Step

_AROUND = 40
"""The characters that are shown on each side of a match."""
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST_ID = 4
_BOOKKEEPING = re.compile(
    r"(source|step|parents|run_id|run_attempt|thread_id|created_by)$|(ls|lc|langgraph)_"
)


class Term(NamedTuple):
    """A word or a quoted phrase. One of the form ``key=value`` also matches such a field."""

    pattern: re.Pattern[str]
    pair: tuple[str, str] | None


class _Field(NamedTuple):
    place: str
    text: str
    key: str | None = None
    """The key of a dict whose value the text is."""


def terms_of(query: str) -> list[Term]:
    terms = []
    for typed in re.findall(r'(?:"[^"]*"?|[^\s"])+', query):
        if words := typed.replace('"', "").split():
            key, equals, value = typed.partition("=")
            pair = (key, value.strip('"')) if equals and '"' not in key else None
            terms.append(Term(re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE), pair))
    return terms


def without_bookkeeping(metadata: Json) -> Json:
    """Leave out the keys that the engine and LangChain add for themselves."""
    return {key: value for key, value in metadata.items() if not _BOOKKEEPING.match(key)}


def has_value(metadata: Json, key: str, text: str) -> bool:
    """Compare as text, since that is what people type: ``tier=2`` matches 2 and "2"."""
    return key in metadata and _as_text(metadata[key]) == text


def search(
    terms: list[Term], thread_id: str, metadata: Json, step: Step | None, error: str | None
) -> list[Json] | None:
    """Return the first match of each term, or None unless all the terms match."""
    found: dict[Term, Json] = {}
    for term in terms:
        if term.pair and has_value(metadata, *term.pair):
            found[term] = _match(_Field(f"metadata.{term.pair[0]}", term.pair[1]))
    labels = without_bookkeeping(metadata).items()
    fields = chain(
        [_Field("id", thread_id), _Field("error", error or "")],
        _fields_of_step(step) if step else (),
        *(_fields(value, f"metadata.{key}") for key, value in labels),
    )
    for field in fields:
        for term in terms:
            if term not in found and (match := _find(term, field)):
                found[term] = match
        if all(term in found for term in terms):
            return [found[term] for term in terms]
    return None


def _find(term: Term, field: _Field) -> Json | None:
    if term.pair == (field.key, field.text):
        return _match(field)
    if not (found := term.pattern.search(field.text)):
        return None
    # Any few digits occur in many random ids, so an id is found only by its start.
    if _UUID.fullmatch(field.text) and (found.start() or found.end() < _SHORTEST_ID):
        return None
    return _match(field, *found.span())


def _match(field: _Field, start: int = 0, end: int | None = None) -> Json:
    text, end = field.text, len(field.text) if end is None else end
    before = "…" * (start > _AROUND) + text[max(start - _AROUND, 0) : start]
    after = text[end : end + _AROUND] + "…" * (end + _AROUND < len(text))
    return {"place": field.place, "before": before, "text": text[start:end], "after": after}


def _fields_of_step(step: Step) -> Iterator[_Field]:
    yield from _fields(step.values, "")
    yield from (_Field("error", error) for error in step.errors)
    for question in step.open_questions:
        calls = calls_to_review(question["value"])
        yield from _of_calls(calls, "question") if calls else _fields(question["value"], "question")
    if "start" in step.frontier:  # The input has yet to become a part of the state.
        yield from _fields(step.tasks[0].input, "input")


def _fields(value: Any, place: str, key: str | None = None) -> Iterator[_Field]:
    """Yield the keys, texts and numbers of a value. Of a message, only what was said is shown."""
    if role_of(value):
        yield from (_Field(place, text) for text in texts_of(value))
        yield from _of_calls(calls_of(value), place)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name != CLASS:
                yield _Field(f"key in {place or 'the state'}", name)
                yield from _fields(item, f"{place}.{name}" if place else name, name)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fields(item, f"{place}[{index}]")
    elif value is not None:
        yield _Field(place, _as_text(value), key)


def _of_calls(calls: list[Json], place: str) -> Iterator[_Field]:
    for call in calls:
        yield _Field(place, str(call["name"]))
        yield from _fields(call["args"], f"{place}.{call['name']}")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
