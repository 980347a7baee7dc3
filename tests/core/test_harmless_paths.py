"""The ways in which a router that looks plain could still reach code of the user's."""

import dis
from errno import errorcode
from types import FunctionType
from typing import Any, NamedTuple

import pytest
from langchain_core.messages import HumanMessage

from surestep._core.harmless import harmless_check
from surestep.prebuilt import tools_condition


def query(*arguments):
    raise AssertionError("The check itself ran code of the user's.")


class Row:
    __eq__ = __bool__ = __len__ = __getitem__ = query


class Plain:
    def __init__(self):
        vars(self)["n"] = 1


ROW = Row()
STATE = {"n": 1, "log": [1], "row": ROW, "plain": Plain(), 1.5: ROW, "inner": {"row": 1}}


def sometimes_renames(state):
    value = state["row"]
    if state["n"] > 1:
        value = state["plain"]
    return value.n


def sometimes_narrows(state):
    if state["n"] > 1:
        state = state["inner"]
    return state["row"] == 1


def remembering(last):
    def router(state):
        nonlocal last
        last = state["n"]  # Dropping the old value may run its finalizer.

    return router


@pytest.mark.parametrize(
    ("router", "is_harmless"),
    [
        (lambda state: "always", True),
        (lambda state: state["log"][0] == state["log"][-1], True),
        # A method of an imported name is compiled as an ordinary attribute.
        (lambda state: errorcode.get(2) == "ENOENT", True),
        (lambda state: state["log"][1], False),
        (lambda state: state["log"]["first"], False),
        (lambda state: state["row"][0], False),
        (lambda state: state[1.5] == 1, False),
        (lambda state: state.get("row") == 1, False),
        (lambda state: state["n"] == ROW, False),
        (lambda state: query(), False),
        (sometimes_renames, False),
        (sometimes_narrows, False),
        (remembering(None), False),
        (Plain, False),
    ],
)
def test_verdicts(router, is_harmless):
    assert harmless_check(router)(STATE) is is_harmless


@pytest.mark.parametrize("rebound", [query, 0])
def test_len_is_trusted_only_if_it_is_the_builtin(rebound):
    code = (lambda state: len(state["log"])).__code__
    assert harmless_check(FunctionType(code, {}))(STATE)
    assert not harmless_check(FunctionType(code, {"len": rebound}))(STATE)


class Watching:
    __getattribute__ = query


class Watched(Plain, Watching):
    pass


class Computed(Plain):
    n = property(query)


class Lazy:
    __dict__ = property(query)


class Slotted:
    __slots__ = ()
    __getattr__ = query


@pytest.mark.parametrize("make", [lambda: object.__new__(Watched), Computed, Lazy, Slotted])
def test_attribute_is_trusted_only_if_it_comes_straight_from_the_instance(make):
    check = harmless_check(lambda state: state.n > 1)
    assert check(Plain())
    assert not check(make())


class Deferred(HumanMessage):
    tool_calls = property(query)


@pytest.mark.parametrize("messages", [[], Row(), [Deferred("")]], ids=["none", "row", "property"])
def test_tools_condition_is_trusted_only_with_a_list_of_ordinary_messages(messages):
    assert not harmless_check(tools_condition)({"messages": messages})


class Instruction(NamedTuple):
    opname: str
    argval: Any = None
    argrepr: str = ""


def test_bytecode_of_python_3_14_is_understood_on_every_version(monkeypatch):
    def over(state):
        count = state["count"]
        limit = state["limit"]
        return count > limit

    # This is what `dis` gives for `over` on 3.14.
    recorded = [
        Instruction("RESUME", 0),
        Instruction("LOAD_FAST_BORROW", "state"),
        Instruction("LOAD_CONST", "count"),
        Instruction("BINARY_OP", 26, "[]"),
        Instruction("STORE_FAST", "count"),
        Instruction("LOAD_FAST_BORROW", "state"),
        Instruction("LOAD_CONST", "limit"),
        Instruction("BINARY_OP", 26, "[]"),
        Instruction("STORE_FAST", "limit"),
        Instruction("LOAD_FAST_BORROW_LOAD_FAST_BORROW", ("count", "limit")),
        Instruction("COMPARE_OP", ">"),
        Instruction("RETURN_VALUE"),
    ]
    monkeypatch.setattr(dis, "get_instructions", lambda code: recorded)
    check = harmless_check(over)
    assert check({"count": 1, "limit": 2})
    assert not check({"count": ROW, "limit": 2})
    assert not check({"count": 1, "limit": ROW})
