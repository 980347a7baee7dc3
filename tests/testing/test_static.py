"""`check_graph`: correct graphs that look like faulty ones, and what it admits to not knowing."""

from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.tools import tool

from surestep.channels import BaseChannel
from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint
from surestep.graph import END, START, MessagesState
from surestep.prebuilt import ToolNode, tools_condition
from surestep.testing import check_graph
from surestep.types import Command, Send, interrupt
from tests.support.graphs_to_check import State, nothing, wire


def routed(edges, source, router, ends, /, **nodes):
    return wire(edges, **nodes).add_conditional_edges(source, router, ends and ends.split())


def kinds(builder, **options):
    return [finding.kind for finding in check_graph(builder.compile(**options))]


def either(state):
    if state["a"]:
        return "a"
    return "b"


def several(state) -> list[str]: ...
def opaque(state):
    return state["out"].pick()


class Out(TypedDict):
    out: str


def writes_out(state) -> Out: ...
def writes_some(state) -> State: ...
def go_to(name):
    return Command(goto=name)


def hand_up(state):
    return Command(graph=Command.PARENT, goto="b")


def rescue(state) -> Command[Literal["b"]]: ...


SOUND = {
    "exclusive branches that meet": routed("a>a2>c b>c", START, either, "a b"),
    "branches that an unknown router may choose": routed("a>a2>c b>c", START, opaque, "a b"),
    "an even diamond": wire("START>a,b a>a2 b>b2 a2,b2>c"),
    "a diamond in a loop": routed("START>a,b>c", "c", lambda s: ["a", "b"] if s else END, None),
    "a declared diamond in a loop": routed(
        "START>a,b>c", "c", lambda s: ["a", "b"] if s else END, f"a b {END}"
    ),
    "a join in a loop": routed("START>f>a,b b>b2 a+b2>c", "c", opaque, f"f {END}"),
    "a side branch of a loop": routed("START>tick>log", "tick", opaque, f"tick {END}"),
    "a handler that either branch may call": routed(
        "START>a,b b>b2", "a", opaque, f"alert {END}", alert=nothing
    ).add_conditional_edges("b2", opaque, ["alert", END]),
    "a join after a router that lists both": routed("a+b>c", START, lambda s: ["a", "b"], "a b"),
    "a join after a router of lists": routed("a+b>c", START, several, "a b"),
    "a join whose sources run in different laps": routed(
        "START>f a+b>c a,b>f", "f", lambda s: "a" if s["a"] else "b" if s else END, f"a b {END}"
    ),
    "exclusive writers": routed("a,b>END", START, either, "a b", a=writes_out, b=writes_out),
    "writers in turn": wire("START>a>b", a=writes_out, b=writes_out),
    "partial updates": wire("START>a,b", a=writes_some, b=writes_some),
    "a conversation": wire("START>ask>reply>ask", ask=lambda state: interrupt("Next?")),
    "a loop of Sends that may be none": routed("START>a b>a", "a", several, "b"),
    "a loop left by an error handler": wire(
        "START>a>a b>END", a=(nothing, {"error_handler": rescue})
    ),
    "a loop left for the parent": wire(
        "START>a b>END", a=(wire("START>x>x", x=hand_up).compile(), {"destinations": ["b"]})
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_graphs_raise_no_alarm(name):
    assert check_graph(SOUND[name].compile()) == []


@tool
def transfer() -> Command:
    """Hand over."""
    return Command(goto="b")


class Agent:
    def __call__(self, state):
        return self.leave()

    def leave(self):
        return Command(goto="b")


@pytest.mark.parametrize(
    "node",
    [
        lambda state: Command(goto=state["kind"]),
        lambda state: go_to("b"),
        Agent(),
        Agent().__call__,
        ToolNode([transfer]),
        wire("START>x", x=hand_up).compile(),
    ],
)
def test_an_undeclared_command_is_admitted_and_not_blamed(node):
    findings = check_graph(wire("START>a b>END", a=node).compile())
    assert findings == []
    assert "'b', but the Command of 'a' may" in findings.unchecked[0]


def test_a_send_beyond_the_path_map_is_admitted():
    graph = routed("a,b>END", START, lambda s: [Send("b", 1), "a"], "a")
    findings = check_graph(graph.compile())
    assert findings == [] and "'b'" in findings.unchecked[0]


def test_plain_tools_do_not_hide_an_unreachable_node():
    @tool
    def add(a: int) -> int:
        """Add one."""
        return a + 1

    graph = wire("START>agent tools>agent audit>END", MessagesState, tools=ToolNode([add]))
    assert kinds(graph.add_conditional_edges("agent", tools_condition)) == ["unreachable"]


def test_an_undeclared_router_is_named_and_what_lies_behind_it_is_still_checked():
    findings = check_graph(routed("f>a,b b>b2 a,b2>c", START, opaque, None).compile())
    assert [finding.kind for finding in findings] == ["runs-twice"]
    assert "The targets of router 'opaque' after START are not declared" in findings.unchecked[0]


def test_a_join_that_depends_on_an_unknown_router_is_admitted():
    findings = check_graph(routed("a+b>c", START, opaque, "a b").compile())
    assert findings == [] and "depends on what router 'opaque'" in findings.unchecked[0]


def annotated(state) -> str: ...


@pytest.mark.parametrize("router", [either, annotated, lambda state: state["kind"]])
def test_a_router_is_known_to_choose_one(router):
    assert kinds(routed("a+b>c", START, router, "a b")) == ["stuck-join"]


def test_a_router_that_lists_uneven_branches():
    assert kinds(routed("a>a2>c b>c", START, lambda s: ["a", "b"], "a b")) == ["runs-twice"]


def test_only_the_first_node_that_runs_twice_is_reported():
    [finding] = check_graph(wire("START>a,b b>b2 a,b2>c>d,e>f").compile())
    assert finding.nodes == ("c", "a", "b2")


def test_uneven_branches_inside_a_loop():
    graph = routed("START>f>a,b b>b2 a,b2>c>g", "g", either, f"f {END}")
    assert kinds(graph) == ["runs-twice"]


def test_an_endless_cycle_through_a_join():
    assert kinds(wire("START>f>a,b a+b>g>c,d c+d>f")) == ["endless-cycle"]
    assert kinds(wire("START>a,b a+b>g>a")) == []  # b runs only once


def test_subgraphs_that_make_the_same_key():
    class In(TypedDict):
        kind: str

    inner = wire("START>x")
    inner = type(inner)(State, input_schema=In, output_schema=Out).add_node("x", nothing)
    inner = inner.add_edge(START, "x").compile()
    assert kinds(wire("START>a,b", a=inner, b=inner)) == ["write-conflict"]


def test_an_unsaved_subgraph_cannot_keep_its_breakpoints():
    inner = wire("START>x>y").compile(False, interrupt_after=["x"])
    assert kinds(wire("START>a", a=inner), checkpointer=InMemorySaver()) == ["no-checkpointer"]


def test_none_of_the_users_code_runs():
    ran = []

    class Watched(BaseChannel):
        ValueType = UpdateType = int

        def get(self): ...
        def from_checkpoint(self, checkpoint):
            return self

        def update(self, values):
            ran.append("channel")

    schema = TypedDict("schema", {"key": Annotated[int, Watched]})  # noqa: UP013
    graph = wire("START>a b>END", schema, a=lambda state: ran.append("node"))
    graph.add_conditional_edges("a", lambda state: ran.append("router"), ["b"])
    assert check_graph(graph.compile()) == [] and ran == []


def test_an_entrypoint_has_no_shape():
    findings = check_graph(entrypoint()(nothing))
    assert findings == [] and "entrypoint" in findings.unchecked[0]


def test_a_fault_at_the_end_of_a_thousand_nodes():
    graph = wire("START>n0 n999>a,b b>b2 a,b2>c", **{f"n{i}": nothing for i in range(999)})
    for i in range(999):
        graph.add_conditional_edges(f"n{i}", opaque, [f"n{i + 1}", f"n{i // 2}", END])
    [finding] = check_graph(graph.compile())
    assert finding.kind == "runs-twice" and len(finding.message) < 600


def test_too_many_combinations_are_admitted():
    graph = wire(" ".join(f"START>a{i} b{i}>END" for i in range(40)))
    for i in range(40):
        graph.add_conditional_edges(f"a{i}", opaque, [f"b{i}", END])
    findings = check_graph(graph.compile())
    assert findings == [] and "too many combinations" in findings.unchecked[0]
