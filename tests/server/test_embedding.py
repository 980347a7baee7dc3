"""`create_app`, and what it refuses by default."""

import json
import operator
import os
import socket
import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from fastapi import FastAPI
from langgraph_sdk import Auth
from starlette.testclient import TestClient

from surestep._runs.worker import Worker
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import StorageError
from surestep.graph import START, StateGraph
from surestep.server import ConfigError, create_app
from tests.support.serving import until


class State(TypedDict):
    given: object
    log: Annotated[list, operator.add]


def note(state):
    return {"log": [type(state.get("given")).__name__]}


GRAPHS = {"g": StateGraph(State).add_node(note).add_edge(START, "note")}


def serve(saver=None, **options):
    app = create_app(GRAPHS, saver or InMemorySaver(), **options)
    return TestClient(app, base_url="http://localhost")


def wait(http, path="", **body):
    return http.post(f"{path}/runs/wait", json={"assistant_id": "g", "input": {}, **body})


def new_thread(http, **options):
    return "/threads/" + http.post("/threads", **options).json()["thread_id"]


def auth_by_header():
    auth = Auth()
    auth.authenticate(lambda authorization: authorization or "")
    return auth


@pytest.mark.parametrize("with_lifespan", [True, False])
def test_it_mounts_under_a_prefix(with_lifespan):
    server = create_app(GRAPHS, InMemorySaver())
    app = FastAPI(lifespan=server.lifespan if with_lifespan else None)
    app.mount("/agents/v1", server)
    with TestClient(app, base_url="http://localhost") as http:
        reply = wait(http, "/agents/v1")
    assert reply.json() == {"log": ["NoneType"]}
    assert reply.headers["location"].startswith("/threads/")  # Clients add their base URL.


def test_a_run_shows_only_the_output_schemas_keys():
    class Output(TypedDict):
        log: Annotated[list, operator.add]

    graph = StateGraph(State, output_schema=Output).add_node(note).add_edge(START, "note")
    with TestClient(create_app({"g": graph}, InMemorySaver()), base_url="http://localhost") as http:
        thread = new_thread(http)
        reply = wait(http, thread, input={"given": "private"})
        assert reply.json() == http.get(reply.headers["location"]).json() == {"log": ["str"]}
        streamed = http.post(f"{thread}/runs/stream", json={"assistant_id": "g", "input": {}})
        assert '"log"' in streamed.text and "private" not in streamed.text
        assert http.post("/threads/count", json={"values": {"given": "private"}}).json() == 1


def test_without_auth_only_local_pages_and_names_are_answered():
    def status(**headers):
        return http.post("/threads", content="{}", headers=headers).status_code

    with serve() as http:
        assert status(origin="http://localhost:3000") == status(host="127.0.0.1:2024") == 200
        assert status(host="rebound.test") == status(origin="https://other.test") == 403
        assert status(origin="null") == status(origin="http://localhost.other.test") == 403
        assert http.post("/threads/count").json() == 2
    settings = {"allowed_hosts": ["*.ours.test"], "cors": {"allow_origins": ["https://ui.test"]}}
    with serve(http=settings) as http:
        assert status(host="api.ours.test", origin="https://ui.test") == 200
        assert status(origin="http://localhost:3000") == 403


def test_with_auth_any_page_may_call_but_not_with_the_users_cookies():
    headers = {"authorization": "ann", "origin": "https://other.test", "host": "api.test"}
    with serve(auth=auth_by_header()) as http:
        assert http.post("/threads").status_code == 401
        assert http.post("/threads", headers=headers).headers["access-control-allow-origin"] == "*"
        assert http.post("/threads", headers=headers | {"cookie": "a=b"}).status_code == 403


def test_a_filter_on_reading_holds_for_runs_and_never_opens_the_store():
    auth, ann, ben = auth_by_header(), {"authorization": "ann"}, {"authorization": "ben"}

    @auth.on
    async def members_only(ctx, value):
        return {"members": {"$contains": ctx.user.identity}}

    @auth.on.threads.create_run
    async def anyone(ctx, value):
        return True

    with serve(auth=auth) as http:
        thread = new_thread(http, json={"metadata": {"members": ["ann", "cy"]}}, headers=ann)
        run = {"url": f"{thread}/runs/wait", "json": {"assistant_id": "g", "input": {}}}
        assert [http.post(**run, headers=user).status_code for user in (ann, ben)] == [200, 404]
        assert http.post("/store/items/search", headers=ben).status_code == 403


def test_who_may_not_read_a_thread_may_run_on_it_only_if_a_handler_says_so():
    auth, ben = auth_by_header(), {"authorization": "ben"}

    @auth.on.threads.read
    async def only_ann(ctx, value):
        return ctx.user.identity == "ann"

    async def anyone(ctx, value):
        return True

    with serve(auth=auth) as http:
        thread = new_thread(http, headers={"authorization": "ann"})
        run = {"url": f"{thread}/runs/wait", "json": {"assistant_id": "g", "input": {}}}
        assert http.post(**run, headers=ben).status_code == 403
        auth.on.threads.create_run(anyone)
        assert http.post(**run, headers=ben).status_code == 200


@pytest.mark.parametrize("protected", [False, True])
def test_an_applications_own_routes_need_auth_on_request(protected):
    app = FastAPI()
    app.get("/{anything:path}")(lambda anything: anything)
    settings = {"app": app, "enable_custom_route_auth": protected, "mount_prefix": "/api"}
    with serve(auth=auth_by_header(), http=settings | {"disable_store": True}) as http:
        assert http.get("/api/page").status_code == (401 if protected else 200)
        assert http.get("/api/ok").json() == {"ok": True}
        assert http.get("/api/store/items", headers={"authorization": "a"}).json() == "store/items"


def test_bodies_past_the_limits_are_refused():
    with serve(http={"max_body_bytes": 10_000}) as http:
        assert wait(http, input={"given": "x" * 10_000}).status_code == 413
        assert http.post("/threads", content=iter([b" " * 6000] * 2)).status_code == 413
        reply = http.post("/threads", content="[" * 4000 + "]" * 4000)
        assert reply.status_code == 422 and "200 deep" in reply.text
        many = {"metadata": {str(n): n for n in range(201)}}
        assert http.post("/threads/search", json=many).status_code == 422
    with serve() as http:
        assert http.post("/threads", json={"metadata": {"a": [0] * 200_000}}).status_code == 422
        deep = json.loads("[" * 190 + "]" * 190)
        assert wait(http, input={"given": deep}).json() == {"given": deep, "log": ["list"]}


@pytest.mark.parametrize(
    "given",
    [
        {"lc": 2, "type": "constructor", "id": ["pathlib", "Path"], "args": ["x"]},
        {"lc": 1, "type": "constructor", "id": ["decimal", "Decimal"], "kwargs": {"value": "1"}},
        "TAGGED",
    ],
)
def test_no_class_is_built_from_json(given, tmp_path):
    with SqliteSaver(tmp_path / "db") as saver, serve(saver) as http:
        if given == "TAGGED":  # The form in which the saver itself stores an object.
            given = json.loads(saver.serde.dumps_typed({"x": Decimal(1)})[1])
        thread = new_thread(http)
        wait(http, thread, input={"given": given}, after_seconds=0.01)
        assert wait(http, thread).json() == {"given": given, "log": ["dict", "dict"]}


@pytest.mark.parametrize(
    "url",
    [
        "/hook",
        "http://localhost:{port}/",
        "http://127.0.0.1:{port}/",
        "http://[::ffff:127.0.0.1]:{port}/",
        "file:///x",
    ],
)
def test_a_webhook_to_this_machine_is_refused(url):
    with socket.create_server(("127.0.0.1", 0)) as listener, serve() as http:
        url = url.format(port=listener.getsockname()[1])
        assert wait(http, webhook=url).status_code == 422


@pytest.mark.parametrize("host", ["192.0.2.1", "[fec0::1]", "[::192.0.2.1]"])
def test_a_webhook_to_a_private_address_is_refused(host):
    """Only the check is called, so nothing is ever sent."""
    check = create_app(GRAPHS, InMemorySaver()).services.webhooks.check
    with pytest.raises(Exception, match="disable_private_ips"):
        check(f"http://{host}/")


def test_a_webhook_is_checked_again_once_its_host_is_resolved(caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener, serve() as http:
        assert wait(http, webhook=f"http://2130706433:{listener.getsockname()[1]}/").is_success
        until(lambda: "was given up" in caplog.text)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_run_that_has_been_stored_is_never_reported_as_failed(monkeypatch):
    async def fail(worker, cancelled):
        raise StorageError("The database went away.")

    monkeypatch.setattr(Worker, "stop", fail)
    with serve() as http:
        assert wait(http).json() == {"log": ["NoneType"]}


def test_what_is_not_supported_is_named(caplog):
    with pytest.raises(ConfigError, match=r"http\.max_body_bytes"):
        serve(http={"max_body_bytes": "much"})
    with serve(http={"logging_headers": {}}) as http:
        wait(http, feedback_keys=["score"])
    assert "http.logging_headers is not supported" in caplog.text
    assert "'feedback_keys', which is not supported" in caplog.text


def test_an_encrypting_saver_covers_requests_too(tmp_path):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    auth = Auth()
    auth.authenticate(lambda: {"identity": "ann", "token": "hidden"})
    with SqliteSaver(tmp_path / "db", serde=serde) as saver, serve(saver, auth=auth) as http:
        wait(http, new_thread(http), input={"given": "hidden"}, context={"api_key": "hidden"})
        later = {"assistant_id": "g", "after_seconds": 1000}
        assert http.post("/runs", json=later).is_success
        assert http.post("/runs/crons", json=later | {"schedule": "0 0 1 1 *"}).is_success
        assert http.post("/threads/count", json={"values": {"given": "hidden"}}).json() == 1
    assert b"hidden" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_the_user_is_kept_only_until_the_run_ends(tmp_path):
    with SqliteSaver(tmp_path / "db") as saver, serve(saver, auth=auth_by_header()) as http:
        http.headers["authorization"] = "ann"
        wait(http, new_thread(http))
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("SELECT caller FROM surestep_server_runs").fetchall() == [(None,)]


def test_storage_grows_with_what_is_added(tmp_path):
    def size():
        with closing(sqlite3.connect(tmp_path / "db")) as connection:
            return len(connection.serialize())

    with SqliteSaver(tmp_path / "db") as saver, serve(saver) as http:
        thread = new_thread(http)
        wait(http, thread, input={"given": os.urandom(200_000).hex()})
        before = size()
        for _ in range(20):
            wait(http, thread)
        assert size() - before < 200_000
