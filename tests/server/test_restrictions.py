"""A setting that restricts is honoured, or stops the start."""

import json

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.graph import START, StateGraph
from surestep.server import ConfigError, _restrictions, create_app
from surestep.server._environment import choose_database
from surestep.server._project import read_project
from surestep.store.memory import InMemoryStore
from surestep.store.sqlite import SqliteStore
from tests.support.serving import until

HEADERS = dict.fromkeys(["authorization", "x-api-key", "cookie", "x-access-token", "x-a"], "sent")
RUN = {"assistant_id": "g", "input": {}}


def name_headers(state, config):
    return {"got": [name for name in HEADERS if name in config["configurable"]]}


def serve(**settings):
    graph = StateGraph(dict).add_node(name_headers).add_edge(START, "name_headers")
    app = create_app({"g": graph}, InMemorySaver(), **settings)
    return TestClient(app, base_url="http://localhost")


@pytest.mark.parametrize(
    ("patterns", "passed"),
    [
        ({}, []),
        ({"includes": ["*"]}, ["x-a"]),
        ({"include": ["X-*"], "exclude": ["x-a"]}, []),
        ({"includes": ["x-*"], "excludes": ["*-a"]}, []),
        ({"includes": ["authorization", "x-api-key", "*-token"]}, ["x-access-token"]),
    ],
)
def test_a_header_reaches_a_run_only_if_the_project_means_it_to(patterns, passed):
    with serve(http={"configurable_headers": patterns}) as http:
        runs = f"/threads/{http.post('/threads').json()['thread_id']}/runs"
        assert http.post(f"{runs}/wait", json=RUN, headers=HEADERS).json() == {"got": passed}
        shown = http.get(runs).text
    assert [name for name in HEADERS if f'"{name}":' in shown] == passed


def test_a_webhook_has_only_the_allowed_fields():
    bodies = []

    async def hook(request):
        bodies.append(await request.json())
        return Response()

    own = Starlette(routes=[Route("/hook", hook, methods=["POST"])])
    rules = {"allowed_fields": ["status"], "url": {"disable_loopback": False}}
    with serve(http={"app": own}, webhooks=rules) as http:
        http.post("/runs", json=RUN | {"webhook": "/hook"})
        assert until(lambda: bodies) == [{"status": "success"}]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"auht": {"path": "a:b"}}, "Did you mean 'auth'"),
        ({"http": {"disable_crons": True}}, "http.disable_crons is not supported"),
        ({"http": {"cors": {"allow_origin": []}}}, "Did you mean 'allow_origins'"),
        ({"webhooks": {"url": {"blocked_domains": []}}}, "blocked_domains is not supported"),
        ({"webhooks": {"allowed_fields": []}}, "allowed_fields"),
    ],
)
def test_a_key_that_may_restrict_is_not_ignored(tmp_path, config, said):
    (path := tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"g": "a:b"}} | config))
    with pytest.raises(ConfigError, match=said):
        read_project(path).warn_of_unknown_keys(path.name)


@pytest.mark.parametrize("name", ["LANGGRAPH_AUTH", "LANGGRAPH_AES_JSON_KEYS"])
def test_a_variable_that_restricts_is_not_ignored(monkeypatch, name):
    monkeypatch.setenv(name, "anything")
    with pytest.raises(ConfigError, match=name):
        _restrictions.refuse_restricting_variables(["graphs"])


def test_with_a_key_a_projects_own_saver_and_store_must_encrypt(monkeypatch, caplog):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    serde = EncryptedSerializer.from_pycryptodome_aes()
    _restrictions.require_own_saver_to_restrict(InMemorySaver(serde=serde), has_serde=False)
    with pytest.raises(ConfigError, match=r"checkpointer\.path does not encrypt"):
        _restrictions.require_own_saver_to_restrict(InMemorySaver(), has_serde=False)
    with SqliteStore(":memory:") as plain, SqliteStore(":memory:", serde=serde) as encrypted:
        for store in encrypted, InMemoryStore():
            _restrictions.require_own_store_to_encrypt(store)
        with pytest.raises(ConfigError, match=r"store\.path does not encrypt"):
            _restrictions.require_own_store_to_encrypt(plain)
    assert not caplog.text
    _restrictions.require_own_store_to_encrypt(object())
    assert "does not encrypt the items" in caplog.text


def test_no_file_or_line_of_the_log_is_named_for_a_password(tmp_path, caplog):
    caplog.set_level("INFO")
    choose_database("host=db.test password=hunter2", tmp_path, is_aegra=False)
    assert "Postgres (host=db.test)" in caplog.text and "hunter2" not in caplog.text
    with pytest.raises(ConfigError, match="plain path") as refusal:
        choose_database("postgress://ann:hunter2@db.test", tmp_path, is_aegra=False)
    assert "hunter2" not in str(refusal.value)
