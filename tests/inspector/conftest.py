"""One browser, and one server for each database. Each test makes its own threads."""

import os
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.inspector.browser import CHROMIUM, chromium, serve_project
from tests.support.serving import PATIENCE


# Playwright keeps an event loop running in this thread, so it must not outlast a module.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    expect.set_options(timeout=PATIENCE * 1000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails its test if a script throws, breaks the policy or leaves this machine."""
    faults = []

    def note(message):
        if message.type == "error" and "Failed to load" not in message.text:
            faults.append(message.text)

    with browser.new_context(viewport={"width": 1300, "height": 900}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note)
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        yield page
    assert not faults


@pytest.fixture(scope="session")
def on_sqlite(tmp_path_factory):
    with serve_project(tmp_path_factory.mktemp("inspected")) as server:
        yield server


@pytest.fixture(scope="session")
def on_postgres(tmp_path_factory, postgres):
    with serve_project(tmp_path_factory.mktemp("inspected"), postgres.create_database()) as server:
        yield server


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def served(request, database):
    return request.getfixturevalue(f"on_{database}")


@pytest.fixture
def sdk(served):
    with served.client() as client:
        yield client


@pytest.fixture
def visit(page, served):
    return lambda thread: page.goto(f"{served.url}/inspector/#/thread?id={quote(thread)}")
