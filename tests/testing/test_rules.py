"""No real run breaks a rule that ``surestep check --tlc`` says holds.

Random graphs are written as source, in many styles and with declarations that may be wrong, and are
run for real. One run of TLC then lists the rules that it cannot prove of each graph.
"""

import gc
import random
import re
import runpy
from contextlib import suppress
from itertools import permutations

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import GraphRecursionError
from surestep.testing._returns import Constant, Target, Value, results_of
from surestep.testing._rules import RULES, Model
from surestep.testing._source import Opaque
from surestep.testing._tlc import run_tlc
from surestep.types import Command, Send
from tests.spec.conftest import tlc  # noqa: F401
from tests.support.graphs import thread
from tests.support.graphs_to_check import wire

NAMES = "abcd"
HEADER = """
import random
from typing import Literal
from surestep.graph import END, START, StateGraph
from surestep.types import Command, Send
from tests.support.graphs_to_check import State, wire

chance = random.Random(0)
builder = StateGraph(State)

def flip():
    return chance.random() < 0.5

def fail_at_times():
    if flip():
        raise ValueError

def rescue(state):
    return Command(goto="c") if flip() else None
"""
NODES = [
    *["return {{}}"] * 14,
    "return state",
    "return Command(goto='{x}')",
    "if flip(): return Command(goto=['{x}', '{y}'])",
    "goto = '{x}'\n    if flip(): goto = END\n    return Command(goto=goto)",
    "return [Command(goto=Send('{x}', {{}})), Command(goto='{y}' if flip() else [])]",
    "return Command(goto=chance.choice('abcd'))",
    "goto = ['{x}']\n    goto.extend('{y}' * flip())\n    return Command(goto=goto)",
    "fail_at_times()",
]
ROUTERS = [
    *["return '{x}' if flip() else '{y}'"] * 3,
    "return ['{x}', '{y}'] if flip() else END",
    "return str(chance.choice(['{x}', END]))",
    "return [Send('{x}', {{}}) for _ in range(chance.randrange(3))]",
    "sends = []\n    if flip(): sends.append(Send('{z}', {{}}))\n    return sends or '{x}'",
    "return [Send('{z}', Command(goto='a'))]",
    "return chance.choice(['{x}', [], Send('{z}', {{}})])",
]

# Chance seldom makes these: Sends that part ways, a join that one run leaves to the next, a
# Command that is sent to a node which returns its input, and a list that grows.
RARE = [
    """
builder = wire("a,b,c,d>END")
builder.add_conditional_edges(START, lambda s: [Send("a", {}), Send("a", {})])
builder.add_conditional_edges("a", lambda s: "b" if flip() else "c")
""",
    """
builder = wire("a+b>d c>END").add_conditional_edges(START, lambda s: "a" if flip() else "b")
""",
    """
def a(state): return state
builder = wire("a>b>c d>END", a=a)
builder.add_conditional_edges(START, lambda s: Send("a", Command(goto="c")))
""",
    """
def a(state):
    goto = ["b"]
    goto.extend("c")
    return Command(goto=goto)
builder = wire("START>a b>c d>END", a=a)
""",
]


def source_of(chance):
    lines = [HEADER]
    for index, name in enumerate(["START", *NAMES]):
        later = NAMES[index:] if NAMES[index:] and chance.random() < 0.9 else NAMES
        targets = {key: chance.choice(later) for key in "xyz"}
        source = repr(name) if index else name
        if index:
            body = chance.choice(NODES)
            options = f"defer={chance.random() < 0.15}, destinations={chance.choice(NAMES)!r}"
            options += ", error_handler=rescue" * ("fail" in body)
            lines += [f"def {name}(state):\n    {body.format(**targets)}"]
            lines += [f"builder.add_node({name}, {options})"]
        if chance.random() < (0.4 if index < 4 else 0.1):
            lines += [
                f"def after_{name}(state) -> str:\n    {chance.choice(ROUTERS).format(**targets)}"
            ]
            ends = "[END, '{x}', '{y}']".format(**targets)
            lines += [f"builder.add_conditional_edges({source}, after_{name}, {ends})"]
        elif index < 3 or (index < 4 and chance.random() < 0.5):
            lines += [f"builder.add_edge({source}, {targets['x']!r})"]
    if chance.random() < 0.4:
        lines += [f"builder.add_edge({chance.sample('abc', 2)}, 'd')"]
    return "\n".join(lines)


def runs_of(graph, chance, name):
    """Yield the steps of each run of a thread, and whether it ended. Some runs are abandoned."""
    for _ in range(3):
        steps, ended = {}, False
        config = thread(name) | {"recursion_limit": chance.choice([1, 2, 7, 7, 7])}
        with suppress(GraphRecursionError):
            for chunk in graph.stream({}, config, stream_mode="debug"):
                task = chunk["payload"]
                started, finished = steps.setdefault(chunk["step"], (set(), set()))
                if chunk["type"] == "task":
                    started.add(task["name"])
                elif chunk["type"] == "task_result" and not task["error"]:
                    finished.add(task["name"])
            ended = True
        yield [*steps.values()], ended


def rules_broken_by(runs):
    ever = set()
    for steps, ended in runs:
        seen, owed = set(), set()
        for started, finished in steps:
            yield from (("always-before", a, b) for b in started for a in set(NAMES) - ever)
            ever, seen = ever | finished, seen | started
            owed = {(a, b) for a, b in owed if b not in finished}
            owed |= {(a, b) for a in finished for b in NAMES}
        yield from (("never-both", a, b) for a in seen for b in seen)
        yield from (("always-after", a, b) for a, b in owed if ended)


MANY = r"""---- MODULE Many ----
EXTENDS Frontier, TLC
VARIABLES case, f, finished, started, owed, doubted
{tables}
Cases == {{c \in (DOMAIN EachGraph) \X (1..4) \X (1..4) : c[2] # c[3]}}
P(c) == INSTANCE Paths WITH Graph <- EachGraph[c[1]], Outcomes <- EachOutcomes[c[1]],
                            Opaque <- EachOpaque[c[1]], A <- c[2], B <- c[3]
Init == \E c \in Cases : case = c /\ P(c)!Init
Next == \E c \in {{case}} : P(c)!Next /\ UNCHANGED case
Tell == \A c \in {{case}} : TRUE {checks}
====
"""
CHECK = r' /\ ((P(c)!{0.invariant} /\ P(c)!{0.no_doubt}) \/ PrintT(<<"{1}", c[1], c[2], c[3]>>))'


def unproved_by_tlc(models):
    constants = [model.constants() for model in models]
    tables = (f"Each{k} == <<{', '.join(it[k] for it in constants)}>>" for k in constants[0])
    checks = (CHECK.format(rule, name) for name, rule in RULES.items())
    module = MANY.format(tables="\n".join(tables), checks="".join(checks))
    printed = run_tlc("Many", "INIT Init NEXT Next INVARIANT Tell", extra={"Many": module}).printed
    found = re.findall(r'"(\S+)", (\d+), (\d), (\d)', printed)
    return {(int(n) - 1, rule, NAMES[int(a) - 1], NAMES[int(b) - 1]) for rule, n, a, b in found}


@pytest.mark.usefixtures("tlc")
def test_no_run_breaks_a_rule_that_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "get_objects", list)  # Other tests have loaded Command.PARENT.
    chance, models, broken = random.Random(0), [], set()
    sources = [*(HEADER + it for it in RARE), *(source_of(chance) for _ in range(36))]
    for number, source in enumerate(sources):
        (path := tmp_path / f"graph{number}.py").write_text(source)
        graph = runpy.run_path(str(path))["builder"].compile(InMemorySaver())
        models.append(Model(graph))
        for name in range(8):
            found = rules_broken_by(runs_of(graph, chance, str(name)))
            broken |= {(number, *rule) for rule in found}
    rules = {
        (n, rule, *pair)
        for n in range(len(sources))
        for rule in RULES
        for pair in permutations(NAMES, 2)
    }
    holding = rules - unproved_by_tlc(models)
    assert not holding & broken, f"See {tmp_path}."
    # Most rules that no run broke are proved, so the check is of use.
    assert len(holding) > len(rules - broken) * 0.6 and len(rules & broken) > len(rules) * 0.2


TARGET = "pay"
changing = "pay"


def change():
    global changing
    changing = "refund"


def by_helper(name):
    return Command(goto=TARGET)


def maybe_nothing(state):
    with suppress(KeyError):
        return by_helper(state["kind"])


def aliased(state):
    goto = ["pay"]
    same = goto
    same.append("refund")
    return Command(goto=goto)


def shadowed(state):
    return [Send(TARGET, 1) for TARGET in state]


def rebound(state):
    goto = "pay"

    def choose():
        nonlocal goto
        goto = state["kind"]

    choose()
    return goto


def test_results_are_read_through_helpers_and_constants():
    assert results_of(maybe_nothing) == [(Target("pay", False, True),), Constant(None)]
    assert results_of(lambda state: {**state}) == [Value.DATA]


@pytest.mark.parametrize(
    "function", [aliased, shadowed, rebound, lambda s: changing, eval("lambda s: 1"), max]
)
def test_what_could_be_anything_is_opaque(function):
    with pytest.raises(Opaque):
        results_of(function)


def hands_up(state):
    return Command(graph=Command.PARENT, goto="pay")


def test_a_node_that_makes_calls_is_opaque_once_any_graph_can_hand_up():
    graph = wire("START>a>approve>pay", a=lambda state: {"out": state["a"]()}).compile()
    assert Model(graph).constants()["Opaque"] == "{1}"
