"""``surestep threads``, ``history`` and ``prune``."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.cli import main
from surestep.graph import START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support.savers import Claim, checkpoint, latest, open_saver, thread


class State(TypedDict):
    task: str
    result: Any


def build(saver):
    @dataclass
    class Receipt:  # No command could import this.
        total: int

    def work(state):
        if state["task"] == "fail":
            raise ValueError("no stock")
        if state["task"] == "ask":
            interrupt({"approve": 30})
        return {"result": {(1, 2): Receipt(30)}}

    return StateGraph(State).add_node(work).add_edge(START, "work").compile(saver)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    sqlite = request.param == "sqlite"
    return str(tmp_path / "threads.db") if sqlite else request.getfixturevalue("postgres_url")


@pytest.fixture
def saver(database):
    with open_saver(database) as opened:
        graph = build(opened)
        graph.invoke({"task": "finish"}, thread("done"))
        graph.invoke({"task": "ask"}, thread("waiting"))
        graph.invoke({"task": "finish"}, thread("unfinished"), interrupt_before=["work"])
        with pytest.raises(ValueError):
            graph.invoke({"task": "fail"}, thread("failed"))
        yield opened


@pytest.fixture
def run(database, capsys):
    def run(command, *arguments, status=0):
        assert main([command, database, *arguments]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return run


def table(text):
    """Return the rows without their ids, times and padding."""
    text = re.sub(r"[0-9a-f-]{36}|\S+ \S+Z", "", text)
    return [" ".join(line.split()) for line in text.splitlines()]


def test_threads(saver, run):
    assert table(run("threads")) == [
        "THREAD CHECKPOINTS TIME STEP STATUS NEXT PREVIEW",
        'failed 2 0 failed work task: "fail"',
        "error: ValueError('no stock')",
        'unfinished 2 0 unfinished work task: "finish"',
        'waiting 2 0 waiting work task: "ask"',
        "asks: {approve: 30}",
        'done 3 1 done task: "finish", result: {[1, 2]: Receipt {total: 30}}',
    ]
    failed, _, waiting = run("threads", "--json", "--limit", "3")
    assert failed["errors"] == ["ValueError('no stock')"]
    assert [question["value"] for question in waiting["interrupts"]] == [{"approve": 30}]
    assert failed["created_at"][:10] == saver.get(thread("failed"))["ts"][:10]


def test_a_finished_task_is_not_next(database, run):
    builder = StateGraph(State).add_node("ask", lambda ask: interrupt("ok?") if ask else None)
    builder.add_conditional_edges(START, lambda state: [Send("ask", n % 2) for n in range(5)])
    with open_saver(database) as saver:
        builder.compile(saver).invoke({"task": "fan out"}, thread())
    assert table(run("threads"))[1:] == ['t 2 0 waiting ask x2 task: "fan out"', "asks: ok?"]


def test_history(saver, run):
    history = run("history", "done", "--json")
    assert [facts["next"] for facts in history] == [[], ["work"], ["__start__"]]
    assert history[0]["values"] == {"task": "finish", "result": {"[1, 2]": {"total": 30}}}
    assert history[0]["parent_id"] == history[1]["checkpoint_id"]
    assert history[1]["checkpoint_id"] in run("history", "done").splitlines()[2]
    assert "no thread 'absent'" in run("history", "absent", status=2)


def test_history_shows_each_change_error_and_question(saver, run):
    assert table(run("history", "done")) == [
        "CHECKPOINT TIME STEP SOURCE RAN NEXT CHANGE",
        "1 loop work result = {[1, 2]: Receipt {total: 30}}",
        '0 loop __start__ work task = "finish"',
        "-1 input __start__",
    ]
    assert table(run("history", "failed"))[2] == "error: ValueError('no stock')"
    assert table(run("history", "waiting"))[2] == "asks: {approve: 30}"


def test_threads_are_filtered_by_status_and_metadata(saver, run):
    def ids(*filters):
        return [facts["thread_id"] for facts in run("threads", "--json", *filters)]

    for name, task in ("a", "ask"), ("b", "finish"):
        build(saver).invoke({"task": task}, thread(name) | {"metadata": {"user": "ana", "tier": 2}})
    assert ids("--status", "waiting", "--status", "failed") == ["a", "failed", "waiting"]
    assert ids("--metadata", "user=ana", "--metadata", "tier=2") == ["b", "a"]
    assert ids("--metadata", "user=ana", "--status", "done", "--limit", "1") == ["b"]
    assert ids("--metadata", "user=an") == []
    build(saver).invoke(Command(resume=True), thread("a"))  # This run has no metadata.
    assert ids("--metadata", "user=ana") == ["a", "b"]


def test_a_connection_string_is_not_repeated(capsys):
    assert main(["threads", "host=localhost password=hunter2"]) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_a_table_escapes_control_characters(saver, run):
    build(saver).invoke({"task": "\x9b2J"}, thread("a\n\x1b[2J"))
    assert run("threads").splitlines()[1].startswith(r"a\n\x1b[2J ")
    assert r"\x9b2J" in run("history", "a\n\x1b[2J")


def test_encrypted_threads_are_listed_and_pruned_without_the_key(database, run):
    pytest.importorskip("Crypto")
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with open_saver(database, serde=serde) as saver:
        build(saver).invoke({"task": "ask", "result": "x" * 9000}, thread())
        assert run("history", "t").count("(sealed)") == 2
        run("prune", "t")
        [facts] = run("threads", "--json")
        assert (facts["status"], facts["checkpoints"]) == ("sealed", 1)
        assert build(saver).invoke(Command(resume=True), thread())["task"] == "ask"


def test_prune_skips_a_busy_thread(saver, run):
    session = Claim(saver, "failed")
    results = run("prune", "--all", "--json", status=1)
    session.release()
    assert [facts["result"] for facts in results] == ["busy", "pruned", "pruned", "pruned"]
    assert [facts["checkpoints"] for facts in run("threads", "--json")] == [2, 1, 1, 1]


def test_prune_deletes_only_what_it_is_asked_to(saver, run):
    old = checkpoint(n=1) | {"id": "1ee00000-0000-6000-8000-000000000000"}  # From 2023.
    saver.put(thread("old"), old, {}, {})
    assert "--all" in run("prune", "--delete", status=2)
    assert "no thread 'typo'" in run("prune", "old", "typo", "--delete", status=2)
    arguments = "--all", "--older-than", "30", "--delete", "--json"
    [planned] = run("prune", *arguments, "--dry-run")
    assert planned == {"thread_id": "old", "result": "would be deleted"}
    assert latest(saver, "old") == {"n": 1}
    assert run("prune", *arguments) == [{"thread_id": "old", "result": "deleted"}]
    assert len(run("threads", "--json")) == 4


def test_a_wrong_database_is_reported_and_not_created(database, run, tmp_path):
    for _ in range(2):
        message = run("threads", status=2)
        assert "no file" in message or "holds no threads" in message
    assert not list(tmp_path.iterdir())


def test_a_wrong_namespace_shows_the_right_ones(saver, run):
    outer = StateGraph(State).add_node("inner", build(None)).add_edge(START, "inner").compile(saver)
    outer.invoke({"task": "ask"}, thread("nested"))
    ns = outer.get_state(thread("nested")).tasks[0].state["configurable"]["checkpoint_ns"]
    assert ns in run("history", "nested", "--namespace", "inner", status=2)
    assert run("history", "nested", "--namespace", ns, "--json")[0]["next"] == ["work"]
