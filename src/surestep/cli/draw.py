"""``surestep draw``: a picture of a graph."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from surestep.cli import CommandError
from surestep.cli._load import TARGET_HELP, load_graph

_FORMATS = {".png": "png", ".svg": "svg", ".mmd": "mermaid", ".txt": "ascii"}


def register(commands: Any) -> None:
    parser = commands.add_parser("draw", help="draw a graph")
    parser.add_argument("graph", help=TARGET_HELP)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", type=Path, help=f"a file ending in {', '.join(_FORMATS)}")
    where.add_argument("--ascii", action="store_true", help="print ASCII, not Mermaid text")
    parser.add_argument("--xray", action="store_true", help="open subgraphs")
    parser.set_defaults(run=_draw)


def _draw(arguments: argparse.Namespace) -> None:
    output: Path | None = arguments.output
    if output is None:
        form = "ascii" if arguments.ascii else "mermaid"
    elif not (form := _FORMATS.get(output.suffix.lower(), "")):
        raise CommandError(f"The name of {output} must end in one of {', '.join(_FORMATS)}.")
    picture = load_graph(arguments.graph).get_graph(xray=arguments.xray)
    draw: dict[str, Any] = {
        "png": picture.draw_mermaid_png,
        "svg": picture.draw_mermaid_svg,
        "mermaid": picture.draw_mermaid,
        "ascii": picture.draw_ascii,
    }
    try:
        drawn = draw[form]()
        if output is None:
            print(drawn.rstrip())
        else:
            output.write_bytes(drawn if form == "png" else drawn.encode())
    except (OSError, ValueError) as error:
        raise CommandError(str(error)) from error
