"""Writes a picture as a Mermaid flowchart, in which every name and label is only text."""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from surestep.constants import END, START
from surestep.drawing._bases import Edge, Graph, Node

Path = tuple[str, ...]
"""The subgraphs around a node, outermost first."""

COLORS = {
    "default": "fill:#f2f0ff,line-height:1.2",
    "first": "fill-opacity:0",
    "last": "fill:#bfb6fc",
}

# Mermaid's keywords, and the names that every JavaScript object already has.
_KEYWORD = re.compile(
    r"\d*(end|graph|flowchart|subgraph|style|linkStyle|class|classDef|click|call|href|default"
    r"|direction|interpolate|accTitle|accDescr|_self|_blank|_parent|_top"
    r"|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    r"|__proto__|__(define|lookup)[GS]etter__)\b"
)
_PLAIN = re.compile(r"[^\W_]\w*(?:(?:[ .-]|, )[^\W_]\w*)*")


def flowchart(
    graph: Graph,
    *,
    colors: Mapping[str, str] | None,
    curve: str,
    wrap: int,
    frontmatter: Mapping[str, Any],
) -> str:
    """Without ``colors``, give the bare form: arrows, and no styles."""
    lines = ["graph TD;", *(f"\t{line}" for line in _Body(graph, wrap, bool(colors)).lines(()))]
    if colors:
        config = frontmatter.get("config", {})
        config = {**config, "flowchart": {**config.get("flowchart", {}), "curve": curve}}
        lines[:0] = ["---", *_yaml({**frontmatter, "config": config}), "---"]
        lines += [f"\tclassDef {name} {style}" for name, style in colors.items()]
    return "\n".join(lines) + "\n"


class _Body:
    def __init__(self, graph: Graph, wrap: int, styled: bool) -> None:
        self._wrap, self._styled = wrap, styled
        self._ids: dict[str | Path, str] = {}
        self._taken: set[str] = set()
        self._nodes: dict[Path, list[Node]] = defaultdict(list)
        self._edges: dict[Path, list[Edge]] = defaultdict(list)
        for node in graph.nodes.values():
            self._nodes[_path(node.id)].append(node)
            self._name(node.id, node.id)
        for edge in sorted(graph.edges, key=lambda edge: edge.source == edge.target):
            steps = zip(_path(edge.source), _path(edge.target))
            shared = itertools.takewhile(lambda pair: pair[0] == pair[1], steps)
            self._edges[tuple(name for name, _ in shared)].append(edge)
        paths = (*self._edges, *self._nodes)
        self._groups = dict.fromkeys(path[: n + 1] for path in paths for n in range(len(path)))
        for group in self._groups:
            self._name(group, group[-1])

    def _name(self, key: str | Path, text: str) -> None:
        """Give a node or a subgraph an id that nothing else has, and that Mermaid can parse."""
        name = re.sub(r"[^\w-]|-(?!\w)", _hex, text, flags=re.ASCII)
        if _KEYWORD.match(name) or not name:
            name = f"_{name}_"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._ids[key] = name

    def lines(self, path: Path) -> Iterator[str]:
        for node in self._nodes.get(path, ()):
            if self._styled or self._ids[node.id] != node.id:
                yield self._box(node)
        yield from map(self._arrow, self._edges.get(path, ()))
        for group in self._groups:
            if group[:-1] == path:
                name, title = self._ids[group], _label(group[-1])
                yield f"subgraph {name}" if name == title else f"subgraph {name} [{title}]"
                yield from self.lines(group)
                yield "end"

    def _box(self, node: Node) -> str:
        name, label = self._ids[node.id], _label(node.name)
        if node.name in (START, END):
            # The paragraph keeps Markdown from reading the underscores as bold type.
            if role := {START: "first", END: "last"}.get(node.id):
                return f"{name}([<p>{node.name}</p>]):::{role}"
            return f"{name}(<p>{node.name}</p>)"
        if not node.metadata:
            return f"{name}({label})"
        notes = "\n".join(itertools.starmap(_note, node.metadata.items()))
        marked = f"{_text(node.name)}<hr/><small><em>{notes}</em></small>"
        return f'{name}("{marked}")' if "#" in marked else f"{name}({marked})"

    def _arrow(self, edge: Edge) -> str:
        arrow = "-.->" if edge.conditional else "-->"
        if edge.data is not None:
            words = _text(str(edge.data)).split()
            rows = (" ".join(words[n : n + self._wrap]) for n in range(0, len(words), self._wrap))
            label = f"&nbsp;{'&nbsp;<br>&nbsp;'.join(rows)}&nbsp;"
            if "#" in label or "." in label:
                label = f'"{label}"'
            arrow = f"-. {label} .->" if edge.conditional else f"-- {label} -->"
        return f"{self._ids[edge.source]} {arrow} {self._ids[edge.target]};"


def _path(node_id: str) -> Path:
    return tuple(node_id.split(":")[:-1])


def _hex(found: re.Match[str]) -> str:
    return f"\\{ord(found[0]):x}"


def _text(text: str) -> str:
    """Write as an entity code each character that Mermaid, Markdown or HTML would act on."""
    if _PLAIN.fullmatch(text) and "direction " not in text:
        return text
    return re.sub(r"[^\w ,]|_|(?<=direction) ", lambda found: f"#{ord(found[0])};", text)


def _note(key: object, value: Any) -> str:
    name = key if key in ("__interrupt", "__tools") else _text(str(key))
    items = value if key == "__tools" and isinstance(value, list) else [value]
    return f"{name} = {', '.join(_text(str(item)) for item in items)}"


def _label(name: str) -> str:
    text = _text(name)
    return f'"{text}"' if "#" in text or not text.strip() else text


def _yaml(mapping: Mapping[str, Any]) -> Iterator[str]:
    for key, value in sorted(mapping.items()):
        if isinstance(value, Mapping) and value:
            yield f"{key}:"
            yield from (f"  {line}" for line in _yaml(value))
        else:
            yield f"{key}: {value if key == 'curve' else json.dumps(value)}"
