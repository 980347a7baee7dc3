"""The description of the API is true, and its page works offline."""

import re
from contextlib import contextmanager

import pytest
from fastapi import FastAPI
from langgraph_sdk import Auth
from openapi_spec_validator import validate
from playwright.sync_api import expect
from starlette.routing import Mount, Router
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.server import _openapi, create_app
from surestep.server._http import Call
from tests.inspector.browser import listening
from tests.inspector.conftest import browser, page  # noqa: F401
from tests.operating import fuzz
from tests.operating.fuzz import ROWS

PAGES = re.compile("/(docs|openapi.json|inspector)")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with fuzz.serving(tmp_path_factory.mktemp("described") / "db") as served:
        yield served


def test_the_document_is_valid_and_has_every_route(served):
    server, http = served
    validate(document := http.get("/openapi.json").json())
    described = {f"{m.upper()} {path}" for path, found in document["paths"].items() for m in found}
    routes = [route for route in server._user_app.routes if not PAGES.match(route.path)]
    real = {f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"}}
    assert real == described == ROWS.keys(), "see OPERATIONS in server/_openapi.py"


@pytest.mark.parametrize("key", ROWS)
def test_a_route_parses_the_models_and_gives_the_reply_that_it_is_said_to(key, served, monkeypatch):
    row, (method, template), parsed = ROWS[key], key.split(), {"body": set(), "query": set()}
    path, options = fuzz.ordinary_request(served[1], method, template)
    for part, models in parsed.items():

        def noting(call, model, models=models, parse=getattr(Call, part)):  # noqa: B008
            models.add(model)
            return parse(call, model)

        monkeypatch.setattr(Call, part, noting)
    reply = fuzz.send(served[1], method, path, **options)
    only_described = {None, _openapi.CronChange, _openapi.JsonRpc, _openapi.Naming}
    assert parsed == {"body": {row.body} - only_described, "query": {row.query} - only_described}
    assert reply.status_code in row.statuses, reply.text
    assert not row.examples or "result" in reply.json(), reply.text
    assert reply.status_code != 200 or reply.headers["content-type"].startswith(row.media_type)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_no_request_gets_a_server_error(database, tmp_path, request):
    """`make soak` sends many more."""
    db = tmp_path / "db" if database == "sqlite" else request.getfixturevalue("postgres_url")
    statuses, faults = fuzz.run(db, rounds=12, seed=1)
    assert not faults
    assert statuses[200] > statuses.total() / 5 < statuses[422]


@contextmanager
def with_own_app(app, **http):
    auth = Auth()

    @auth.authenticate
    async def refuse():
        raise Auth.exceptions.HTTPException(401)

    @app.get("/metrics")
    def sales():
        return "secret"

    server = create_app({}, InMemorySaver(), auth=auth, http={"app": app, **http})
    with TestClient(Router([Mount("/api", server)]), base_url="http://localhost/api") as client:
        yield client


def test_a_projects_own_routes_are_described_only_if_they_are_public():
    def own_summary(client):
        paths = client.get("/openapi.json").json()["paths"]
        assert "security" in paths["/threads"]["post"] and "security" not in paths["/ok"]["get"]
        assert "https://" not in client.get("/docs").text
        return paths["/metrics"]["get"]["summary"] == "Sales"

    with with_own_app(FastAPI()) as client:
        assert own_summary(client)
    with with_own_app(FastAPI(openapi_url=None)) as client:
        assert not own_summary(client)
    with with_own_app(FastAPI(), enable_custom_route_auth=True) as client:
        assert not own_summary(client)
        assert [client.get(path).status_code for path in ("/metrics", "/ready")] == [401, 200]


def test_disable_meta_leaves_only_the_probes():
    server = create_app({}, InMemorySaver(), http={"disable_meta": True})
    with TestClient(server, base_url="http://localhost") as client:
        paths = "/metrics", "/docs", "/openapi.json", "/ready"
        assert [client.get(path).status_code for path in paths] == [404, 404, 404, 200]


def test_the_page_sends_a_request_under_a_prefix(page):  # noqa: F811
    """The fixture fails the test if the page asks for anything beyond loopback."""
    with listening(create_app({}, InMemorySaver(), http={"mount_prefix": "/api"})) as url:
        page.goto(f"{url}/api/docs")
        page.get_by_text("Count threads").click()
        page.get_by_role("button", name="Try it out").click()
        page.locator("textarea").fill("{}")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
        expect(page.locator(".request-url")).to_contain_text("/api/threads/count")
