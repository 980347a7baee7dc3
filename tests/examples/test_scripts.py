"""The examples that run from a command line."""

import importlib
import threading

import pytest

from tests.support.fake_services import PATIENCE, Reply, call

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["langchain_core", "langgraph", "pydantic", "psycopg", "numpy"]))
"""


def test_demo_needs_no_extra(run, api, tmp_path):
    lines = run("demo.py", before=WITHOUT_EXTRAS)

    def count(text):
        return sum(text in line for line in lines)

    assert [count(text) for text in ("building", "testing", "passed", "is live")] == [3, 4, 3, 3]
    assert "  Ship 2.0 of api, web, worker?" in lines
    assert "  0 services were shipped a second time" in lines
    assert count("nothing; shipped api, web, worker") == 1
    assert api.requests == [] and list(tmp_path.iterdir()) == []


def test_approval_agent_asks_about_each_refund(run, api):
    refunds = [("refund_order", {"order_id": order}) for order in ("A1", "B2", "Z9")]
    api.play([call("look_up_order", order_id="A1"), Reply(tool_calls=refunds), "Just the toaster."])

    [line] = run("approval_agent.py", "Refund", "them", typed="n\ny\n")

    assert line == (
        "Refund 35 EUR for the kettle (A1)? [y/N] Refund 48 EUR for the toaster (B2)? [y/N] "
        "Just the toaster."
    )
    assert [request.last for request in api.requests[:2]] == [
        "Refund them",
        "A1: one kettle, 35 EUR",
    ]
    assert api.requests[-1].texts[-3:] == [
        "The manager declined to refund A1.",
        "Refunded 48 EUR for B2.",
        "There is no order Z9.",
    ]


def test_supervisor_team_works_in_parallel(run, api):
    both_at_work = threading.Barrier(2, timeout=PATIENCE)

    def answer(request):
        supervising = request.tools == ["transport", "lodging"]
        if request.roles[-1] == "tool":
            return "408 EUR in all." if supervising else f"It is {request.last}."
        if supervising:
            return Reply(tool_calls=[(name, {"job": f"{name} in Ghent"}) for name in request.tools])
        both_at_work.wait()
        return call(request.tools[0], city="Ghent")

    api.play(answer)

    lines = run("supervisor_team.py")

    assert lines[:2] == [
        "supervisor -> transport: transport in Ghent",
        "supervisor -> lodging: lodging in Ghent",
    ]
    assert sorted(lines[2:4]) == [
        "lodging: It is 110 EUR a night.",
        "transport: It is 39 EUR a person.",
    ]
    assert lines[4:] == ["supervisor: 408 EUR in all."]
    assert api.requests[-1].roles == ["system", "user", "assistant", "tool", "tool"]


def test_research_retries_only_the_question_that_failed(run, api):
    failures = [Reply(status=429)]

    def answer(request):
        if request.last.startswith("List"):
            return "Why?\n\n Where?\nHow?"
        if request.last.startswith("Write"):
            return "Tides are steady."
        if request.last.endswith("Why?") and failures:
            return failures.pop()
        return request.last.split()[-1].upper()

    api.play(answer)

    lines = run("map_reduce_research.py")

    assert sorted(lines[:3]) == ["Answered: How?", "Answered: Where?", "Answered: Why?"]
    assert lines[3:] == ["Tides are steady."]
    assert api.requests[-1].last.endswith("Why?\nWHY?\n\nWhere?\nWHERE?\n\nHow?\nHOW?")
    assert len(api.requests) == 6


@pytest.mark.parametrize(
    "name, nodes",
    [
        ("demo", {"check", "approve", "ship"}),
        ("approval_agent", {"agent", "tools"}),
        ("service", {"agent", "tools"}),
        ("supervisor_team", {"supervisor", "transport", "lodging"}),
        ("map_reduce_research", {"plan", "research", "write"}),
    ],
)
def test_each_example_offers_its_graph(name, nodes):
    graph = importlib.import_module(name).build_graph()

    assert graph.get_graph().nodes.keys() - {"__start__", "__end__"} == nodes
