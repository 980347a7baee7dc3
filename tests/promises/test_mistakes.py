"""Mistakes are reported. Each docstring is a promise."""

import traceback
from typing import TYPE_CHECKING, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import END
from tests.support.promises import Box, Log, in_sequence, logs, notices, thread

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig


def test_misspelt_state_key_is_reported(caplog):
    """An update to a misspelt key is still ignored, but a warning names the key."""

    class State(TypedDict, total=False):
        topic: str
        summary: str

    with notices(caplog) as texts:
        graph = in_sequence(State, write=lambda state: {"sumary": "short"}).compile()
        assert graph.invoke({"topic": "tides"}) == {"topic": "tides"}
    assert any("sumary" in text for text in texts)


def test_misspelt_breakpoint_is_reported(caplog):
    """A breakpoint passed to invoke that names no node draws a warning or an error naming it."""
    graph = in_sequence(Log, publish=logs("published")).compile(InMemorySaver())

    with notices(caplog) as texts:
        try:
            graph.invoke({}, thread(), interrupt_before=["pubilsh"])
        except ValueError as error:
            texts.append(str(error))
    assert any("pubilsh" in text for text in texts)


def test_unmapped_route_error_lists_the_choices():
    """When a router returns a label its path map lacks, the error gives it and the valid ones."""
    builder = in_sequence(Log, triage=logs("triage")).add_node("pay", logs("pay"))
    builder.add_conditional_edges(
        "triage", lambda state: "refnud", {"refund": "pay", "dismiss": END}
    )

    with pytest.raises(Exception) as raised:
        builder.compile().invoke({})
    message = "".join(traceback.format_exception_only(raised.value))
    assert [w for w in ("triage", "refnud", "refund", "dismiss") if w not in message] == []


def test_injection_works_with_postponed_annotations():
    """Injected node parameters are supplied when annotated with a string such as 'X | None'."""

    def node(state, config: "RunnableConfig | None" = None):
        return {"value": config and config["configurable"]["locale"]}

    graph = in_sequence(Box, node=node).compile()
    assert graph.invoke({}, {"configurable": {"locale": "fi"}}) == {"value": "fi"}
