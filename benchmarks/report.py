"""Turns results into the tables of docs/benchmarks.md, and the chart."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parent.parent / "docs"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def duration(microseconds):
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    if microseconds >= 1e4:
        return f"{microseconds / 1e3:.0f} ms"
    return f"{microseconds:,.{1 if microseconds < 100 else 0}f} µs"


def comparison(results):
    rows = [
        [r.name, r.unit, duration(r.surestep), duration(r.langgraph), f"**{r.ratio:.1f}**"]
        for r in results
    ]
    return table(["Workload", "Each", "surestep", "LangGraph", "Times faster"], rows)


def pairs(results, sizes):
    """One row for each workload, with its ratio at each size."""
    rows = [
        [small.name.rpartition(" (")[0], f"{small.ratio:.1f}", f"{large.ratio:.1f}"]
        for small, large in zip(results[::2], results[1::2])
    ]
    return table(
        ["Feature", *(f"Times faster, {size:,} {results[0].unit}s" for size in sizes)], rows
    )


def chart(results):
    row, left, width = 24, 290, 400
    scale, height = width / max(r.ratio for r in results), row * len(results) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + width + 60} {height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{left}" y="22" font-weight="bold">'
        "Engine overhead: times faster than LangGraph</text>",
    ]
    for place, result in enumerate(sorted(results, key=lambda r: -r.ratio)):
        y, length = 36 + place * row, result.ratio * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(result.name)}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.0f}" height="17" fill="#2b6cb0"/>',
            f'<text x="{left + length + 6:.0f}" y="{y + 13}">{result.ratio:.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def publish(section, text):
    """Replace what stands between a section's two markers."""
    page = DOCS / "benchmarks.md"
    markers = rf"(<!-- {section} -->\n).*?(<!-- end -->)"
    old = page.read_text(encoding="utf-8")
    new, found = re.subn(markers, lambda m: f"{m[1]}{text}\n{m[2]}", old, count=1, flags=re.S)
    assert found, f"{page.name} has no section {section}"
    page.write_text(new, encoding="utf-8")
