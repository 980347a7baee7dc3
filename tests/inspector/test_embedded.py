"""The inspector of `create_app`: under a prefix, with auth, and on any saver."""

from dataclasses import dataclass
from typing import Any, TypedDict

import httpx
import pytest
from fastapi import FastAPI
from langgraph_sdk import Auth
from playwright.sync_api import expect
from pydantic import SecretStr

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.graph import START, StateGraph
from surestep.server import create_app
from surestep.types import interrupt
from tests.inspector.browser import listening, press, status
from tests.support.savers import open_saver


class State(TypedDict):
    topic: str
    key: Any


@dataclass
class Context:
    model: str = "small"
    user: str = "nobody"


inner = StateGraph(State).add_node("ask", lambda state: {"topic": interrupt("Which?")})
GRAPHS = {
    "g": StateGraph(State)
    .add_node("unlock", lambda state: {"key": SecretStr("hunter2")})
    .add_node("inner", inner.add_edge(START, "ask").compile())
    .add_edge(START, "unlock")
    .add_edge("unlock", "inner")
}
auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    if authorization not in ("ana", "ben"):
        raise Auth.exceptions.HTTPException(401, "Unknown token.")
    return authorization


@auth.on.threads
async def own_threads(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


def client(url, user="ana"):
    return httpx.Client(base_url=url, headers={"Authorization": user}, timeout=60)


def start(http, topic="kettles", **options):
    thread = http.post("/threads").json()["thread_id"]
    body = {"assistant_id": "g", "input": {"topic": topic}, **options}
    http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()
    return thread


def test_signing_in_under_two_prefixes(page):
    http = {"mount_prefix": "/v1", "middleware_order": "auth_first"}
    server = create_app(GRAPHS, InMemorySaver(), auth=auth, inspector=True, http=http)
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/agents", server)
    with (
        listening(app) as root,
        client(url := f"{root}/agents/v1") as ana,
        client(url, "ben") as ben,
    ):
        start(ana, "of ana")
        start(ben, "of ben")
        page.goto(f"{url}/inspector")
        page.get_by_label("Value").fill("eve")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("Unknown token.")
        page.get_by_label("Value").fill("ana")
        press(page, "Sign in")
        expect(page.locator(".thread")).to_have_count(1)
        page.locator(".thread", has_text="of ana").click()
        page.get_by_label("Answer", exact=True).fill("pots")
        page.keyboard.press("Control+Enter")
        expect(status(page)).to_have_text("done")
        press(page, "Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")


def test_a_run_keeps_the_context_of_the_last_except_for_what_is_typed(page):
    def greet(state, runtime):
        return {"topic": f"{runtime.context.model} for {runtime.context.user}"}

    builder = StateGraph(State, Context).add_node(greet).add_edge(START, "greet")
    with (
        listening(create_app({"g": builder}, InMemorySaver(), inspector=True)) as url,
        client(url) as http,
    ):
        thread = start(http, context={"model": "large", "user": "ana"})
        page.goto(f"{url}/inspector/#/thread?id={thread}")
        press(page, "New input")
        page.get_by_text("Context", exact=True).click()
        page.get_by_label("user", exact=True).fill("ben")
        press(page, "Run")
        expect(page.locator(".row").first).to_contain_text("large for ben")


def test_no_route_shows_a_thread_to_somebody_else():
    app = create_app(GRAPHS, InMemorySaver(), auth=auth, inspector=True)
    with listening(app) as url, client(url) as ana, client(url, "ben") as ben:
        asked = {"thread": start(ana), "path": '["state"]'}
        asked["step"] = ana.get("/inspector/api/steps", params=asked).json()["steps"][0]["id"]
        for route in "thread", "revision", "steps", "step", "value":
            path = f"{url}/inspector/api/{route}"
            replies = [caller.get(path, params=asked) for caller in (ana, ben, httpx)]
            assert [reply.status_code for reply in replies] == [200, 404, 401], route
        assert httpx.get(f"{url}/inspector/").status_code == 200  # It holds no data.
        assert ben.get("/inspector/api/threads?q=kettles").json()["threads"] == []
        for route in "about", "threads", "shape/g":
            assert httpx.get(f"{url}/inspector/api/{route}").status_code == 401
        for path, code in ('["nothing"]', 404), ('["state", "topic", "x"]', 404), ("{", 422):
            assert (
                ana.get("/inspector/api/value", params=asked | {"path": path}).status_code == code
            )


@pytest.mark.parametrize("options", [{}, {"inspector": True, "http": {"disable_threads": True}}])
def test_it_is_served_only_when_asked_for(options):
    with listening(create_app(GRAPHS, InMemorySaver(), **options)) as url:
        assert httpx.get(f"{url}/inspector/").status_code == 404
        assert httpx.get(f"{url}/inspector/api/threads").status_code == 404


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres", "encrypted"])
def test_every_saver_tells_the_same_story(kind, request, tmp_path):
    location = {"memory": "memory"}.get(kind, str(tmp_path / "threads.db"))
    location = request.getfixturevalue("postgres_url") if kind == "postgres" else location
    serde = (
        EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if kind == "encrypted" else None
    )
    with (
        open_saver(location, serde=serde) as saver,
        listening(create_app(GRAPHS, saver, inspector=True)) as url,
        client(url) as http,
    ):

        def read(route, **params):
            reply = http.get(f"/inspector/api/{route}", params={"thread": thread, **params})
            assert "hunter2" not in reply.raise_for_status().text
            return reply.json()

        thread = start(http)
        [line] = read("threads", status="waiting")["threads"]
        assert (line["graph"], line["trouble"]) == ("g", "Which?")
        assert read("threads", q="hunter2")["threads"] == []
        steps, revision = read("steps")["steps"], read("revision")
        assert [step["changed"] for step in steps] == [
            'key = "**********"',
            'topic = "kettles"',
            "",
        ]
        [call] = steps[0]["due"]["subgraphs"]
        [task] = read("step", ns=call["ns"], step=call["newest"])["due"]["items"]
        assert (call["name"], task["name"], task["status"]) == ("inner", "ask", "waiting")
        assert read("revision") == revision
        answer = {"assistant_id": "g", "command": {"resume": "pots"}}
        http.post(f"/threads/{thread}/runs/wait", json=answer)
        assert read("revision") != revision

        thread = start(http, config={"recursion_limit": 1})
        assert "GraphRecursionError" in read("thread")["trouble"]
