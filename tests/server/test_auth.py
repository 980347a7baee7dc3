"""What handlers decide where users share records. test_two_users.py covers users who share none."""

import re
from json import dumps

import pytest
from langgraph_sdk import Auth, get_client
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, StateGraph
from surestep.server import _routes, create_app
from surestep.server._http import Routes, reply
from surestep.store.memory import InMemoryStore
from tests.support.serving import status_of
from tests.support.two_users.check import sqlite
from tests.support.two_users.project import STYLES
from tests.support.two_users.requests import NEVER, REQUESTS, public
from tests.support.two_users.world import World

GRAPH = StateGraph(dict).add_node("echo", lambda state: state).add_edge(START, "echo")
RUN = {"assistant_id": "g", "input": {"text": "private"}}
BEN = {"authorization": "ben"}
HIDING = {"owner": "nobody"}
UNUSED_ID = "11111111-1111-4111-8111-111111111111"


def test_who_may_call(server, http):
    stranger = {"Authorization": "Bearer nobody"}
    assert http.post("/threads", headers=stranger).status_code == 401
    assert http.post("/noauth/threads", headers=stranger).status_code == 404
    assert http.get("/custom/hello", headers=stranger).json() == {"started": True}
    with server.client("bob") as bob:
        assert status_of(bob.assistants.create, "echo") == 403
        assert bob.runs.wait(None, "settings", input={})["seen"]["user"] == "bob"


@pytest.mark.parametrize("place", ["config", "configurable", "context", "assistant"])
def test_a_client_cannot_set_the_user_or_the_engines_keys(server, place):
    forged = {"langgraph_auth_user": {"identity": "bob"}, "__pregel_checkpointer": "x"}
    forged |= {"thread_id": "other", "__probe": 1}
    options = {"config": {"configurable": forged}} if place == "configurable" else {place: forged}
    id = "settings"
    with server.client("alice") as alice:
        if options.pop("assistant", None):
            id = alice.assistants.create(id, {"configurable": forged})["assistant_id"]
        seen = alice.runs.wait(None, id, input={}, **options)["seen"]
    assert seen["user"] == "alice" and seen["thread_id"] != "other"
    assert "may not set '__pregel_checkpointer'" in server.log


@pytest.fixture
def auth():
    auth = Auth()
    auth.authenticate(lambda authorization: authorization)
    return auth


@pytest.fixture
def verdicts(auth):
    """By rule, what the handler returns for Ben. Everything else is allowed."""
    verdicts = {}

    @auth.on
    async def decide(ctx, value):
        verdict = (
            verdicts.get(f"{ctx.resource}.{ctx.action}") if ctx.user.identity == "ben" else None
        )
        return verdict(value) if callable(verdict) else verdict

    return verdicts


def serve(auth, saver=None, graph=GRAPH, **options):
    options["webhooks"] = {"url": {"disable_loopback": False}}
    app = create_app({"g": graph}, saver or InMemorySaver(), auth=auth, **options)
    return TestClient(app, base_url="http://localhost", headers={"authorization": "ann"})


@pytest.fixture
def ann(auth):
    with serve(auth, inspector=True) as client:
        yield client


@pytest.fixture
def anns(ann):
    """The ids of a record of each kind."""
    thread = ann.post("/threads", json={"metadata": {"owner": "ann"}}).json()["thread_id"]
    runs = f"/threads/{thread}/runs"
    ann.post(f"{runs}/wait", json=RUN | {"metadata": {"a2a_task": True}})
    assistant = ann.post("/assistants", json={"graph_id": "g", "name": "private"}).json()
    cron = RUN | {"schedule": NEVER, "assistant_id": assistant["assistant_id"]}
    return {
        "thread": thread,
        "run": ann.post(runs, json=RUN | {"after_seconds": 3600}).json()["run_id"],
        "assistant": assistant["assistant_id"],
        "cron": ann.post(f"{runs}/crons", json=cron).json()["cron_id"],
    }


@pytest.fixture
def idle(ann, anns):
    """Adds a thread that has no pending run, and so can be edited."""
    copy = ann.post(f"/threads/{anns['thread']}/copy").json()["thread_id"]
    anns.update(idle=copy, step=ann.get(f"/threads/{copy}/state").json()["checkpoint_id"])


def test_every_route_but_the_public_ones_authenticates():
    with sqlite() as (saver, store):
        routes = World(saver, store, STYLES["threads_only"]).routes
    auth = Auth()
    auth.authenticate(lambda: None)
    with serve(auth, inspector=True) as http:
        answered = {r.split()[1] for r in routes if http.request(*r.split()).status_code != 401}
    assert answered == {one.route.split()[1] for one in REQUESTS if one.build is public}


def test_a_route_that_skips_its_rule_shows_nothing(auth, monkeypatch):
    careless = Routes()

    @careless("GET", "/careless", rule="threads.read")
    async def leak(call):
        return reply("private")

    monkeypatch.setattr(_routes, "enabled", lambda *settings: careless)
    with serve(auth) as http:
        assert http.get("/careless").status_code == 500


CRON = RUN | {"schedule": NEVER}
EDIT = {"thread": "<idle>", "step": "<step>", "value": {"text": "changed"}}
STARTING = {"id": 1, "method": "run.start", "params": RUN}
MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {}}], "contextId": "<thread>"}
SAME = {"if_exists": "do_nothing"}
FIRST_STEP = {"updates": [{"values": {"text": "first"}, "as_node": "__start__"}]}


def a2a(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


NEEDS = [
    # A rule, and a request that needs it besides, or in place of, the rule of its route.
    ("threads.read", "POST /threads/<idle>/state", {"values": {"text": "changed"}}),
    ("threads.read", "POST /inspector/api/edit", EDIT),
    ("threads.read", "POST /threads", SAME | {"thread_id": "<thread>"}),
    ("threads.read", "POST /threads/<thread>/runs/crons", CRON),
    ("threads.read", "POST /threads/<thread>/runs", RUN | {"webhook": "/hook"}),
    ("threads.read", "GET /threads/<thread>/runs", None),
    ("threads.read", "POST /runs/crons/search", {}),
    ("threads.read", "DELETE /runs/crons/<cron>", None),
    ("threads.read", "POST /threads/<thread>/commands", STARTING),
    ("threads.read", "POST /a2a/g", a2a("SendMessage", message=MESSAGE)),
    ("threads.read", "POST /a2a/g", a2a("ListTasks")),
    ("threads.search", "POST /a2a/g", a2a("ListTasks")),
    ("threads.search", "GET /threads/<thread>/runs", None),
    ("threads.search", "POST /runs/crons/search", {}),
    ("threads.create_run", "POST /threads/<thread>/runs/wait", RUN),
    ("threads.create_run", "POST /threads/<thread>/runs/crons", CRON),
    ("threads.create_run", "PATCH /runs/crons/<cron>", {"input": {}}),
    ("threads.update", "POST /threads/<idle>/state", {"values": {"text": "changed"}}),
    ("threads.update", "POST /inspector/api/edit", EDIT),
    ("threads.update", "GET /threads/<thread>/runs/<run>/stream?cancel_on_disconnect=1", None),
    ("threads.update", "POST /threads/<thread>/runs/<run>/cancel", None),
    ("threads.update", "POST /runs/cancel", {"status": "all"}),
    ("threads.update", "POST /a2a/g", a2a("CancelTask", id="<thread>:<run>")),
    ("threads.delete", "DELETE /threads/<thread>", None),
    ("threads.delete", "DELETE /threads/<thread>/runs/<run>", None),
    (
        "assistants.read",
        "POST /assistants",
        SAME | {"assistant_id": "<assistant>", "graph_id": "g"},
    ),
    ("assistants.read", "POST /runs/wait", RUN | {"assistant_id": "<assistant>"}),
    ("crons.update", "PATCH /runs/crons/<cron>", {"enabled": False}),
    ("crons.delete", "DELETE /runs/crons/<cron>", None),
]
_NOTHING = re.compile(r'^\[\]$|^{"type":"error"|"NotFound"|"error":{"code"|"tasks":\[\]')


@pytest.mark.parametrize(("rule", "route", "body"), NEEDS)
def test_each_rule_holds_although_all_others_allow(ann, anns, idle, verdicts, rule, route, body):
    def records():
        threads = [f"/threads/{anns[one]}" for one in ("thread", "idle")]
        paths = [thread + part for thread in threads for part in ("", "/runs", "/history")]
        crons = ann.post("/runs/crons/search", json={"select": ["cron_id", "updated_at"]})
        return [crons.text, *(ann.get(path).raise_for_status().text for path in paths)]

    def is_served():
        line, json = re.sub(r"<(\w+)>", lambda m: anns[m[1]], f"{route}|{dumps(body)}").split("|")
        headers = BEN | {"a2a-version": "1.0"}
        got = ann.request(*line.split(), content=json if body else None, headers=headers)
        assert got.status_code < 500
        return got.is_success and not _NOTHING.search(got.text)

    before = records()
    for verdict in False, HIDING:
        verdicts.update({"threads.create_run": {"owner": "ann"}, rule: verdict})
        assert not is_served() and records() == before
    del verdicts[rule]
    assert "stream" in route or is_served()  # That stream would last as long as its run.


@pytest.mark.parametrize(
    ("rule", "path", "body"),
    [
        ("threads.create", "/threads", {}),
        ("threads.update", "/threads", {"metadata": {"graph_id": "g"}, "supersteps": [FIRST_STEP]}),
        ("threads.create", "/threads/{thread}/copy", {}),
        ("threads.create", "/runs", RUN | {"on_completion": "keep"}),
        ("threads.create", f"/threads/{UNUSED_ID}/runs", RUN | {"if_not_exists": "create"}),
        ("threads.create_run", "/runs/crons", CRON),
        ("crons.create", "/runs/crons", CRON),
        ("assistants.create", "/assistants", {"graph_id": "g"}),
    ],
)
def test_every_way_to_make_a_record_asks(ann, anns, verdicts, rule, path, body):
    verdicts[rule] = False
    assert ann.post(path.format(**anns), json=body, headers=BEN).status_code == 403
    assert ann.post(path.format(**anns), json=body).status_code == 200


@pytest.mark.parametrize("route", ["wait", "stream"])
@pytest.mark.parametrize("verdict", [False, HIDING])
def test_who_may_run_but_not_read_sees_no_output(ann, anns, verdicts, route, verdict):
    verdicts.update({"threads.read": verdict, "threads.create_run": {"owner": "ann"}})
    runs = f"/threads/{anns['thread']}/runs"
    got = ann.post(f"{runs}/{route}", json={"assistant_id": "g"}, headers=BEN)
    assert "Forbidden" in got.text and "private" not in got.text
    assert len(ann.get(runs).json()) == 3


def test_with_no_handler_for_runs_only_a_reader_may_run(auth, ann, anns):
    @auth.on.threads.read
    async def only_ann(ctx, value):
        return ctx.user.identity == "ann"

    runs = f"/threads/{anns['thread']}/runs"
    assert ann.post(runs, json=RUN, headers=BEN).status_code == 403
    assert len(ann.get(runs).json()) == 2


def test_a2a_tells_nothing_of_a_thread_that_the_caller_may_not_read(ann, anns, verdicts):
    def call(user, method, **params):
        headers = {"authorization": user, "a2a-version": "1.0"}
        return ann.post("/a2a/g", json=a2a(method, **params), headers=headers).json()

    message = MESSAGE | {"contextId": "chat"}
    assert "result" in call("ann", "SendMessage", message=message)
    verdicts["threads.read"] = HIDING
    assert call("ben", "ListTasks")["result"]["tasks"] == []
    guessed, unsent = (call("ben", "SendMessage", message=message | {"messageId": n}) for n in "12")
    assert "error" in guessed and guessed == unsent


def test_a_filter_alone_does_not_open_the_store(auth, verdicts):
    store = InMemoryStore()
    store.put(("ann",), "key", {"text": "private"})
    verdicts["store.search"] = {"owner": "ben"}
    with serve(auth, store=store) as http:
        assert http.post("/store/items/search", json={}, headers=BEN).status_code == 403
        assert "private" in http.post("/store/items/search", json={}).text


def test_a_user_who_is_called_star_lists_only_their_own_namespaces(auth):
    @auth.on.store
    async def own_prefix(ctx, value):
        return value["namespace"][0] == ctx.user.identity

    store = InMemoryStore()
    for label in "*", "ann":
        store.put((label, "notes"), "key", {})
    with serve(auth, store=store) as http:
        got = http.post("/store/namespaces", json={"prefix": ["*"]}, headers={"authorization": "*"})
    assert got.json() == {"namespaces": [["*", "notes"]]}


def test_deleting_an_assistant_leaves_what_the_caller_may_not_delete(ann, anns, verdicts):
    ann.post(f"/threads/{anns['thread']}/runs/wait", json={"assistant_id": anns["assistant"]})
    bens = CRON | {"assistant_id": anns["assistant"], "metadata": {"owner": "ben"}}
    assert ann.post("/runs/crons", json=bens, headers=BEN).is_success
    verdicts.update({"threads.delete": False, "crons.delete": {"owner": "ben"}})
    assert ann.delete(f"/assistants/{anns['assistant']}?delete_threads=1", headers=BEN).is_success
    assert [cron["cron_id"] for cron in ann.post("/runs/crons/search").json()] == [anns["cron"]]
    assert ann.get(f"/threads/{anns['thread']}").is_success


@pytest.mark.parametrize(
    ("verdict", "found"),
    [
        ({}, 1),
        ({"$or": [HIDING, {"$and": [{"owner": {"$eq": "ann"}}, {"owner": "ann"}]}]}, 1),
        ({"$and": [HIDING, {"owner": "ann"}]}, 0),
        ({"$or": []}, 0),
        *[({"owner": empty}, 0) for empty in ([], {}, (), None, "", {"$contains": []})],
        *[(odd, 403) for odd in ([], 0, "yes", {"$or": [{}]}, {"$and": []}, {"$not": HIDING})],
        ({"owner": {"$ne": "ben"}}, 403),
        (lambda value: value["metadata"].update(owner={"of": []}), 0),
        (lambda value: value.update(metadata=HIDING), 0),
        (lambda value: value.update(ids=[]), 0),
        (lambda value: value.update(status="error"), 0),
        (lambda value: value["values"].update(text="other"), 0),
    ],
)
def test_no_filter_is_mistaken_for_none(ann, anns, verdicts, verdict, found):
    verdicts["threads.search"] = verdict
    count = ann.post("/threads/count", headers=BEN)
    assert (count.json() if count.is_success else count.status_code) == found
    for path in "/inspector/api/threads", f"/threads/{anns['thread']}/runs":
        assert ("private" in ann.get(path, headers=BEN).text) == (found == 1)


def test_only_its_creator_changes_what_a_cron_runs_unless_a_handler_allows_it(auth, ann, anns):
    def patch(**change):
        return ann.patch(f"/runs/crons/{anns['cron']}", json=change, headers=BEN)

    assert patch(input={}).status_code == 403
    assert patch(enabled=False, metadata={"why": "broken"}).json()["user_id"] == "ann"

    @auth.on.crons.update
    async def stamp(ctx, value):
        value["metadata"].update(why="stamped", owner="ben")

    changed = patch(input={"text": "new"}).json()
    assert (changed["user_id"], changed["payload"]["input"]) == ("ann", {"text": "new"})
    assert changed["metadata"]["why"] == "broken"


def test_an_admin_can_stop_a_cron_that_names_its_creator(ann):
    cron = ann.post("/runs/crons", json=CRON | {"context": {"user_id": "ann"}}).json()["cron_id"]
    assert ann.patch(f"/runs/crons/{cron}", json={"enabled": False}, headers=BEN).is_success


def test_a_factory_never_gets_a_setting_that_a_handler_replaced(auth):
    tenants = []

    def factory(config):
        tenants.append(config["configurable"].get("tenant"))
        return GRAPH

    @auth.on.threads.create_run
    async def own_tenant(ctx, value):
        value["kwargs"]["config"]["configurable"]["tenant"] = "own"

    with serve(auth, graph=factory) as http:
        thread = "/threads/" + http.post("/threads").json()["thread_id"]
        http.post(f"{thread}/runs/wait", json=RUN | {"context": {"tenant": "other"}})
        http.get(f"{thread}/state")
    assert tenants == ["own", "own"]


def test_a_factory_calls_the_server_as_its_user_and_a_route_as_nobody(auth, verdicts):
    counts = []

    async def count(request=None):
        async with get_client(api_key=None) as client:
            counts.append(await client.threads.count())
        return JSONResponse({})

    async def factory(config):
        await count()
        return GRAPH

    verdicts["threads.search"] = HIDING
    settings = {"app": Starlette(routes=[Route("/own", count)]), "enable_custom_route_auth": True}
    with serve(auth, graph=factory, http=settings) as http:
        http.post("/threads")
        for path in "/assistants/g/graph", "/own":
            assert http.get(path, headers=BEN).is_success
    assert counts == [0, 1]


def test_a_new_thread_gets_no_events_of_one_that_another_server_deleted(auth, tmp_path):
    with SqliteSaver(tmp_path / "db") as saver, serve(auth, saver) as here:
        id = here.post("/threads").json()["thread_id"]
        here.post(f"/threads/{id}/runs/wait", json=RUN | {"stream_resumable": True})
        with serve(auth, saver) as there:
            assert there.delete(f"/threads/{id}").is_success
        here.post("/threads", json={"thread_id": id}, headers=BEN)
        here.portal.call(here.app.drain)  # Then a stream ends once it has sent what was kept.
        replay = here.get(f"/threads/{id}/stream", headers=BEN | {"last-event-id": "-1"})
    assert replay.is_success and "private" not in replay.text


@pytest.mark.parametrize(
    ("asked", "change", "found"),
    [
        ({"prefix": ["*", "notes"]}, {}, [["*", "notes"], ["ann", "notes"]]),
        ({}, {"namespace": ("*",)}, [["*", "notes"]]),
        ({}, {"suffix": ("*", "notes")}, [["*", "notes"]]),
        ({}, {"namespace": "ann"}, None),
    ],
)
def test_only_a_clients_star_is_a_wildcard(auth, verdicts, asked, change, found):
    store = InMemoryStore()
    for label in "*", "ann":
        store.put((label, "notes"), "key", {})
    verdicts["store.list_namespaces"] = lambda value: value.update(change)
    with serve(auth, store=store) as http:
        assert (
            http.post("/store/namespaces", json=asked, headers=BEN).json().get("namespaces")
            == found
        )
