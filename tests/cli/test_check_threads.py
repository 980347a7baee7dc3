"""``surestep check-threads``."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.cli import check_threads, main
from surestep.cli._load import load_graph
from surestep.errors import InvalidUpdateError
from surestep.testing._deploy.replaying import Replayer
from surestep.testing._deploy.threads import Checker
from tests.support.driving import Thread, examples, ways
from tests.support.graphs import thread
from tests.support.programs import editing, programs
from tests.support.serving import Server

KEY = "0123456789abcdef"
SHOP = """
import operator, random, socket
from dataclasses import dataclass
from typing import Annotated, TypedDict
from pydantic import BaseModel
from surestep.graph import END, START, StateGraph
from surestep.types import interrupt

@dataclass
class Card:
    number: int

class State(TypedDict, total=False):
    total: int
    card: Card
    log: Annotated[list, operator.add]

def triage(state):
    print("RAN")
    return {"log": ["triaged"], "card": Card(1)}

def route(state):
    return "pay" if state["total"] < 20 else "review"

def ask(state):
    return {"log": [interrupt("Pay?")]}

def pay(state):
    return {"log": ["paid"]}

review = StateGraph(State).add_node("ask", ask).add_edge(START, "ask").compile()
builder = StateGraph(State).add_node(triage).add_node("review", review).add_node(pay)
builder.add_edge(START, "triage").add_conditional_edges("triage", route).add_edge("review", "pay")
graph = builder.compile()
"""


class Shop:
    """A program with a finished thread, ``small``, and a paused one, ``large``."""

    def __init__(self, folder, capsys):
        self.file, self.db, self._capsys = folder / "shop.py", str(folder / "shop.db"), capsys

    def deploy(self, *changes):
        source = SHOP
        for old, new in changes:
            assert old in source
            source = source.replace(old, new)
        self.file.write_text(source)
        sys.modules.pop("shop", None)
        sys.modules["linecache"].clearcache()

    def fill(self, saver, *changes):
        self.deploy(*changes)
        with saver:
            graph = load_graph(f"{self.file}:graph").copy({"checkpointer": saver})
            graph.invoke({"total": 10}, thread("small", customer="ana"))
            graph.invoke({"total": 50}, thread("large"))

    def check(self, *changes, options=("--json",)):
        self.deploy(*changes)
        self._capsys.readouterr()
        status = main(["check-threads", f"{self.file}:graph", self.db, *options])
        out, err = self._capsys.readouterr()
        assert "RAN" not in out + err
        return status, json.loads(out) if "--json" in options else out + err


@pytest.fixture
def shop(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("LANGGRAPH_AES_KEY", raising=False)
    yield Shop(tmp_path, capsys)
    sys.modules.pop("shop", None)


ROUTE = 'return "pay" if state["total"] < 20 else "review"'
DEPLOYS = {
    "a renamed node": (
        [('"review"', '"approve"')],
        {
            "large stuck It waits to run node 'review'",
            "large changed After 'triage' it went to 'review'",
            "large unchecked Inside 'review': It waits in a graph",
        },
    ),
    "a renamed node in a subgraph": (
        [('"ask"', '"confirm"')],
        {
            "large stuck Inside 'review': It waits to run node 'ask'",
            "large changed Inside 'review': After START",
        },
    ),
    "a renamed class": (
        [("Card", "Payment")],
        {f"{it} stuck The value of 'card' cannot" for it in ("small", "large")}
        | {f"{it} changed An earlier checkpoint" for it in ("small", "large")}
        | {
            "large stuck Inside 'review': The value of 'card'",
            "large changed Inside 'review': An earlier",
        },
    ),
    "a key that a waiting node now needs": (
        [
            ('interrupt("Pay?")', 'interrupt(state["limit"])'),
            ("total: int", "total: int\n    limit: int"),
        ],
        {"large stuck Inside 'review': Node 'ask' reads state['limit']"},
    ),
    "a key that it may need": (
        [('interrupt("Pay?")', 'interrupt("limit" in state and state["limit"])')],
        set(),
    ),
    "a required field": (
        [("def ask(state)", "class Asked(BaseModel):\n    limit: int\n\ndef ask(state: Asked)")],
        {"large stuck Inside 'review': The state does not fit node 'ask'"},
    ),
    "a question that has gone": (
        [('interrupt("Pay?")', "True")],
        {"large changed Inside 'review': Node 'ask' no longer calls interrupt()"},
    ),
    "another threshold": (
        [("< 20", "< 5")],
        {"small changed After 'triage' it went to 'pay', and would now go to 'review'"},
    ),
    "an async router that ends the run": (
        [
            ("def route(state)", "async def route(state, config)"),
            ('"pay" if', 'END if config["configurable"].get("customer") and'),
        ],
        {"small changed After 'triage' it went to 'pay', and would now go to END"},
    ),
    "a router that fails": (
        [("< 20", '< 20 and state["vip"]')],
        {"small changed The step of 'triage' would now fail"},
    ),
    "another reducer": (
        [("operator.add]", "lambda old, new: new + old]")],
        {"small changed The writes to 'log' would now be merged into another value"},
    ),
    "a router of chance": ([(ROUTE, 'return random.choice(["pay", "review"])')], set()),
    "a router that reads the context": (
        [("def route(state)", "def route(state, runtime)")],
        {f"{it} unchecked The router after 'triage' may read" for it in ("small", "large")},
    ),
}


@pytest.mark.parametrize("name", DEPLOYS)
def test_deploys(shop, name):
    changes, expected = DEPLOYS[name]
    shop.fill(SqliteSaver(shop.db))
    status, report = shop.check(*changes)
    found = [f"{it['thread_id']} {it['verdict']} {it['reason']}" for it in report["problems"]]
    assert {next(filter(it.startswith, expected), it) for it in found} == expected
    assert status == any(" stuck " in it for it in expected)


def test_the_summary_and_the_options(shop, monkeypatch):
    shop.fill(SqliteSaver(shop.db))
    monkeypatch.setattr(check_threads, "_PAGE", 1)
    assert shop.check(options=()) == (
        0,
        "Checked 2 threads: 0 cannot go on, 0 would differ, 0 not fully checked.\n",
    )
    status, printed = shop.check(("operator.add]", "lambda a, b: b + a]"), options=["--strict"])
    assert (
        status == 1
        and "1 thread: small (finished)\n    state['log'][0] became 'triaged'" in printed
    )
    _, report = shop.check(('"ask"', '"confirm"'), options=["--json", "--no-history"])
    assert [(it["status"], it["verdict"]) for it in report["problems"]] == [("paused", "stuck")]
    assert shop.check(options=["--json", "--metadata", "customer=ana"])[1]["counts"]["threads"] == 1


def test_a_check_of_no_thread_does_not_pass(shop, tmp_path, capsys):
    def error_of(code, *options):
        assert main(["check-threads", code, shop.db, *options]) == 2
        return capsys.readouterr().err

    shop.fill(SqliteSaver(shop.db))
    assert "No thread has that" in error_of(f"{shop.file}:graph", "--metadata", "customer=bo")
    assert "or as app.py:graph" in error_of(str(shop.file))
    project = tmp_path / "langgraph.json"
    project.write_text(json.dumps({"graphs": {"shop": "./shop.py:graph"}}))
    command = [sys.executable, "-m", "surestep", "check-threads", project, shop.db]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "No thread has a graph_id" in done.stderr


def test_a_router_is_kept_off_the_network(shop):
    shop.fill(SqliteSaver(shop.db))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        _, report = shop.check((ROUTE, f"socket.create_connection({listener.getsockname()})"))
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert {it["reason"] for it in report["problems"]} == {
        "The router after 'triage' uses the network."
    }


def test_a_change_in_place_is_not_taken_for_a_new_reducer(shop):
    edit = "def pay(state):", 'def pay(state):\n    state["log"].append("edited")'
    shop.fill(SqliteSaver(shop.db), edit)
    assert [it["verdict"] for it in shop.check(edit)[1]["problems"]] == ["unchecked"]


def test_encrypted_threads(shop, monkeypatch):
    shop.fill(
        SqliteSaver(shop.db, serde=EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode()))
    )
    assert shop.check()[1]["counts"]["stuck"] == 2
    monkeypatch.setenv("LANGGRAPH_AES_KEY", KEY)
    assert shop.check() == (
        0,
        {"problems": [], "counts": {"threads": 2, "stuck": 0, "changed": 0, "unchecked": 0}},
    )


def test_an_old_database_is_not_upgraded(shop):
    shutil.copy(Path(__file__).parents[1] / "storage/savers/fixtures/format-1.db", shop.db)
    before = Path(shop.db).read_bytes()
    assert shop.check()[1]["counts"]["threads"]
    assert Path(shop.db).read_bytes() == before


def test_postgres_needs_no_right_to_write(shop, postgres_url):
    shop.fill(PostgresSaver(postgres_url))
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(f'ALTER DATABASE "{name}" SET default_transaction_read_only = on')
    shop.db = postgres_url
    assert shop.check(("< 20", "< 5"))[1]["counts"] == {
        "threads": 2,
        "stuck": 0,
        "changed": 1,
        "unchecked": 0,
    }


def test_a_servers_database(shop, tmp_path):
    def check(graphs):
        project.write_text(json.dumps({"graphs": graphs, "env": {"LANGGRAPH_AES_KEY": KEY}}))
        command = [sys.executable, "-m", "surestep", "check-threads", project, shop.db]
        return subprocess.run(command, capture_output=True, text=True)

    factory = (
        "graph = builder.compile()",
        "graph = builder\nasync def make(config):\n    return review",
    )
    shop.deploy(("from surestep", "from langgraph"), factory)
    project, graphs = (
        tmp_path / "langgraph.json",
        {"shop": "./shop.py:graph", "review": "./shop.py:make"},
    )
    assert "There is no file" in check(graphs).stderr
    with Server(tmp_path, "--config", project, "--db", shop.db) as server:
        client = server.client()
        for name in graphs:
            client.runs.wait(client.threads.create()["thread_id"], name, input={"total": 50})
        assert check(graphs).stdout.startswith(
            "Checked 2 threads: 0 cannot go on, 0 would differ, 0 not"
        )
    done = check({"shop": graphs["shop"]})
    assert done.returncode == 1 and "The project has no graph 'review'" in done.stdout


@examples(60)
@given(programs() | editing(programs(max_depth=0)), ways(), st.integers(1, 4))
def test_the_same_code_raises_no_alarm(program, way, runs):
    with Thread(program, way) as driven, Replayer.open() as replayer:
        with suppress(InvalidUpdateError):
            for _ in range(runs):
                driven.send(driven.next_input())
        graph = driven.graph
        report = Checker(graph.checkpointer, {None: graph}, replayer, bool).check(
            driven.config["configurable"]["thread_id"]
        )
    problems = [it for it in report.problems.values() if it.verdict != "unchecked"]
    assert [it for it in problems if "InvalidUpdateError" not in it.detail] == []
