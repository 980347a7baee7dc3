"""Pictures of graphs: Mermaid text, ASCII, SVG and PNG, all made on this machine."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from surestep.drawing._picture import Picture
from surestep.drawing._shape import Drawn, picture_of

__all__ = ["Picture", "mimebundle", "picture_of"]

_MAX_UNASKED_EDGES = 100
"""A larger graph takes too long to lay out when a notebook cell shows it unasked."""


def mimebundle(graph: Drawn) -> dict[str, Any]:
    """Return what a notebook shows: a PNG with the ``draw`` extra, and otherwise Mermaid text."""
    picture = picture_of(graph)
    if len(picture.edges) <= _MAX_UNASKED_EDGES and find_spec("mermaidx"):
        return {"text/plain": repr(graph), "image/png": picture.draw_mermaid_png()}
    return {"text/plain": repr(graph), "text/markdown": f"```mermaid\n{picture.draw_mermaid()}```"}
