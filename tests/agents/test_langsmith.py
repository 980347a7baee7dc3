"""Traces as a LangSmith server receives them."""

import subprocess
import sys

import pytest

from tests.support.fake_services import FakeLangSmith, call, child_env

TRACED_PROGRAM = '''
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from surestep.graph import END, START, MessagesState, StateGraph

@tool
def square(side: int) -> int:
    """Area of a square."""
    return side * side

model = ChatOpenAI(model="local-model").bind_tools([square])

def think(state):
    return {"messages": [model.invoke(state["messages"])]}

def compute(state):
    return {"messages": [square.invoke(c) for c in state["messages"][-1].tool_calls]}

def more_to_do(state):
    return "compute" if state["messages"][-1].tool_calls else END

builder = StateGraph(MessagesState)
builder.add_node(think)
builder.add_node(compute)
builder.add_edge(START, "think")
builder.add_conditional_edges("think", more_to_do, ["compute", END])
builder.add_edge("compute", "think")
result = builder.compile().invoke({"messages": [{"role": "user", "content": "Square of 9?"}]})
print(result["messages"][-1].content)
'''


def trace(api, program):
    with FakeLangSmith() as smith:
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=child_env(
                LANGSMITH_TRACING="true",
                LANGSMITH_API_KEY="local-key",
                LANGSMITH_ENDPOINT=smith.url,
                OPENAI_API_KEY="unused",
                OPENAI_BASE_URL=api.base_url,
            ),
            capture_output=True,
            text=True,
            timeout=90,
        )
    assert done.returncode == 0, done.stderr
    assert smith.api_keys == {"local-key"}
    return smith, done.stdout.strip()


def test_langsmith_tracing_by_environment(api):
    """Two variables and no code: the program never mentions tracing or flushes it."""
    api.play([call("square", side=9), "It is 81."])
    smith, printed = trace(api, TRACED_PROGRAM)

    assert printed == "It is 81."
    (root,) = smith.children(None)
    assert root["run_type"] == "chain"
    assert root["inputs"]["messages"][0]["content"] == "Square of 9?"
    assert root["outputs"]["messages"][-1]["content"] == "It is 81."

    nodes = smith.children(root)
    assert [node["name"] for node in nodes] == ["think", "compute", "think"]
    assert [node["extra"]["metadata"]["langgraph_step"] for node in nodes] == [1, 2, 3]
    (first,), (used,), (second,) = (
        [run for run in smith.children(node) if run["run_type"] != "chain"] for node in nodes
    )
    assert [(run["run_type"], run["name"]) for run in (first, used, second)] == [
        ("llm", "ChatOpenAI"),
        ("tool", "square"),
        ("llm", "ChatOpenAI"),
    ]
    assert second["extra"]["metadata"]["langgraph_node"] == "think"
    assert second["outputs"]["llm_output"]["token_usage"]["completion_tokens"] == 3
    for run in smith.runs.values():
        assert run["trace_id"] == root["id"] and run["end_time"] and not run.get("error")


TRACEABLE_PROGRAM = """
import asyncio
from typing import TypedDict
from langsmith import traceable
from ENGINE.graph import START, StateGraph

@traceable
def helper():
    return {"n": 1}

def plain(state):
    return helper()

async def waiting(state):
    return helper()

def graph_of(node):
    builder = StateGraph(TypedDict("State", {"n": int})).add_node(node)
    return builder.add_edge(START, node.__name__).compile(name="graph")

@traceable
def job():
    graph_of(plain).invoke({"n": 0})
    asyncio.run(graph_of(plain).ainvoke({"n": 0}))
    asyncio.run(graph_of(waiting).ainvoke({"n": 0}))

job()
"""


@pytest.mark.parametrize("engine", ["surestep", "langgraph"])
def test_traceable_functions_nest_around_and_inside_a_graph(api, engine):
    smith, _ = trace(api, TRACEABLE_PROGRAM.replace("ENGINE", engine))

    def paths(parent):
        for run in smith.children(parent):
            yield from [f"{run['name']}/{rest}" for rest in paths(run)] or [run["name"]]

    assert list(paths(None)) == [f"job/graph/{n}/helper" for n in ("plain", "plain", "waiting")]
