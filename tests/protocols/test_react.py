"""`@langchain/react` in a real browser."""

import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect
from starlette.staticfiles import StaticFiles

from tests.inspector.browser import listening, press
from tests.inspector.conftest import browser, page  # noqa: F401
from tests.support.fleet import require
from tests.support.serving import until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require("npm", "Node is not installed")
    folder = shutil.copytree(Path(__file__).with_name("js"), tmp_path_factory.mktemp("js") / "js")
    install = ["install", "--no-package-lock", "--no-audit", "--ignore-scripts", "--prefer-offline"]
    subprocess.run([shutil.which("npm"), *install], cwd=folder, check=True)
    options = "--bundle", "--jsx=automatic", "--format=esm", "--outfile=bundle.js"
    subprocess.run(
        [folder / "node_modules/.bin/esbuild", "chat.jsx", *options], cwd=folder, check=True
    )
    with listening(StaticFiles(directory=folder, html=True)) as url:
        yield url


class Chat:
    def __init__(self, tab, address):
        self.page, self._address = tab, address

    def open(self, graph):
        self.page.goto(f"{self._address}&graph={graph}")

    def say(self, text, button="Send"):
        self.page.locator("input").fill(str(text))
        press(self.page, button)

    def shows(self, *messages, status="idle"):
        expect(self.page.locator(".message")).to_have_text(list(messages))
        expect(self.page.locator("#status")).to_have_text(status)

    def lists(self, kind, *texts):
        expect(self.page.locator(f".{kind}")).to_have_text(list(texts))

    @property
    def thread(self):
        return parse_qs(urlsplit(self.page.url).query)["thread"][0]


@pytest.fixture
def chat(page, site, server):  # noqa: F811
    return Chat(page, f"{site}/?server={server.url}")


def test_tokens_are_live_and_a_reload_rejoins_them(chat, gate):
    asked = f"one {gate} two"
    chat.open("agent")
    chat.say(asked)
    chat.shows(asked, "you said one", status="busy")
    chat.page.reload()
    chat.shows(asked, "you said one", status="busy")
    gate.touch()
    chat.shows(asked, "you said one two")
    # The end of the first run must not be taken for the end of the second.
    gate.unlink()
    chat.page.reload()
    chat.shows(asked, "you said one two")
    chat.say(asked)
    chat.shows(asked, "you said one two", asked, "you said one", status="busy")


def test_tool_calls_and_subagents_are_shown(chat, gate):
    chat.open("agent")
    chat.say("add 1 2")
    chat.shows("add 1 2", "3", "sum is 3")
    chat.say(f"delegate one {gate} two")
    chat.lists("tool", "add finished: 3", "task running:")
    chat.lists("subagent", f"running: one {gate} two / you said one")
    gate.touch()
    chat.lists("tool", "add finished: 3", "task finished: you said one two")
    chat.lists("subagent", f"complete: one {gate} two / you said one two")
    expect(chat.page.locator("#status")).to_have_text("idle")
    chat.page.reload()
    chat.lists("subagent", f"complete: one {gate} two / you said one two")


def test_questions_are_answered_before_and_after_a_reload(chat):
    chat.open("interview")
    chat.say("hi")
    chat.lists("question", "Name?")
    chat.page.reload()
    chat.lists("question", "Name?")
    chat.say("Ada", "Answer")
    chat.lists("question", "Age?")
    chat.say("36", "Answer")
    chat.shows("hi", "hello Ada", "next year 37")
    chat.lists("question")


def test_an_edit_makes_a_branch(chat, server):
    chat.open("agent")
    chat.say("one")
    chat.shows("one", "you said one")
    chat.say("add 1 2")
    chat.shows("one", "you said one", "add 1 2", "3", "sum is 3")
    chat.say("two", "Edit")
    chat.shows("one", "you said one", "two", "you said two")
    with server.client() as sdk:
        states = sdk.threads.get_history(chat.thread, limit=50)
    ends = [state["values"]["messages"][-1]["content"] for state in states if not state["next"]]
    assert ends == ["you said two", "sum is 3", "you said one"]


def test_stop_cancels_the_run(chat, server, gate):
    chat.open("agent")
    chat.say(f"one {gate} two")
    chat.shows(f"one {gate} two", "you said one", status="busy")
    press(chat.page, "Stop")
    with server.client() as sdk:
        until(lambda: sdk.runs.list(chat.thread)[0]["status"] == "interrupted")
    # The half of a reply was not stored. If it stayed, it would follow every later message.
    chat.shows(f"one {gate} two")
    chat.page.reload()
    chat.shows(f"one {gate} two")
    chat.say("again")
    chat.shows(f"one {gate} two", "again", "you said again")


def test_messages_that_stream_at_once_stay_apart_and_an_error_is_shown(chat):
    chat.open("panel")
    chat.say("go")
    chat.shows("go", "you said a b c", "you said x y z")
    chat.open("boom")
    chat.say("go")
    expect(chat.page.locator("#status")).to_have_text("Error: it broke")
