"""``user_id`` names whose memories a graph reads, so a client may not choose it freely."""

import pytest
from langgraph_sdk import Auth
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, StateGraph
from surestep.server import create_app

BOB = {"user_id": "bob"}
PLACES = [{"config": BOB}, {"config": {"configurable": BOB}}, {"context": BOB}]


@pytest.fixture
def auth():
    def authenticate(authorization):
        permissions = ["surestep:any_user_id"] if authorization == "backend" else []
        return {"identity": authorization, "permissions": permissions}

    auth = Auth()
    auth.authenticate(authenticate)
    return auth


@pytest.fixture
def built_for():
    return []


@pytest.fixture
def http(auth, built_for):
    def whose(state, config):
        return {"user": config["configurable"]["user_id"]}

    def factory(config):
        built_for.append(config["configurable"]["user_id"])
        return StateGraph(dict).add_node(whose).add_edge(START, "whose")

    app = create_app({"g": factory}, InMemorySaver(), auth=auth)
    with TestClient(app, base_url="http://localhost", headers={"authorization": "ann"}) as http:
        yield http


def wait(http, path="", **body):
    return http.post(f"{path}/runs/wait", json={"assistant_id": "g", "input": {}, **body})


@pytest.mark.parametrize("given", [{}, {"user_id": "ann"}, {"user_id": None}])
def test_it_is_the_users_identity(http, given):
    assert wait(http, context=given).json() == {"user": "ann"}


@pytest.mark.parametrize("place", PLACES)
def test_naming_another_user_is_refused(http, built_for, place):
    refusal = wait(http, **place)
    assert refusal.status_code == 403 and "surestep:any_user_id" in refusal.text
    cron = {"assistant_id": "g", "schedule": "* * * * *", **place}
    assert http.post("/runs/crons", json=cron).status_code == 403
    assistant = http.post("/assistants", json={"graph_id": "g", **place}).json()["assistant_id"]
    assert wait(http, assistant_id=assistant).status_code == 403
    assert http.get(f"/assistants/{assistant}/graph").is_success
    assert built_for == ["ann"]


@pytest.mark.parametrize("place", PLACES)
def test_a_trusted_backend_names_its_own_users(http, place):
    http.headers["authorization"] = "backend"
    assert wait(http, **place).json() == {"user": "bob"}


def test_a_handler_may_choose_it(auth, http):
    @auth.on.threads.create_run
    async def by_team(ctx, value):
        value["kwargs"]["config"]["configurable"]["user_id"] = "team"

    assert wait(http).json() == {"user": "team"}
    assert wait(http, context=BOB).status_code == 403  # The context still names the other.


def test_a_thread_keeps_no_id_that_a_handler_replaced(auth, http, built_for):
    @auth.on.threads.create_run
    async def own(ctx, value):
        for given in value["kwargs"]["config"]["configurable"], value["kwargs"]["context"]:
            given["user_id"] = ctx.user.identity

    thread = "/threads/" + http.post("/threads").json()["thread_id"]
    assert wait(http, thread, context=BOB).json() == {"user": "ann"}
    assert http.get(f"{thread}/state").is_success
    assert set(built_for) == {"ann"}
