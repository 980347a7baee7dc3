"""Field paths, which pick the parts of a value to embed.

``title`` and ``author.name`` follow keys; ``pages[0]`` and ``pages[-1]`` index a list; ``*`` and
``[*]`` take every member; ``{title,author.name}`` takes several paths; ``$`` is the whole value.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_TOKEN = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}|\[[^\]]*\]?|[^.\[{]+")
_CHOICE = re.compile(r"(?:\{[^{}]*\}|[^,])+")
_INDEX = re.compile(r"\[(-?\d+)\]")


def tokenize_path(path: str) -> list[str]:
    """Split a field path into its steps."""
    return _TOKEN.findall(path)


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """Return the text of each part of ``obj`` that a path, or a list of its steps, leads to."""
    steps = tokenize_path(path) if isinstance(path, str) else path
    return [_text(part) for part in _follow(obj, steps) if part is not None]


def _follow(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    if not steps:
        yield value
        return
    for part in _step(value, steps[0]):
        yield from _follow(part, steps[1:])


def _step(value: Any, step: str) -> Iterator[Any]:
    if isinstance(value, Mapping) and step in value:
        yield value[step]
    elif step == "$":
        yield value
    elif step.startswith("{"):
        for choice in _CHOICE.findall(step[1:-1]):
            yield from _follow(value, tokenize_path(choice.strip()))
    elif isinstance(value, Mapping):
        if step == "*":
            yield from value.values()
    elif isinstance(value, list | tuple):
        if step in ("*", "[*]"):
            yield from value
        elif (index := _INDEX.fullmatch(step)) and -len(value) <= int(index[1]) < len(value):
            yield value[int(index[1])]


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(_with_text_keys(value), sort_keys=True, ensure_ascii=False, default=str)
    return str(value)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(part) for part in value]
    return value
