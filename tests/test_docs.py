"""Runs the code of the manual, and checks its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_services import FakeOpenAI

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, request):
    program = ""
    for block in blocks_of(page):
        if named := re.match(r"# (\S+\.py)\b", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        else:
            program += block
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    if "POSTGRES_URL" in program:
        env["POSTGRES_URL"] = request.getfixturevalue("postgres_url")
    with FakeOpenAI(lambda request: "A short answer.") as model:
        env |= {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "unused"}
        command = [sys.executable, "page.py"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors_of(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
