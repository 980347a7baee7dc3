"""A sync router stays on the event loop only where no code of the user's can run."""

import collections
import dataclasses
import functools
import time

import pytest
from langchain_core.messages import AIMessage

from surestep._core.harmless import harmless_check
from surestep.graph import END
from surestep.prebuilt import tools_condition

LIMIT = 3


@dataclasses.dataclass
class Plain:
    n: int = 1


class Row:
    """Anything that is done to it could be a database query."""

    @property
    def status(self):
        raise AssertionError

    __eq__ = __bool__ = __len__ = __getitem__ = __getattr__ = status.fget


def last_message(state):
    messages = state["messages"]
    last = messages[-1]
    if last.tool_calls:
        return "tools"
    return END


def under(limit):
    return lambda state: state["n"] < limit


def renames(state):
    value = state["n"]
    value = state["row"]
    return value.status


def compares_variables(state):
    count = state["n"]
    limit = state["plain"].n
    return "a" if count < limit else "b"


def by_match(state):
    match state["n"]:
        case 1 | 2:
            return "a"
        case _:
            return END


def compares_a_row(state):
    count = state["n"]
    row = state["row"]
    return count < row


def swaps(state):
    count, row = state["n"], state["row"]
    count, row = row, count
    return count.status


def spins(state):
    while state["n"]:
        pass


def catches(state):
    try:
        return state["missing"]
    except KeyError:
        return state["row"].status


# Its jumps are too long for one instruction, and the last statements share a line.
LONG = "def long(state):\n if state['n']:\n" + "  if state['n'] == 2: return 'a'\n" * 40
exec(LONG + " count = state['n']; return count > 1", long := {})

STATE = {"n": 1, "log": [], "messages": [AIMessage("")], "row": Row(), "plain": Plain()}


@pytest.mark.parametrize(
    "router",
    [
        lambda state: "a" if state["n"] + 1 > LIMIT else END,
        lambda state: len(state["log"]) > 3,
        lambda state: state.get("missing", "") in ("a", "b"),
        lambda state: ["a", "b"] if not state["log"] else state["plain"].n,
        lambda state: 0 < state["n"] <= LIMIT,
        lambda state: END if state.get("error") is None else "retry",
        lambda state: "a" if state["log"] and state["n"] in {1, 2} else "b",
        lambda state: ("even", "odd")[state["n"] % 2],
        compares_variables,
        by_match,
        long["long"],
        last_message,
        under(3),
        tools_condition,
    ],
)
def test_router_that_only_compares_plain_values_is_harmless(router):
    assert harmless_check(router)(STATE)


@pytest.mark.parametrize(
    "router",
    [
        lambda state: time.sleep(1),
        lambda state: state["row"].status,
        lambda state: state["row"].anything,
        lambda state: state["row"]["column"],
        lambda state: state["row"].get("/next"),
        lambda state: state["row"] == 1,
        lambda state: "a" if state["row"] else "b",
        lambda state: len(state["row"]),
        lambda state: (state["row"] if state["n"] else state["log"])[0],
        lambda state: state[state["n"]],
        lambda state: 1 in state["messages"],
        lambda state: [item for item in state["log"]],  # noqa: C416
        lambda *arguments: "a",
        functools.partial(last_message),
        lambda state: state["row"][state["n"]],
        lambda state: state["row"][:1],
        lambda state: ("a", "b")[state["row"]],
        lambda state: state["row"] or "a",
        lambda state: not state["row"],
        lambda state: f"{state['row']}",
        lambda state: [*state["row"]],
        compares_a_row,
        swaps,
        spins,
        catches,
        renames,
        under(Row()),
    ],
)
def test_any_other_router_may_block(router):
    assert not harmless_check(router)(STATE)


def test_the_same_router_is_judged_by_what_it_is_given():
    check = harmless_check(lambda state: state["n"] > 1)
    assert check({"n": 2})
    assert not check({"n": Row()})
    assert not check(collections.defaultdict(Row))
    assert not harmless_check(tools_condition)(Row())
    assert not harmless_check(tools_condition)({"messages": [Row()]})
