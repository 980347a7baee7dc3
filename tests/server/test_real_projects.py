"""What projects that were written for LangGraph's server count on. One server shows all of it."""

import json

import httpx
import pytest

from tests.support.serving import PATIENCE, Server, until

ORIGIN = "https://chat.example.test"
CONFIG = {
    "dependencies": ["."],
    "graphs": {"agent": "./src/flow.py:graph", "endless": "./src/flow.py:endless"},
    "http": {"app": "./src/routes.py:app"},
    "env": ".env",
    "$schema": "https://langgra.ph/schema.json",
    "python_version": "3.12",
    "image_distro": "wolfi",
    "dockerfile_lines": [],
    "colour": "blue",
}
FLOW = """
import asyncio, logging
import tenacity, src.tenacity
from langgraph.graph import START, StateGraph

logging.basicConfig(level=logging.INFO)
TOOLS = asyncio.run(asyncio.sleep(0, ["search"]))

def work(state):
    logging.getLogger("shop").info("order %d was checked", 41)
    return {"tools": TOOLS, "retry": [hasattr(m, "retry") for m in (tenacity, src.tenacity)]}

graph = StateGraph(dict).add_node(work).add_edge(START, "work").compile()
endless = StateGraph(dict).add_node("a", lambda _: {}).add_edge(START, "a").add_edge("a", "a")
"""
ROUTES = """
from contextlib import asynccontextmanager
from langgraph.config import get_store
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

@asynccontextmanager
async def lifespan(app):
    await get_store().aput(("profiles",), "first", {"tone": "brief"})
    yield

async def profile(request):
    return JSONResponse((await get_store().aget(("profiles",), "first")).value)

app = Starlette(routes=[Route("/profile", profile)], lifespan=lifespan)
"""
FILES = {
    "deploy/langgraph.json": json.dumps(CONFIG),  # Its paths start from the working folder.
    "src/__init__.py": "",
    "src/tenacity/__init__.py": "",
    "src/flow.py": FLOW,
    "src/routes.py": ROUTES,
}


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database()


@pytest.fixture(scope="module")
def server(tmp_path_factory, database):
    folder = tmp_path_factory.mktemp("project")
    variables = {
        "DATABASE_URI": database,
        "DATABASE_URL": "sqlite:///shop.db",
        "CORS_ALLOW_ORIGINS": ORIGIN,
        "REDIS_URI": "unused",
        "BG_JOB_ISOLATED_LOOPS": "true",
        "LANGGRAPH_DEFAULT_RECURSION_LIMIT": "7",
    }
    env = "".join(f"{name}='{value}'\n" for name, value in variables.items())
    for name, text in (FILES | {".env": env}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with Server(folder, "--config", "deploy/langgraph.json") as server:
        yield server


@pytest.fixture(scope="module")
def result(client):
    return client.runs.wait(None, "agent", input={})


def test_a_module_may_call_asyncio_run(result):
    assert result["tools"] == ["search"]


def test_a_package_in_src_does_not_hide_an_installed_one(result):
    assert result["retry"] == [True, False]


def test_the_projects_own_log_is_shown(server, result):
    assert until(lambda: server.log.count("order 41 was checked")) == 1


def test_a_route_and_a_lifespan_find_the_store(http):
    assert http.get("/profile").json() == {"tone": "brief"}


def test_only_keys_that_might_concern_the_server_get_a_warning(server):
    [warning] = [line for line in server.log.splitlines() if "is not supported" in line]
    assert "colour" in warning


def test_variables_work_or_are_named(server):
    reply = httpx.post(f"{server.url}/threads", headers={"origin": ORIGIN}, timeout=PATIENCE)
    assert reply.headers["access-control-allow-origin"] == ORIGIN
    assert "no effect on the server: REDIS_URI, BG_JOB_ISOLATED_LOOPS." in server.log


def test_the_env_file_may_set_the_default_recursion_limit(server):
    body = {"assistant_id": "endless", "input": {}}
    reply = httpx.post(f"{server.url}/runs/wait", json=body, timeout=PATIENCE)
    assert "limit of 7 " in reply.json()["__error__"]["message"]


def test_threads_are_kept_in_the_database_of_the_variable(server, database, thread):
    psycopg = pytest.importorskip("psycopg")
    with psycopg.connect(database) as connection:
        assert (thread,) in connection.execute("SELECT thread_id FROM surestep_server_threads")
    first, second = server.log.splitlines()[:2]
    assert "Postgres" in first and "DATABASE_URI" in first
    assert "DATABASE_URL is not used" in second
