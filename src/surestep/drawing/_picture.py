"""What ``get_graph`` returns."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from surestep._extras import needs_extra
from surestep.drawing._bases import Graph
from surestep.drawing._mermaid import COLORS, flowchart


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
        """Return the text of a Mermaid flowchart."""
        colors = {role: getattr(node_colors, role, style) for role, style in COLORS.items()}
        return flowchart(
            self,
            colors=colors if with_styles else None,
            curve=getattr(curve_style, "value", curve_style),
            wrap=wrap_label_n_words,
            frontmatter=frontmatter_config or {},
        )

    def draw_mermaid_png(
        self, *, output_file_path: str | None = None, background_color: str = "white", **style: Any
    ) -> bytes:
        """Return a PNG, rendered in this process."""
        with needs_extra("draw", "Drawing a picture"):
            import mermaidx
        png: bytes = mermaidx.render(self.draw_mermaid()).png(background=background_color)
        if output_file_path is not None:
            Path(output_file_path).write_bytes(png)
        return png
