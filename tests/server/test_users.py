"""What ``authenticate`` may take, return and raise, and what becomes of the user in a run."""

import dataclasses
import enum
import json
import sqlite3
import threading
from collections import namedtuple
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import httpx
import pytest
from langgraph_sdk import Auth
from pydantic import BaseModel, SecretStr
from starlette.authentication import AuthCredentials, AuthenticationError, BaseUser
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, StateGraph
from surestep.server import create_app
from surestep.server._users import User
from tests.support.serving import Server, until


class Role(enum.Enum):
    ADMIN = 1


class Org:
    __slots__ = ("id",)

    def __init__(self):
        self.id = UUID(int=7)


class Account(BaseUser):
    """Its base class has properties that raise."""

    identity = "ann"

    def __init__(self):
        self.org, self._role, self.lock = Org(), Role.ADMIN, threading.Lock()
        self.itself = self

    def is_admin(self):
        return self._role is Role.ADMIN


class Model(BaseModel):
    identity: str = "ann"
    org: dict = {"id": UUID(int=7)}
    token: SecretStr = SecretStr("token")

    def is_admin(self):
        return self.token.get_secret_value() == "token"


@dataclasses.dataclass
class Record:
    identity: str = "ann"
    org: Org = dataclasses.field(default_factory=Org)

    def is_admin(self):
        return True


class Claims(dict):
    def is_admin(self):
        return "org" in self


class Pair(namedtuple("Pair", "identity org")):
    def is_admin(self):
        return True


FORMS = {
    "plain class": Account,
    "model": Model,
    "dataclass": Record,
    "dict subclass": lambda: Claims(identity="ann", org={"id": UUID(int=7)}),
    "named tuple": lambda: Pair("ann", SimpleNamespace(id=UUID(int=7))),
    "pair": lambda: (["read"], Account()),
    "starlette pair": lambda: (AuthCredentials(["read"]), Account()),
}


def serve(authenticate, look=lambda user: None, saver=None, **options):
    """``look`` is called with the user in each handler and node. A run returns its result."""
    auth = Auth()
    auth.authenticate(authenticate)

    @auth.on
    async def handler(ctx, value):
        look(ctx.user)

    def node(state, config, runtime):
        assert runtime.server_info.user is config["configurable"]["langgraph_auth_user"]
        runtime.stream_writer(runtime.server_info.user)
        return {"seen": look(runtime.server_info.user)}

    graph = StateGraph(dict).add_node(node).add_edge(START, "node")
    app = create_app({"g": graph}, saver or InMemorySaver(), auth=auth, **options)
    return TestClient(app, base_url="http://localhost")


RUN = {"assistant_id": "g", "input": {}}


def run_queued(http):
    """Behind a delayed run, a run is read from the database, as in any other process."""
    thread = "/threads/" + http.post("/threads").json()["thread_id"]
    http.post(f"{thread}/runs", json=RUN | {"after_seconds": 3600})
    return http.post(f"{thread}/runs/wait", json=RUN).json()


@pytest.mark.parametrize("form", FORMS)
def test_methods_and_nested_attributes_work_in_handlers_and_nodes(form):
    def look(user):
        assert user.org.id == user["org"].id == UUID(int=7) and not hasattr(user, "banned")
        return [user.is_admin(), user.display_name, user.permissions]

    with serve(lambda: FORMS[form](), look) as http:
        seen = {"seen": [True, "ann", ["read"] if "pair" in form else []]}
        assert http.post("/runs/wait", json=RUN).json() == run_queued(http) == seen


def local_user():
    class Local:
        identity, tenant = "ann", "acme"

        def is_admin(self):
            return True

    return Local()


@pytest.mark.parametrize(
    ("make", "use", "part"),
    [
        (local_user, lambda user: getattr(user, "is_admin", None), "user.is_admin"),
        (Account, lambda user: user.lock, "user.lock"),
        (lambda: {"identity": "a", "b": [local_user()]}, lambda u: u.b[0] != 1, "user.b[]"),
    ],
)
def test_what_cannot_be_stored_works_at_once_and_later_fails_by_name(make, use, part):
    with serve(lambda: make(), lambda user: bool(use(user))) as http:
        assert http.post("/runs/wait", json=RUN).json() == {"seen": True}
        failure = run_queued(http)["__error__"]["message"]
    assert failure.startswith(f"{part} cannot be stored") and "top of a module" in failure


def test_the_database_cannot_have_a_librarys_class_built():
    stored = {"fields": ["dict", ["identity", "ann"]], "methods": []}
    stored["source"] = ["object", "threading:Event", ["dict", ["_flag", True]]]
    assert not hasattr(User.restore({"__user__": stored}), "is_set")


def test_stored_users_of_every_release_open():
    """The fixture is `Account`, with a dict among its fields."""
    old = User.restore({"identity": "ann", "permissions": ["read"], "org": {"id": 1}})
    assert (old.identity, old.permissions, old.org.id) == ("ann", ["read"], 1)
    text = (Path(__file__).parent / "fixtures" / "user.json").read_text()
    user = User.restore(json.loads(text.replace("MODULE", __name__)))
    assert user.is_admin() and user.org.id == UUID(int=7) and user.plan.seats == (1, 2.5)


def test_clients_see_only_the_identity_and_the_state_only_plain_dicts(tmp_path):
    claims = {"identity": "ann", "token": "hidden", "org": {"teams": [{"id": 1}]}}

    def look(user):
        assert user.model_dump()["token"] == "hidden" and user.org.teams[0].id == 1
        return user.org

    with SqliteSaver(tmp_path / "db") as saver, serve(lambda: claims, look, saver) as http:
        body = RUN | {"stream_mode": ["custom", "debug", "events"]}
        streamed = http.post("/runs/stream", json=body).text
        assert 'data: {"identity":"ann"}' in streamed and "hidden" not in streamed
        seen = next(saver.list(None)).checkpoint["channel_values"]
    assert "'teams': [{'id': 1}]" in str(seen)
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert b"surestep.server" not in connection.serialize()


@pytest.mark.parametrize("order", ["auth_first", "middleware_first"])
def test_authenticate_takes_what_langgraph_offers(order):
    def authenticate(
        request, scope, path, method, path_params, query_params, headers, body, user, scopes
    ):
        given.append((path, method, dict(query_params), body, user, scopes))
        if "metadata" not in body:
            raise AuthenticationError("No way.")
        return "ann"

    given, body = [], {"metadata": {"a": 1}}
    with serve(authenticate, http={"middleware_order": order}) as http:
        assert http.post("/threads?q=1", json=body).json()["metadata"] == {"a": 1}
        refusal = http.post("/threads", content="not JSON")
    assert given[0] == ("/threads", "POST", {"q": "1"}, body, None, [])
    assert (refusal.status_code, refusal.json()) == (403, {"detail": "No way."})


@pytest.mark.parametrize("nobody", [None, False, "", {}, (["read"], None), BaseUser()])
def test_no_identity_is_refused(nobody):
    with serve(lambda: nobody) as http:
        assert http.post("/threads").status_code == 401


PROJECT = """
import os
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth

class Account:
    def __init__(self, name):
        self.identity, self._made_in = name, os.getpid()

    def origin(self):
        return "here" if self._made_in == os.getpid() else "elsewhere"

auth = Auth()
auth.authenticate(lambda: Account("ann"))

@auth.on.threads.create_run
async def note(ctx, value):
    value["kwargs"]["input"]["handler"] = ctx.user.origin()

def node(state, runtime):
    if state.get("crash") and runtime.server_info.user.origin() == "here":
        os._exit(1)
    return state | {"node": runtime.server_info.user.origin()}

graph = StateGraph(dict).add_node(node).add_edge(START, "node")
"""


def test_the_user_reaches_a_recovered_run_and_a_cron_in_another_process(tmp_path):
    config = {"graphs": {"g": "./app.py:graph"}, "auth": {"path": "./app.py:auth"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    (tmp_path / "app.py").write_text(PROJECT)
    with Server(tmp_path) as server, server.client() as client:
        crashed, scheduled = (client.threads.create()["thread_id"] for _ in range(2))
        cron = {"schedule": "* * * * * *", "input": {"n": 1}, "enabled": False}
        client.crons.create_for_thread(scheduled, "g", **cron)
        run = {"assistant_id": "g", "input": {"crash": True}}
        with pytest.raises(httpx.TransportError):
            client.http.client.post(f"/threads/{crashed}/runs/wait", json=run)
        server.process.wait()
        with closing(sqlite3.connect(tmp_path / ".surestep" / "server.db")) as db, db:
            db.execute("UPDATE surestep_server_crons SET enabled = TRUE")
        server.start()

        def state_of(thread):
            values = client.threads.get_state(thread)["values"]
            return "node" in values and (values["handler"], values["node"])

        assert until(lambda: state_of(crashed)) == ("here", "elsewhere")
        assert until(lambda: state_of(scheduled)) == ("elsewhere", "elsewhere")
