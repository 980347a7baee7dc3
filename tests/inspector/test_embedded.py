"""The inspector of `create_app`: under a prefix, with auth, and on any saver."""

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
from tests.inspector.browser import catch_up, listening, press, row, status
from tests.support.savers import open_saver


class State(TypedDict):
    topic: str
    key: Any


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
        press(page.locator("dialog"), "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("Unknown token.")
        page.get_by_label("Value").fill("ana")
        press(page.locator("dialog"), "Sign in")
        expect(page.locator(".thread")).to_have_count(1)
        page.locator(".thread", has_text="of ana").click()
        page.get_by_label("Answer", exact=True).fill("pots")
        page.keyboard.press("Control+Enter")
        expect(status(page)).to_have_text("done")
        press(page, "Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")


def test_a_guest_can_sign_in_and_is_asked_again_when_the_token_expires(page):
    lenient, tokens = Auth(), {None: "guest", "first": "ana"}
    lenient.on.threads(own_threads)

    @lenient.authenticate
    async def admit(authorization):
        if authorization not in tokens:
            raise Auth.exceptions.HTTPException(401, "The token has expired.")
        return tokens[authorization]

    app = create_app(GRAPHS, InMemorySaver(), auth=lenient, inspector=True)
    with listening(app) as url, client(url, "first") as ana:
        start(ana)
        page.goto(f"{url}/inspector/")
        expect(page.get_by_text("No threads yet")).to_be_visible()
        press(page, "Sign in")
        page.get_by_label("Value").fill("first")
        page.keyboard.press("Enter")
        page.locator(".thread").click()
        page.get_by_label("Answer", exact=True).fill("pots")
        tokens["second"] = tokens.pop("first")
        catch_up(page)
        page.get_by_label("Value").fill("second")
        page.keyboard.press("Enter")
        press(page, "Answer")
        expect(row(page, 'topic = "pots"')).to_be_visible()


def test_an_edit_follows_the_code_that_the_server_has_now(page):
    ran, names = [], ["draft", "send"]

    def build():
        nodes = [(name, lambda state, name=name: ran.append(name)) for name in names]
        return StateGraph(State).add_sequence(nodes).add_edge(START, "draft")

    with (
        listening(create_app({"g": build}, InMemorySaver(), inspector=True)) as url,
        client(url) as http,
    ):
        page.goto(f"{url}/inspector/#/thread?id={(thread := start(http))}")
        expect(page.locator(".node")).to_have_count(4)
        names.insert(1, "check")
        http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "g", "input": {}})
        catch_up(page)
        row(page, "check").click()
        expect(page.locator(".node.chosen")).to_have_attribute("data-node", "check")
        ran.clear()
        press(page, "Edit state")
        press(page, "Save and run")
        expect(row(page, "send")).to_have_count(3)
        expect(status(page)).to_have_text("done")
        assert ran == ["send"]


def test_no_route_shows_a_thread_to_somebody_else():
    app = create_app(GRAPHS, InMemorySaver(), auth=auth, inspector=True)
    with listening(app) as url, client(url) as ana, client(url, "ben") as ben:
        asked = {"thread": start(ana), "path": '["state"]'}
        asked["step"] = ana.get("/inspector/api/steps", params=asked).json()["steps"][0]["id"]
        for route in "thread", "revision", "metadata", "above", "steps", "step", "value":
            path = f"{url}/inspector/api/{route}"
            replies = [caller.get(path, params=asked) for caller in (ana, ben, httpx)]
            assert [reply.status_code for reply in replies] == [200, 404, 401], route
        edit = asked | {"value": {"topic": "pots"}}
        replies = [one.post(f"{url}/inspector/api/edit", json=edit) for one in (ana, ben, httpx)]
        assert [reply.status_code for reply in replies] == [200, 404, 401]
        assert httpx.get(f"{url}/inspector/").status_code == 200  # It holds no data.
        assert ben.get("/inspector/api/threads?q=kettles").json()["threads"] == []
        for route in "about", "threads", "list_revision", "shape/g":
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

        thread = start(http, config={"metadata": {"user": "ana"}})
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
        [task] = read("step", ns=call["ns"], step=call["newest"], due=1)["tasks"]
        assert (call["name"], task["name"], task["status"]) == ("inner", "ask", "waiting")
        assert read("revision") == revision
        answer = {"assistant_id": "g", "command": {"resume": "pots"}}
        http.post(f"/threads/{thread}/runs/wait", json=answer)
        assert read("revision") != revision
        assert len(read("threads", q="user=ana pots")["threads"]) == 1

        thread = start(http, config={"recursion_limit": 1})
        assert "GraphRecursionError" in read("thread")["trouble"]
