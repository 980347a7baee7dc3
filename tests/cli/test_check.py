"""``surestep check``."""

import subprocess
import sys
import uuid

import pytest

from surestep.cli import main
from tests.spec.conftest import tlc  # noqa: F401

HEADER = """
from typing import Literal
from surestep.graph import END, START
from surestep.types import Command, Send
from tests.support.graphs_to_check import nothing, wire

def one(state) -> str:
    return f"{state['kind']}"
"""
SHOP = """
graph = wire("START>triage approve>pay>receipt", refuse=nothing)
graph.add_conditional_edges("triage", one, {})
"""


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(source, *options):
        path = tmp_path / f"app_{uuid.uuid4().hex}.py"
        path.write_text(HEADER + source, "utf-8")
        status = main(["check", f"{path}:graph", *options])
        return status, "".join(capsys.readouterr())

    return run


def test_findings_set_the_status(check):
    status, printed = check(SHOP.format(["approve"]))
    assert status == 1
    assert "unreachable: No path leads from START to 'refuse'" in printed
    assert printed.endswith("1 fault found.\n")


def test_what_was_not_checked_is_printed_but_passes(check):
    status, printed = check(SHOP.format(None))
    assert status == 0
    assert "not checked: The targets of router 'one' after 'triage'" in printed


def test_it_needs_no_hypothesis(tmp_path):
    (tmp_path / "app.py").write_text(
        "from surestep.graph import START, StateGraph\n"
        "graph = StateGraph(dict).add_node('a', print).add_edge(START, 'a').compile()\n"
    )
    script = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "from surestep.cli import main; assert main(['check', 'app.py:graph']) == 0\n"
        "from surestep.testing import check_reducers; check_reducers(dict)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"no faults found" in done.stdout
    assert b"surestep[testing]" in done.stderr


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--tlc", "needs a rule"),
        ("--always-before approve:pay", "Add --tlc"),
        ("--tlc --always-before aprove:pay", "no node 'aprove'. It has triage, approve"),
    ],
)
def test_bad_options(check, options, phrase):
    status, printed = check(SHOP.format(["approve", "refuse"]), *options.split())
    assert status == 2 and phrase in printed


def test_missing_java_says_how_to_get_it(check, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    status, printed = check(SHOP.format(["approve", "refuse"]), "--tlc", "--never-both=pay:refuse")
    assert status == 2 and "Install Java" in printed


RULES = "--tlc --always-before=approve:pay --always-after=pay:receipt --never-both=pay:refuse"


@pytest.mark.usefixtures("tlc")
class TestRules:
    def test_rules_that_hold(self, check):
        status, printed = check(SHOP.format(["approve", "refuse"]), *RULES.split())
        assert status == 0 and printed.count("holds on every path") == 3

    def test_rules_that_are_broken(self, check):
        source = """
graph = wire("START>triage approve>pay,receipt refuse>END")
route = lambda state: ["approve", "refuse"] if state["a"] else "pay"
graph.add_conditional_edges("triage", route, ["approve", "pay", "refuse"])
"""
        status, printed = check(source, *RULES.split())
        assert status == 1 and "3 faults" in printed
        assert "'pay' can start when 'approve' has not finished:\n" in printed
        assert "    START -> triage -> pay\n" in printed

    def test_a_rule_is_not_proved_on_a_declaration(self, check):
        source = """
def triage(state) -> Command[Literal["approve"]]:
    return Command(goto=state["kind"])
graph = wire("START>triage approve>pay", triage=triage)
"""
        status, printed = check(source, "--tlc", "--always-before=approve:pay")
        assert status == 1 and "is not proved" in printed and "`state['kind']` at" in printed
        assert check(source, "--tlc", "--always-before=triage:pay")[0] == 0

    def test_a_failure_can_skip_a_node(self, check):
        source = (
            'graph = wire("START>lock>work>unlock", work=(nothing, {"error_handler": nothing}))'
        )
        status, printed = check(source, "--tlc", "--always-after=lock:unlock")
        assert (
            status == 1 and "START -> lock -> work -> END\n  On this path 'work' fails" in printed
        )

    def test_names_stay_text(self, check):
        name = 'é" >> \\* ====\n(*'
        source = f"""
graph = wire("START>a approve>pay").add_node({name!r}, nothing).add_edge({name!r}, "pay")
graph.add_conditional_edges("a", one, [{name!r}, "approve"])
"""
        status, printed = check(source, "--tlc", "--always-before=approve:pay")
        assert status == 1 and f"START -> a -> {name} -> pay" in printed
