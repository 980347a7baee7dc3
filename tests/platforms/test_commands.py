"""The demo and the commands, each in a process whose output is redirected.

These need no extra and no fixture, so that they can run on a bare install on any platform.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

APP = """
import sys
from typing import TypedDict

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, StateGraph

class State(TypedDict):
    text: str

builder = StateGraph(State).add_edge(START, "greet 👋")
builder.add_node("greet 👋", lambda state: {"text": "héllo 🌍"})
builder.add_node("lost 🧭", lambda state: None)

if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
        builder.compile(saver).invoke({"text": ""}, {"configurable": {"thread_id": "t 🧵"}})
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Zoë's files"
    folder.mkdir()
    (folder / "app.py").write_text(APP, encoding="utf-8")
    return folder


@pytest.fixture
def python(folder):
    def run(*arguments, status=0):
        # Windows gives a pipe this encoding in western Europe and the Americas.
        env = os.environ | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=env, input=b"", capture_output=True)
        assert done.returncode == status, done.stderr
        return (done.stdout or done.stderr).decode("utf-8")

    return run


@pytest.fixture
def surestep(python):
    return lambda *arguments, **options: python("-m", "surestep", *arguments, **options)


def test_demo_runs(python):
    assert "is live" in python(Path(__file__).parents[2] / "examples" / "demo.py")


def test_run_keeps_arguments_and_the_exit_status(folder, surestep):
    (folder / "my script.py").write_text(
        "import json, sys, langgraph.graph\n"
        "print(json.dumps([langgraph.graph.StateGraph.__module__, *sys.argv[1:]]))\n"
        "sys.exit(7)"
    )
    arguments = ["two words", 'a "quote"', "", "C:\\folder\\", "🌍"]
    module, *received = json.loads(surestep("run", "my script.py", *arguments, status=7))
    assert module.startswith("surestep.")
    assert received == arguments


def test_draw_and_check_take_a_full_path_and_print_any_character(folder, surestep):
    target = f"{folder / 'app.py'}:builder"
    assert "__start__ --> greet" in surestep("draw", target)
    assert "lost 🧭" in surestep("check", target, status=1)


def test_threads_are_listed_and_removed(folder, python, surestep):
    database = folder / "données.db"
    python("app.py", database)
    assert "t 🧵" in surestep("threads", database)
    assert "héllo 🌍" in surestep("history", database, "t 🧵")
    assert "deleted" in surestep("prune", database, "t 🧵", "--delete")
    assert json.loads(surestep("threads", database, "--json")) == []


@pytest.mark.parametrize(
    ("package", "extra", "arguments"),
    [
        ("starlette", "server", ["serve", "app.py:builder"]),
        ("temporalio", "fleet", ["fleet"]),
        ("temporalio", "fleet", ["worker"]),
        ("ormsgpack", "migrate", ["migrate", "old.db", "new.db"]),
        ("grandalf", "draw", ["draw", "app.py:builder", "--ascii"]),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(surestep, package, extra, arguments):
    if find_spec(package):
        pytest.skip("The extra is installed.")
    assert f"surestep[{extra}]" in surestep(*arguments, status=2)
