"""Starts Chromium, and gives the test project's server some threads to look at."""

import os
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import uvicorn
from playwright.sync_api import sync_playwright

from tests.inspector import model
from tests.support.fake_services import FakeOpenAI, child_env
from tests.support.serving import Server, human, until

PROJECT = Path(__file__).parent / "project"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-quic",
]
on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgres"])
on_postgres = pytest.mark.parametrize("database", ["postgres"])


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


@contextmanager
def serve_project(folder, db="app.db"):
    with FakeOpenAI(model.answer) as api, ExitStack() as stack:
        server = Server(folder, "--config", PROJECT / "langgraph.json", "--db", db)
        env = child_env(OPENAI_BASE_URL=api.base_url, OPENAI_API_KEY="unused")
        with mock.patch.dict(os.environ, env, clear=True):
            stack.enter_context(server)
        yield server


def start(client, graph, input, **options):
    """Run a graph on a new thread until it stops, and return the thread's id."""
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, graph, input=input, raise_error=False, **options)
    return thread


def complain(client, order):
    return start(client, "support", human(f"My kettle arrived dented. It is order {order}."))


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def look_inside(page, node):
    page.get_by_role("button", name=f"inside {node}").last.click()


def decide(page, tool, decision):
    """Choose a decision on a tool call, and return the part of the form that is about the call."""
    call = page.locator(".review", has=page.get_by_label(f"Decision on {tool}"))
    call.get_by_label(decision, exact=True).check()
    return call


def catch_up(page):
    """Have the page ask the server now, and wait until it has loaded what is new."""
    page.evaluate("import('./static/polling.js').then(polling => polling.checkNow())")


def state_of(client, thread):
    return client.threads.get_state(thread)["values"]


def row(page, text):
    return page.locator(".row", has_text=text)


def status(page):
    return page.locator("header .pill")


@contextmanager
def listening(app):
    """Serve an ASGI application on loopback from another thread, and lend its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join()
