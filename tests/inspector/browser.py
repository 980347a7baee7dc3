"""Starts Chromium, and gives the test project's server some threads to look at."""

import shutil
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from playwright.sync_api import sync_playwright

from tests.support.serving import Server, human, until

PROJECT = Path(__file__).parent / "project"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-quic",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


def serve_project(folder):
    return Server(folder, "--config", PROJECT / "langgraph.json", "--db", Path(folder) / "app.db")


def start(client, graph, input):
    """Run a graph on a new thread until it stops, and return the thread's id."""
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, graph, input=input, raise_error=False)
    return thread


def complain(client, order):
    return start(client, "support", human(f"My kettle arrived dented. It is order {order}."))


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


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
