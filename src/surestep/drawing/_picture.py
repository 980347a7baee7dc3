"""What ``get_graph`` returns."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from surestep._extras import needs_extra
from surestep.drawing._bases import Graph
from surestep.drawing._mermaid import COLORS, flowchart

MAX_RENDERED_EDGES = 500
"""Mermaid's own limit."""

_SERVICE_OPTIONS = ("draw_method", "base_url", "proxies", "max_retries", "retry_delay")


class Picture(Graph):
    """A graph's ``nodes`` and ``edges``. With langchain-core, one of its drawable graphs."""

    def draw_mermaid(
        self,
        *,
        with_styles: bool = True,
        curve_style: Any = "linear",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        frontmatter_config: dict[str, Any] | None = None,
    ) -> str:
        """Return the text of a Mermaid flowchart.

        Args:
            with_styles: Include shapes, colours and the nodes' metadata.
            curve_style: The name of one of Mermaid's curves, or a LangChain ``CurveStyle``.
            node_colors: A LangChain ``NodeStyles``.
            wrap_label_n_words: The most words on one line of an arrow's label.
            frontmatter_config: Mermaid's own settings, such as ``{"config": {"theme": "dark"}}``.
        """
        colors = {role: getattr(node_colors, role, style) for role, style in COLORS.items()}
        return flowchart(
            self,
            colors=colors if with_styles else None,
            curve=getattr(curve_style, "value", curve_style),
            wrap=wrap_label_n_words,
            frontmatter=frontmatter_config or {},
        )

    def draw_mermaid_svg(self, **style: Any) -> str:
        """Return an SVG, rendered in this process. ``style`` goes to `draw_mermaid`."""
        return str(self._render(style).svg())

    def draw_mermaid_png(
        self,
        *,
        output_file_path: str | None = None,
        background_color: str = "white",
        padding: int = 10,
        **style: Any,
    ) -> bytes:
        """Return a PNG, rendered in this process. ``style`` goes to `draw_mermaid`.

        LangChain's options for reaching a rendering service are accepted, and have no effect.
        """
        style = {name: value for name, value in style.items() if name not in _SERVICE_OPTIONS}
        png = bytes(self._render(style, padding).png(background=background_color))
        if output_file_path is not None:
            Path(output_file_path).write_bytes(png)
        return png

    def _render(self, style: dict[str, Any], padding: int = 10) -> Any:
        if len(self.edges) > MAX_RENDERED_EDGES:
            raise ValueError(
                f"This graph has {len(self.edges)} edges, and at most {MAX_RENDERED_EDGES} can be "
                "rendered. Draw its subgraphs one by one, or use draw_mermaid() for the text."
            )
        with needs_extra("draw", "Rendering a picture"):
            import mermaidx  # type: ignore[import-untyped]
        # The renderer ignores a rule, and would run a node's notes into its name.
        text = self.draw_mermaid(**style).replace("<hr/>", "<br/>")
        # Past its default size, Mermaid draws a complaint in place of the graph.
        config = {"maxTextSize": 2 * len(text), "flowchart": {"diagramPadding": padding}}
        return mermaidx.render(text, backend="quickjs", config=config)

    def draw_ascii(self) -> str:
        """Return the graph as boxes and lines of text."""
        with needs_extra("draw", "Drawing in ASCII"):
            import grandalf  # type: ignore[import-untyped]  # noqa: F401
        with needs_extra("langchain", "Drawing in ASCII"):
            from langchain_core.runnables.graph_ascii import draw_ascii
        # The layout cannot draw a line from a box to itself.
        loops = {edge.source for edge in self.edges if edge.source == edge.target}
        boxes = {key: node.name + " (loops)" * (key in loops) for key, node in self.nodes.items()}
        return draw_ascii(boxes, [edge for edge in self.edges if edge.source != edge.target])

    def reid(self) -> Picture:
        """Return a copy whose nodes have readable ids."""
        renamed = super().reid()
        return Picture(renamed.nodes, renamed.edges)
