"""The examples and LangChain's agents pass every check, with a real client and a fake model."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from surestep.testing import check_determinism, check_graph, check_recovery
from tests.support.fake_services import Reply
from tests.support.model_server import api  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
CALLS = {
    "refund_order": [("refund_order", {"order_id": order}) for order in ("A1", "B2")],
    "transport": [(name, {"job": "Ghent"}) for name in ("transport", "lodging")],
    "train_fare": [("train_fare", {"city": "Ghent"})],
    "weather": [("weather", {"city": city}) for city in ("Ghent", "Lyon")],
}


def model(request):
    """Answer from the conversation alone, as a fake must if a run is to be repeated."""
    known = [name for name in request.tools if name in CALLS]
    if known and "tool" not in request.roles:
        return Reply(tool_calls=CALLS[known[0]])
    return f"One, after {len(request.messages)}.\nTwo."


@pytest.mark.parametrize(
    ("name", "input", "answers"),
    [
        ("approval_agent", {"messages": ["Refund both"]}, [True, False]),
        ("demo", {"version": "2.0"}, [True]),
        ("map_reduce_research", {"topic": "tides"}, []),
        ("supervisor_team", {"messages": ["Price a trip"]}, []),
    ],
)
def test_examples(name, input, answers, api, monkeypatch):  # noqa: F811
    monkeypatch.syspath_prepend(EXAMPLES)
    api.play(model)
    graph = importlib.import_module(name).build_graph()
    findings = check_graph(graph)
    assert (findings, findings.unchecked) == ([], [])
    assert check_determinism(graph, input, answers=answers, max_orders=2).orders == 2
    assert check_recovery(graph, input, answers=answers, max_crashes=5).unanswered == ()


AGENT = """
import surestep.compat

surestep.compat.install()

from langchain.agents import create_agent, middleware as m
from langchain_openai import ChatOpenAI

from surestep.testing import check_determinism, check_graph, check_recovery


def weather(city: str) -> str:
    "Tell the weather."
    return f"Rain in {city}"


model = ChatOpenAI(model="gpt-4o-mini")
usual = [
    m.HumanInTheLoopMiddleware({"weather": True}),
    m.ModelCallLimitMiddleware(run_limit=5),
    m.ToolCallLimitMiddleware(run_limit=5),
    m.SummarizationMiddleware(model, trigger=("messages", 50)),
    m.TodoListMiddleware(),
    m.PIIMiddleware("email"),
    m.ToolRetryMiddleware(),
    m.ContextEditingMiddleware(),
]
approval = {"decisions": [{"type": "approve"}] * 2}
input = {"messages": ["I am ana@example.com. Is it dry?"]}
for tools, middleware, answers in ([], [], []), ([weather], [], []), ([weather], usual, [approval]):
    agent = create_agent(model, tools, middleware=middleware)
    findings = check_graph(agent)
    assert (findings, findings.unchecked) == ([], []), (findings, findings.unchecked)
    assert check_determinism(agent, input, answers=answers).exhaustive
    assert check_recovery(agent, input, answers=answers, max_crashes=12).unanswered == ()
"""


def test_create_agent(api):  # noqa: F811
    api.play(model)
    done = subprocess.run([sys.executable, "-c", AGENT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
