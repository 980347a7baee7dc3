"""langgraph.json, .env and the command line."""

import json
from pathlib import Path

import httpx
import pytest

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.server import ConfigError
from surestep.server._project import read_env, read_project
from tests.support.serving import Server, human, until

CONFIG = '{\n  "graphs": {"café": ".\\\\app.py:graph"},\n  "node_version": "20"\n}\n'
APP = """
from langgraph.graph import START, StateGraph
graph = StateGraph(dict).add_node("n", lambda state: {"said": "first"}).add_edge(START, "n")
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_loads_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.json").write_text(CONFIG, encoding, newline="\r\n")
    assert list(read_project(tmp_path / "c.json").graphs) == ["café"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CONFIG.encode("cp1252"), "is not UTF-8"),
        (b'{"graphs": {},}', "is not valid JSON.* line 1"),
        (b'{"graphs": {"a": 1}}', r"graphs\.a"),
        (b"{}", "graphs: Field required"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, content, cause):
    (tmp_path / "c.json").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"c\.json.*{cause}"):
        read_project(tmp_path / "c.json")


def test_an_env_file_loads_or_is_explained(tmp_path):
    path, text = tmp_path / ".env", 'A=é\nexport B = "two words" # why\n'
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_env(path) == {"A": "é", "B": "two words"}
    for encoding in "utf-16", "utf-16-le", "cp1252":
        path.write_text(text, encoding)
        with pytest.raises(ConfigError, match=r"\.env is not UTF-8"):
            read_env(path)
    path.write_text('A=1\nB="open\n')
    with pytest.raises(ConfigError, match=r"\.env, line 2"):
        read_env(path)


def test_a_failing_import_names_the_graph_and_the_line(tmp_path):
    (tmp_path / "langgraph.json").write_text(CONFIG, "utf-8")
    (tmp_path / "app.py").write_text("\n1 / 0")
    said = Server(tmp_path).refusal()
    assert "graphs.café" in said and "app.py:2: ZeroDivisionError" in said


def test_without_auth_it_will_not_listen_beyond_loopback(tmp_path):
    """The program takes away the means to listen, so nothing is bound even if the check fails."""
    (tmp_path / "app.py").write_text(f"import socket; del socket.create_server{APP}")
    assert "--no-auth" in Server(tmp_path, "app.py:graph", "--host", "192.0.2.1").refusal()


def test_one_graph_is_served_without_a_config_and_reloaded(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    server = Server(tmp_path, "app.py:graph", "--reload").start()
    try:
        assert server.client().runs.wait(None, "graph", input={}) == {"said": "first"}
        (tmp_path / "app.py").write_text(APP.replace("first", "the second"))
        until(lambda: server.log.count("Serving") == 2)
        server.url = server.log.split()[-1]
        assert server.client().runs.wait(None, "graph", input={}) == {"said": "the second"}
    finally:
        server.process.terminate()
        server.process.wait()
    assert (tmp_path / ".surestep" / "server.db").exists()


def test_the_example_asks_before_it_orders(tmp_path):
    config = Path(__file__).parents[2] / "examples" / "served" / "langgraph.json"
    with Server(tmp_path, "--config", config, "--db", "db") as server, server.client() as client:
        thread = client.threads.create()["thread_id"]
        [asked] = client.runs.wait(thread, "agent", input=human("order 2 kettles"))["__interrupt__"]
        assert "2 kettles" in asked["value"]
        messages = client.runs.wait(thread, "agent", command={"resume": "yes"})["messages"]
        assert messages[-1]["content"] == "Ordered 2 kettles."


OWN_PARTS = """
from contextlib import asynccontextmanager
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph_sdk import Auth
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

@asynccontextmanager
async def saver():
    with SqliteSaver("own.db") as own:
        yield own

async def name_the_user(request, call_next):
    response = await call_next(request)
    response.headers["x-user"] = request.user.identity
    return response

auth = Auth()
auth.authenticate(lambda: "ann")
app = Starlette(middleware=[Middleware(BaseHTTPMiddleware, dispatch=name_the_user)])
"""


def test_a_projects_own_saver_middleware_and_lifetimes(tmp_path):
    config = {
        "graphs": {"g": "app:graph"},
        "auth": {"path": "app:auth"},
        "http": {"app": "app:app", "middleware_order": "auth_first"},
        "checkpointer": {"path": "app:saver", "ttl": {"default_ttl": 60}},
        "store": {"ttl": {"default_ttl": 0.001}},
    }
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    (tmp_path / "app.py").write_text(APP + OWN_PARTS)
    with Server(tmp_path) as server, server.client() as client:
        assert client.http.client.post("/threads").headers["x-user"] == "ann"
        thread = client.threads.create()["thread_id"]
        assert client.runs.wait(thread, "g", input={}) == {"said": "first"}
        assert client.threads.get(thread, include=["ttl"])["ttl"]["ttl_minutes"] == 60
        client.store.put_item(["box"], "key", {})
        until(lambda: client.store.get_item(["box"], "key", refresh_ttl=False) is None)
    with SqliteSaver(tmp_path / "own.db") as saver:
        assert saver.get_tuple({"configurable": {"thread_id": thread}})


def test_the_key_in_the_environment_encrypts_what_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "short")
    assert "LANGGRAPH_AES_KEY" in Server.of_project(tmp_path, tmp_path / "server.db").refusal()
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    with Server.of_project(tmp_path, tmp_path / "server.db") as server, server.client() as client:
        thread = client.threads.create()["thread_id"]
        assert "hidden" in str(client.runs.wait(thread, "echo", input={"text": "hidden"}))
    assert b"hidden" not in b"".join(path.read_bytes() for path in tmp_path.glob("server.db*"))


def test_a_project_that_asks_for_its_own_encryption_is_refused(tmp_path):
    config = {"graphs": {"g": "./app.py:graph"}, "encryption": {"path": "./keys.py:encryption"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match="LANGGRAPH_AES_KEY"):
        read_project(tmp_path / "langgraph.json")


@pytest.mark.parametrize(("flags", "status"), [((), 404), (("--inspector",), 200)])
def test_with_auth_the_inspector_is_served_only_if_asked_for(tmp_path, flags, status):
    with Server.of_project(tmp_path, tmp_path / "server.db", *flags) as server:
        assert httpx.get(f"{server.url}/inspector/api/threads").status_code == status
