"""The played model keeps to what each provider's client asks of it, and no request is sent."""

import datetime
import enum
import socket
import subprocess
import sys
import uuid
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from surestep.testing import check_properties
from surestep.testing._properties.schemas import Stock
from tests.support.driving import examples
from tests.support.graphs_to_check import wire


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Part(BaseModel):
    name: str = Field(min_length=5, max_length=8)
    parts: list["Part"] = []


class Order(BaseModel):
    """Place an order."""

    size: Size
    count: int = Field(gt=3, le=40, multiple_of=4)
    share: float = Field(gt=0, lt=0.1)
    code: str = Field(pattern=r"^[A-Z]{2}\d$")
    id: uuid.UUID
    due: datetime.datetime | datetime.date | None
    kind: Literal["order"]
    place: tuple[int, bool]
    tags: set[str] = Field(min_length=1)
    prices: dict[str, float]
    part: Part | None = None


@examples(40)
@given(Stock(st.sampled_from(["", "a text"]), [1, 2]).fitting(Order.model_json_schema()))
def test_values_fit_their_schema(value):
    Order.model_validate(value)


class Grade(BaseModel):
    """Grade a text."""

    score: Literal["good", "bad"]
    reasons: list[str]


class Skip(BaseModel):
    """Do nothing."""


@pytest.fixture(scope="module")
def url():
    """A listener that nobody must reach."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (ChatOpenAI, "gpt-4o"),
        (ChatAnthropic, "claude-sonnet-4-5"),
        (ChatGoogleGenerativeAI, "gemini-2.5-pro"),
    ],
)
def test_each_providers_options(kind, name, url):
    model, tools = kind(model=name, api_key="unused", base_url=url), [Grade, Skip]
    serial = {} if kind is ChatGoogleGenerativeAI else {"parallel_tool_calls": False}
    structured = [
        model.with_structured_output(Grade, method=it) for it in ("json_schema", "function_calling")
    ]
    free, forced = model.bind_tools(tools), model.bind_tools(tools, tool_choice="any", **serial)
    named = model.bind_tools(tools, tool_choice="Grade")
    counts = set()

    def node(state):
        counts.add(len(free.invoke("Hi").tool_calls))
        assert all(type(it.invoke("Hi")) is Grade for it in structured)
        assert len(forced.invoke("Hi").tool_calls) in ([1] if serial else [1, 2, 3])
        [call] = named.invoke("Hi").tool_calls
        Grade(**call["args"])

    graph = wire("START>a", a=node).compile()
    without = ["malformed calls", "model errors", "crashes", "stops"]
    check_properties(graph, {}, without=without, max_stories=25, reset=lambda: None)
    assert {0, 1} < counts


AGENT = """
import sys
import surestep.compat

surestep.compat.install()

from langchain.agents import create_agent, middleware as m
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from surestep.testing import check_properties


def refund(order: str) -> str:
    "Pay an order back."
    sys.exit("The tool was run.")


class Reply(BaseModel):
    text: str


def answers(request):
    count = len(request["action_requests"])
    return [{"decisions": [{"type": kind}] * count} for kind in ("approve", "reject")]


def approved_first(story):
    for call in story.tool_calls("refund"):
        assert any("approve" in str(it.value) for it in story.before(call).answers)


model = ChatOpenAI(model="gpt-4o", api_key="unused", base_url=sys.argv[1])
middleware = [m.HumanInTheLoopMiddleware({"refund": True}), m.ToolRetryMiddleware()]
output = ProviderStrategy(Reply)
agent = create_agent(model, [refund], middleware=middleware, response_format=output)
report = check_properties(
    agent, {"messages": ["Hi"]}, approved_first, answers=answers, max_stories=30, max_turns=8,
    without=["malformed calls"],
)
assert report.unreached_nodes == ()
"""


def test_create_agent(url):
    done = subprocess.run([sys.executable, "-c", AGENT, url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
