"""Makes docs/inspector.png. It needs Pillow. Run it as ``python -m tests.inspector.screenshot``."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.inspector.browser import chromium, complain, look_inside, serve_project

PICTURE = Path(__file__).parents[2] / "docs" / "inspector.png"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        serve_project(folder) as server,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1240, "height": 780})
        page.goto(f"{server.url}/inspector/#/thread?id={complain(server.client(), 1042)}")
        look_inside(page, "tools")
        page.locator(".subgraph .row").first.wait_for()
        page.locator(".node.chosen").wait_for()
        page.mouse.click(900, 20)  # This takes the pointer and the focus off the timeline.
        taken = Image.open(io.BytesIO(page.screenshot()))
    taken.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(
        PICTURE, optimize=True
    )
