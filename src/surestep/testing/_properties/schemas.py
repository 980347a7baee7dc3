"""Strategies for values that fit a JSON schema, and that a model might plausibly give.

Most text and numbers come from a small stock, so that two values are often equal, and the
constants that the graph's own code looks for do turn up.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
from hypothesis import strategies as st

from surestep.constants import END
from surestep.testing._code import constants_within
from surestep.testing._properties.choices import Strategy
from surestep.testing._trials import Graph

_PLAIN_TEXT = ["foo", "bar"]
_ODD_TEXT = ["", 'It\'s "{odd}",\nné?']
_PLAIN_NUMBERS = [1, 2, 0, -1, 10, 100, 10_000]
_FORMATS = {
    "date": ["2030-01-31", "1999-12-01"],
    "date-time": ["2030-01-31T09:00:00Z", "1999-12-01T23:59:59Z"],
    "duration": ["PT1H", "P2D"],
    "email": ["ana@example.com", "ben@example.org"],
    "ipv4": ["192.0.2.1", "192.0.2.2"],
    "time": ["09:00:00", "23:59:59"],
    "uri": ["https://example.com/", "https://example.org/a?b=c"],
    "uuid": ["00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"],
}
_ITEMS = 3
_DEPTH = 6
"""Below this, a recursive schema gets only what it requires."""


@attrs.frozen
class Stock:
    text: Strategy
    numbers: Sequence[float]

    @classmethod
    def of(cls, graph: Graph, input: Any, text: Strategy | None) -> Stock:
        """Take the constants of a graph's code, and the ids and amounts in its input."""
        constants = [*constants_within(graph)]
        words = [it for it in constants if isinstance(it, str) and 0 < len(it) < 60 and it != END]
        typed = (word for it in texts_in(input) for word in re.findall(r"\w+(?:[@.-]\w+)*", it))
        named = [word for word in typed if re.search(r"[\d@]", word)]
        numbers = [it for it in constants if type(it) in (int, float)]
        numbers += [int(word) for word in named if word.isdecimal() and len(word) < 10]
        near = [number + step for number in numbers for step in (0, 1, -1)]
        # Each stock is about as likely as another, however many texts it has.
        kinds = _PLAIN_TEXT, _PLAIN_TEXT + _ODD_TEXT, named, words
        stocks = [[*dict.fromkeys(it)] for it in kinds if it]
        made_up = st.sampled_from([text for it in stocks for text in it * max(1, 12 // len(it))])
        return cls(made_up if text is None else text, [*dict.fromkeys(_PLAIN_NUMBERS + near)])

    def fitting(self, schema: Any) -> Strategy:
        return _Reader(self, schema).read(schema, 0)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value := getattr(value, "content", value), str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


@attrs.frozen
class _Reader:
    _stock: Stock
    _root: Any

    def read(self, schema: Any, depth: int) -> Strategy:
        if not isinstance(schema, Mapping):
            return self._stock.text
        if "$ref" in schema:
            target = self._root
            for step in schema["$ref"].split("/")[1:]:
                target = target.get(step, {})
            return self.read(target, depth + 1) if depth < 2 * _DEPTH else st.nothing()
        if "const" in schema or "enum" in schema:
            return st.sampled_from(schema.get("enum") or [schema["const"]])
        for key in ("anyOf", "oneOf", "allOf"):
            if options := schema.get(key):
                rest = {name: value for name, value in schema.items() if name != key}
                options = [_merged(options)] if key == "allOf" else options
                return st.one_of([self.read(_merged([rest, it]), depth) for it in options])
        kind = schema.get("type") or ("object" if "properties" in schema else "string")
        if isinstance(kind, list):
            return st.one_of([self.read({**schema, "type": it}, depth) for it in kind])
        match kind.lower():
            case "object":
                return self._object(schema, depth + 1)
            case "array":
                return self._array(schema, depth + 1)
            case "integer" | "number" as kind:
                return self._number(schema, is_whole=kind == "integer")
            case "boolean":
                return st.booleans()
            case "null":
                return st.none()
        return self._string(schema)

    def _object(self, schema: Mapping[str, Any], depth: int) -> Strategy:
        properties, values = schema.get("properties", {}), schema.get("additionalProperties")
        if values and not properties and depth < _DEPTH:
            return st.dictionaries(st.sampled_from(_PLAIN_TEXT), self.read(values, depth))
        required = {it: self.read(properties.get(it), depth) for it in schema.get("required", ())}
        others = [name for name in properties if name not in required and depth < _DEPTH]
        optional = {name: self.read(properties[name], depth) for name in others}
        # Hypothesis shuffles the keys, which would make one story look like many.
        drawn = st.fixed_dictionaries(required, optional=optional)
        return drawn.map(lambda it: {name: it[name] for name in required | optional if name in it})

    def _array(self, schema: Mapping[str, Any], depth: int) -> Strategy:
        items, least = schema.get("prefixItems") or schema.get("items"), schema.get("minItems", 0)
        if isinstance(items, list):
            return st.tuples(*(self.read(item, depth) for item in items)).map(list)
        if depth >= _DEPTH and not least:
            return st.builds(list)
        most = min(schema.get("maxItems", math.inf), least + _ITEMS)
        unique_by = repr if schema.get("uniqueItems") else None
        return st.lists(self.read(items, depth), min_size=least, max_size=most, unique_by=unique_by)

    def _number(self, schema: Mapping[str, Any], *, is_whole: bool) -> Strategy:
        low, above = schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf)
        high, below = schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf)
        edges = [low, high, above + 1, below - 1, (max(low, above) + min(high, below)) / 2]
        numbers = [it for it in (*self._stock.numbers, *edges, 0.5) if math.isfinite(it)]
        if step := schema.get("multipleOf"):
            numbers = [math.ceil(number / step) * step for number in numbers]
        numbers = [math.ceil(number) if is_whole else number for number in numbers]
        fitting = [it for it in dict.fromkeys(numbers) if low <= it <= high and above < it < below]
        return st.sampled_from(fitting) if fitting else st.nothing()

    def _string(self, schema: Mapping[str, Any]) -> Strategy:
        least, most = schema.get("minLength", 0), schema.get("maxLength")
        if examples := _FORMATS.get(schema.get("format", "").replace("uuid4", "uuid")):
            return st.sampled_from(examples)
        if pattern := schema.get("pattern"):
            texts = st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="utf-8"))
            return texts.filter(lambda text: least <= len(text) <= (most or len(text)))
        return self._stock.text.map(lambda text: text.ljust(least, "x")[:most])


def _merged(schemas: Sequence[Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for schema in schemas:
        properties = merged.get("properties", {}) | schema.get("properties", {})
        required = [*merged.get("required", ()), *schema.get("required", ())]
        merged |= schema | ({"properties": properties, "required": required} if properties else {})
    return merged
