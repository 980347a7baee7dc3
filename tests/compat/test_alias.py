"""The alias, and the ways to install it. Each test has a process of its own."""

import signal
import socket
import subprocess
import sys
import textwrap
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.fake_services import child_env, wait_until
from tests.support.type_checking import CHECKERS, complaints

INSTALL = "import surestep.compat; surestep.compat.install()\n"
ENGINE = "__import__('langgraph.graph').graph.StateGraph.__module__.partition('.')[0]"
RUN = [sys.executable, "-m", "surestep", "run"]


@pytest.fixture
def run(tmp_path):
    def run(*command, files=(), status=0, **environment):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        env = child_env(**environment)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture(params=["with LangGraph", "without"])
def check(request, run, bare_python):
    python = bare_python if request.param == "without" else sys.executable
    return lambda code, **options: run(python, "-c", INSTALL + textwrap.dedent(code), **options)


def test_both_names_give_the_same_modules(check):
    check("""
        import importlib.metadata, pickle, sys
        surestep.compat.install()
        import langgraph.graph.state, surestep.graph.state, surestep.checkpoint.sqlite.aio
        from langgraph.checkpoint import sqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        from langgraph.version import __version__

        assert langgraph.graph is surestep.graph and langgraph.graph.state is surestep.graph.state
        assert sqlite is surestep.checkpoint.sqlite
        assert AsyncSqliteSaver is sqlite.aio.AsyncSqliteSaver
        assert surestep.graph.__spec__.name == surestep.graph.__name__ == "surestep.graph"
        assert pickle.loads(b"clanggraph.types\\nSend\\n.") is surestep.types.Send
        assert sum("surestep" in type(finder).__module__ for finder in sys.meta_path) == 1
        assert __version__ == importlib.metadata.version("langgraph") == "1.3.6"
        assert importlib.util.find_spec("langgraph.nonsense") is None
    """)


def test_other_distributions_are_found_but_do_not_replace_ours(check, tmp_path):
    files = {
        "extra/langgraph/checkpoint/fancy/__init__.py": "from .saver import Base",
        "extra/langgraph/checkpoint/fancy/saver.py": (
            "from langgraph.checkpoint.base import BaseCheckpointSaver as Base"
        ),
        "extra/langgraph/store/fancy.py": "",
        "extra/langgraph/checkpoint/memory/__init__.py": "raise AssertionError",
    }
    code = """
        from langgraph.checkpoint import fancy, memory
        import langgraph.store.fancy
        assert fancy.Base.__module__.startswith("surestep.") and memory.InMemorySaver
    """
    check(code, files=files, PYTHONPATH=str(tmp_path / "extra"))


def test_what_the_redis_saver_and_the_mongodb_store_reach_for(run):
    code = """
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
        from langgraph.store.base.embed import get_text_at_path

        message, call = AIMessage("hi", id="1"), {"lc": 2, "id": ["os", "getcwd"]}
        assert JsonPlusSerializer()._reviver(message.to_json()) == message
        assert JsonPlusSerializer()._reviver(call) is call
        assert get_text_at_path({"a": {"b": "c"}}, "a.b") == ["c"]
    """
    run(sys.executable, "-c", INSTALL + textwrap.dedent(code))


def test_the_platforms_client_is_the_real_one_if_it_is_installed(run, bare_python):
    code = INSTALL + "from langgraph_sdk.client import get_client; print(get_client.__module__)"
    assert run(sys.executable, "-c", code).startswith("langgraph_sdk.")
    error = run(bare_python, "-c", code + "; get_client()", status=1)
    assert "Install langgraph-sdk" in error


def test_importing_installs_nothing_and_installing_late_is_refused(run):
    code = f"import surestep.compat; assert {ENGINE} == 'langgraph'; surestep.compat.install()"
    assert "LangGraph has already been imported" in run(sys.executable, "-c", code, status=1)


@pytest.mark.parametrize(("children", "engine"), [(True, "surestep"), (False, "langgraph")])
def test_children_inherit_the_alias(run, children, engine):
    code = f"""
        import os, subprocess, sys, surestep.compat
        for _ in range(2):
            surestep.compat.install(children={children})
        assert os.environ["PYTHONPATH"].split(os.pathsep)[{int(children)}:] == ["mine"]
        subprocess.run([sys.executable, "-c", "print({ENGINE})"])
    """
    assert run(sys.executable, "-c", textwrap.dedent(code), PYTHONPATH="mine").strip() == engine


def packages_of(python):
    return next(Path(python).parents[1].glob("lib/*/site-packages"))


def test_one_command_switches_an_environment_and_another_switches_it_back(run, own_python):
    alias = own_python, "-m", "surestep", "alias"
    engine = own_python, "-I", "-c", f"print({ENGINE})"  # -I makes Python ignore PYTHONPATH.
    before = sorted(packages_of(own_python).iterdir())
    run(*alias, "status", status=1)
    assert "Restart" in run(*alias, "on")
    assert "is on" in run(*alias, "on") == run(*alias, "status")
    assert run(*engine) == "surestep\n"
    loaded = run(own_python, "-c", "import sys; print(*sys.modules)").split()
    assert "surestep.compat" in loaded and "typing" not in loaded
    assert "is off" in run(*alias, "off")
    assert run(*engine) == "langgraph\n"
    assert sorted(packages_of(own_python).iterdir()) == before


def test_another_packages_stubs_are_left_alone(run, own_python):
    theirs = packages_of(own_python) / "langgraph-stubs"
    theirs.mkdir()
    assert "another package's" in run(own_python, "-m", "surestep", "alias", "on", status=2)
    assert "is off" in run(own_python, "-m", "surestep", "alias", "off")
    assert theirs.is_dir()


TYPED_AGENT = """
    # pyright: reportUnnecessaryTypeIgnoreComment=error
    from langchain.agents import create_agent
    from langgraph.checkpoint.mongodb import MongoDBSaver
    from langgraph.graph import MessageGraph
    from langgraph.graph.state import RunnableConfig
    from langgraph.store.memory import InMemoryStore
    from surestep.checkpoint.memory import InMemorySaver
    from surestep.pregel import Pregel

    def build(other: MongoDBSaver, config: RunnableConfig, old: MessageGraph) -> None:
        create_agent("model", checkpointer=other)
        agent = create_agent("model", checkpointer=InMemorySaver(), store=InMemoryStore())
        Pregel.get_state(agent, config)
        create_agent("model", checkpointer=InMemoryStore())  # type: ignore
"""


def test_type_checkers_follow_the_environments_alias(run, own_python, tmp_path):
    run(own_python, "-m", "surestep", "alias", "on", files={"agent.py": TYPED_AGENT})
    for checker in CHECKERS:
        assert complaints(checker, ["agent.py"], tmp_path, own_python) == ""


def test_the_pytest_plugin_comes_before_conftest(run):
    files = {
        "conftest.py": "import langgraph.graph",
        "test_it.py": f"def test_it(): assert {ENGINE} == 'surestep'",
    }
    command = sys.executable, "-m", "pytest", "-p", "surestep.compat"
    assert "1 passed" in run(*command, files=files, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def test_run_is_python_with_the_alias_in_every_process(run, tmp_path):
    files = {
        "own/sitecustomize.py": "MINE = True",
        "app/helper.py": f"def engine(): return {ENGINE}",
        "app/main.py": """
            import multiprocessing, sitecustomize, sys
            from helper import engine

            if __name__ == "__main__":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    seen = engine(), pool.apply(engine), sitecustomize.MINE, *sys.argv
                sys.exit(" ".join(map(str, seen)))
        """,
    }
    words = "app/main.py", "-m", "--help", "--", "x"
    output = run(*RUN, *words, files=files, status=1, PYTHONPATH=str(tmp_path / "own"))
    assert output.split() == ["surestep", "surestep", "True", *words]


def test_run_a_module(run):
    files = {"show.py": "import sys; print(*sys.argv[1:])"}
    assert run(*RUN, "-m", "show", "-h", "--", "x", files=files) == "-h -- x\n"
    assert "put -m before it" in run(*RUN, "show", status=2)
    assert "Name a program" in run(*RUN, status=2)


def test_run_uvicorn_with_workers(tmp_path):
    (tmp_path / "app.py").write_text(
        "async def api(scope, receive, send):\n"
        "    await send({'type': 'http.response.start', 'status': 200})\n"
        f"    await send({{'type': 'http.response.body', 'body': {ENGINE}.encode()}})\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    options = "--host", "127.0.0.1", "--port", port, "--workers", "2", "--lifespan", "off"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask():
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}") as response:
            return response.read()

    command = [*RUN, "-m", "uvicorn", "app:api", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=child_env()) as server:
        try:
            assert wait_until(ask, "an answer", 60) == b"surestep"
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
