"""Serving the threads that LangGraph's savers or a surestep program wrote."""

import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypedDict
from urllib.parse import quote

import pytest
from langgraph_sdk import Auth
from starlette.testclient import TestClient

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.cli import main
from surestep.server import create_app

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return authorization


@auth.on
async def own_only(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


class Order(TypedDict):
    step: str
    extra: Any


def shop(engine, saver=None):
    def handle(state):
        if state["step"] == "fail":
            raise ValueError("Out of stock.")
        if state["step"] == "ask":
            return {"step": import_module(f"{engine}.types").interrupt("Pay?")}

    builder = import_module(f"{engine}.graph").StateGraph(Order).add_node(handle)
    return builder.add_edge("__start__", "handle").compile(saver)


def order(graph, id, step="ask", extra=None, **metadata):
    config = {"configurable": {"thread_id": id}, "metadata": metadata}
    graph.invoke({"step": step, "extra": extra}, config)


@contextmanager
def serving(saver):
    app = create_app({"shop": shop("surestep")}, saver, auth=auth, inspector=True)
    with TestClient(app, headers={"Authorization": "alice"}) as http:
        yield http


def listed(http, user="alice", **search):
    found = http.post("/threads/search", json=search, headers={"Authorization": user}).json()
    return {thread["thread_id"]: thread["status"] for thread in found}


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(words) == status
        return capsys.readouterr().out

    return run


def test_langgraphs_threads_are_served_in_one_step(databases, run):
    database = databases.new()
    theirs = shop("langgraph", databases.saver("langgraph", database))
    order(theirs, "paused")
    order(theirs, "done", "nothing", api_key="secret")
    order(theirs, "bob's", owner="bob")
    with pytest.raises(ValueError, match="stock"):
        order(theirs, "failed", "fail")

    run("migrate", database, database, "--graph", "shop", "--owner", "alice")

    with serving(databases.saver("surestep", database)) as http:
        assert listed(http) == {"paused": "interrupted", "done": "idle", "failed": "error"}
        assert listed(http, "bob") == {"bob's": "interrupted"}
        assert listed(http, values={"step": "nothing"}) == {"done": "idle"}
        assert http.get("/threads/done").json()["metadata"] == {
            "graph_id": "shop",
            "owner": "alice",
        }
        answer = {"assistant_id": "shop", "command": {"resume": "paid"}}
        assert http.post("/threads/paused/runs/wait", json=answer).json()["step"] == "paid"


def test_records_follow_the_source_and_never_take_over_a_clients_thread(sqlite, run):
    source, target = sqlite.new(), sqlite.new()
    theirs = shop("langgraph", sqlite.saver("langgraph", source))
    for id in "finishes", "erased":
        order(theirs, id, graph_id="shop", owner="alice")
    order(theirs, "unlabelled")
    assert "since they name no graph: 1." in run("migrate", source, target)
    with serving(sqlite.saver("surestep", target)) as http:
        http.post("/threads", json={"thread_id": "late"}, headers={"Authorization": "bob"})
        order(theirs, "finishes", "nothing", graph_id="shop", owner="alice")
        order(theirs, "late", graph_id="shop", owner="alice")
        theirs.checkpointer.delete_thread("erased")

        output = run("migrate", source, target, "--deleted", "delete", status=1)

        assert "thread 'late'. The target already has" in output
        assert listed(http) == {"finishes": "idle"}


def test_a_programs_threads_are_adopted_without_its_classes(databases, run, monkeypatch):
    @dataclass(frozen=True)
    class Coupon:
        code: str

    database, key = databases.new(), "sixteen byte key"
    saver = databases.saver("surestep", database)
    saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=key.encode())
    ours = shop("surestep", saver)
    order(ours, "1", user_id="alice")
    order(ours, "2", extra={Coupon(f"{n:300}"): n for n in range(500)}, user_id="bob")
    order(ours, "a/b", user_id="alice")

    assert "0 adopted" in run("adopt", database, "--graph", "shop", status=1)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
    assert "--graph" in run("adopt", database, "1", status=1)
    output = run("adopt", database, "--graph", "shop", status=1)
    assert "'a/b'. No URL" in output and "2 adopted" in output and "Without an owner: 2" in output
    with serving(saver) as http:
        assert listed(http) == {}
        run("adopt", database, "--owner-from", "user_id", status=1)
        assert "2 already served" in run("adopt", database, "--owner", "carol", status=1)
        assert listed(http) == {"1": "interrupted"}
        run("adopt", database, "1", "--owner", "carol")
        assert (listed(http), listed(http, "carol")) == ({}, {"1": "interrupted"})


@pytest.mark.parametrize(
    "id", ["user-42", "заказ #7?%", uuid.uuid4().hex, str(uuid.uuid4()).upper()], ids=range(4)
)
def test_any_id_works_on_every_route(sqlite, run, id):
    database = sqlite.new()
    saver = sqlite.saver("surestep", database)
    order(shop("surestep", saver), id, "nothing")
    run("adopt", database, "--graph", "shop", "--owner", "alice")
    path, start = f"/threads/{quote(id)}", {"assistant_id": "shop", "input": {"step": "nothing"}}

    with serving(saver) as http:

        def call(method, url, body=None, **params):
            response = http.request(method, url, json=body, params=params or None)
            assert response.is_success, (url, response.text)
            return response

        assert call("GET", path).json()["thread_id"] == id
        assert listed(http, ids=[id]) == {id: "idle"}
        call("POST", "/threads", {"thread_id": id, "if_exists": "do_nothing"})
        call("PATCH", path, {"metadata": {"seen": True}})
        call("POST", f"{path}/state", {"values": {"extra": 1}})
        assert len(call("GET", f"{path}/history").json()) == 4
        streamed = call("POST", f"{path}/runs/stream", start)
        assert call("GET", streamed.headers["Content-Location"]).json()["thread_id"] == id
        call("GET", streamed.headers["Location"])
        [later] = call(
            "POST", "/runs/batch", [start | {"thread_id": id, "after_seconds": 99}]
        ).json()
        call("POST", "/runs/cancel", {"thread_id": id, "run_ids": [later["run_id"]]})
        call("POST", f"{path}/runs/crons", start | {"schedule": "0 4 29 2 *"})
        assert call("POST", "/runs/crons/count", {"thread_id": id}).json() == 1
        assert call("GET", "/inspector/api/thread", thread=id).json()["id"] == id
        assert [*listed(http)] == [id]
        call("POST", f"{path}/copy")
        assert call("POST", "/threads/prune", {"thread_ids": [id]}).json() == {"pruned_count": 1}
        assert http.get(path).status_code == 404


def test_a_clients_uuid_is_found_however_it_is_spelled(sqlite):
    id = uuid.uuid4()
    with serving(sqlite.saver("surestep", sqlite.new())) as http:
        assert http.post("/threads", json={"thread_id": id.hex}).json()["thread_id"] == str(id)
        assert http.get(f"/threads/{str(id).upper()}").status_code == 200
        for unfit in "", "..", "a/b", "a\0", "x" * 256:
            assert http.post("/threads", json={"thread_id": unfit}).status_code == 422
        assert http.get("/threads/a%00").status_code == 422
