"""Random graphs as plain data. `tests.support.building.build` makes one into a real graph.

A program prints as the expression that makes it, so a failing example can be pasted into a test.

Every program ends. Links lead from earlier nodes to later ones, except for a `Route` or `Goto`
that goes back: its source counts a lap in the state, and takes it for at most `LAPS` laps.
A program may still be at fault, by writing a plain key or an `Overwrite` twice in one step.
"""

import attrs
from hypothesis import assume
from hypothesis import strategies as st

START = "__start__"
NAMES = "caebdf"
"""In the order of the links, which must not be the order of merging."""
LAPS = 2

KEYS = ("log", "mix", "last", "chat")
"""A list that is added to, a number whose reducer is neither associative nor commutative,
a plain value, and messages. Every graph also has the key ``laps``."""

FEATURES = frozenset(
    {
        "cycles",
        "joins",
        "defer",
        "routers",
        "sends",
        "commands",
        "parent",  # Command.PARENT
        "overwrites",
        "plain",  # the key "last"
        "messages",  # the key "chat"
        "subgraphs",  # as nodes
        "calls",  # subgraphs called inside nodes
        "shared",  # a subgraph shares "log", "mix" or "last" with its parent
        "remembering",  # checkpointer=True
        "unsaved",  # checkpointer=False
        "interrupts",
        "breakpoints",
        "failures",  # that end the run, which can then be continued
        "retries",
    }
)


class Record:
    """Prints without its defaults."""

    def __repr__(self):
        given = [
            f"{field.name}={value!r}" if field.default is not attrs.NOTHING else repr(value)
            for field in attrs.fields(type(self))
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


@attrs.frozen(repr=False)
class Edge(Record):
    source: str
    target: str


@attrs.frozen(repr=False)
class Join(Record):
    sources: tuple[str, ...]
    target: str


@attrs.frozen(repr=False)
class Jump(Record):
    source: str
    target: str
    odds: int = 1
    """It is taken in one state out of this many."""
    sends: int = 0
    """If not 0, it is this many Sends."""


class Route(Jump):
    """A conditional edge."""


class Goto(Jump):
    """Part of the `Command` that the source returns."""


@attrs.frozen(repr=False)
class Up(Record):
    """A `Command` for the parent graph, which adds to the parent's log."""

    target: str | None = None
    odds: int = 1


@attrs.frozen(repr=False)
class Node(Record):
    """Unless it is a `graph`, it makes its calls, asks, fails and returns, in that order."""

    name: str
    writes: tuple[str, ...] = ()
    overwrites: tuple[str, ...] = ()
    defer: bool = False
    asks: int = 0
    fails: int = 0
    """How many times it raises for each input before it succeeds."""
    attempts: int = 1
    """If more than 1, it has a retry policy."""
    calls: tuple["Program", ...] = ()
    up: Up | None = None
    graph: "Program | None" = None
    edits: tuple[str, ...] = ()
    """The keys whose first item it changes in place, just before it returns."""

    @property
    def subgraphs(self):
        return (self.graph,) if self.graph else self.calls


@attrs.frozen(repr=False)
class Program(Record):
    nodes: tuple[Node, ...]
    links: tuple[Edge | Join | Jump, ...]
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    # The rest is for subgraphs.
    checkpointer: bool | None = None
    shares: tuple[str, ...] = ()
    """The keys that have the same name as in the parent."""

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def goes_back(self, link):
        order = [START, *(node.name for node in self.nodes)]
        return isinstance(link, Jump) and order.index(link.target) <= order.index(link.source)

    def walk(self):
        """Yield this graph and all those inside it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def all_nodes(self):
        return [node for graph in self.walk() for node in graph.nodes]


def programs(*, without=(), only=FEATURES, max_nodes=5, max_depth=2):
    """A strategy for programs that use ``only`` some of `FEATURES`, or do ``without`` some."""
    if unknown := {*without, *only} - FEATURES:
        raise ValueError(f"Unknown features: {sorted(unknown)}")
    return _programs(frozenset(only) - set(without), max_nodes, max_depth)


@st.composite
def _programs(draw, features, max_nodes, max_depth):
    # Each program does without some features, so that the others meet more often.
    chosen = {feature for feature in sorted(features) if draw(st.integers(0, 3))}
    return _Author(draw, chosen).graph(max_nodes, max_depth, exits=None)


@st.composite
def editing(draw, programs, *, unwritten=False):
    """A strategy for ``programs`` in which one node changes items of the state in place.

    With ``unwritten``, it changes only a key that it does not return.

    The tasks of a step share their input, so it must run alone: it is the only deferred node.
    """
    program = draw(programs)
    sent = {link.target for link in program.links if isinstance(link, Jump) and link.sends}
    able = [node for node in program.nodes if not node.graph and node.name not in sent]
    assume(able)
    chosen = draw(st.sampled_from(able))
    edits = draw(st.sampled_from([("log", "chat"), ("log",)]))
    writes = tuple(dict.fromkeys(chosen.writes + edits))
    if unwritten:
        edits, writes = ("chat",), tuple(key for key in writes if key != "chat")
    editor = attrs.evolve(
        chosen,
        defer=True,
        edits=edits,
        writes=writes,
        overwrites=tuple(key for key in chosen.overwrites if key not in edits),
    )
    nodes = [
        editor if node is chosen else attrs.evolve(node, defer=False) for node in program.nodes
    ]
    return attrs.evolve(program, nodes=tuple(nodes))


@attrs.frozen
class _Author:
    """Makes the choices. Each shrinks towards leaving its feature out."""

    draw: object
    features: set[str]

    def without(self, *features):
        return _Author(self.draw, self.features - set(features))

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def pick(self, options):
        return options[self.number(0, len(options) - 1)]

    def one_in(self, odds):
        return self.number(1, odds) == odds

    def uses(self, feature, odds):
        return feature in self.features and self.one_in(odds)

    def graph(self, max_nodes, depth, exits):
        """``exits`` are the parent's nodes that this graph may go to, if it has a parent."""
        names = NAMES[: self.number(1, max_nodes)]
        nodes = [self.node(name, depth, names[i + 1 :], exits) for i, name in enumerate(names)]
        links = [self.link(nodes, target) for target in range(len(nodes))]
        for _ in range(self.number(0, len(nodes) - 1)):
            links.append(self.link(nodes, self.number(1, len(nodes) - 1)))
        if self.uses("cycles", 2):
            links += self.way_back(nodes)
        before, after = (tuple(n for n in names if self.uses("breakpoints", 7)) for _ in "ba")
        return Program(tuple(nodes), tuple(dict.fromkeys(links)), before, after)

    def node(self, name, depth, later, exits):
        defer = self.uses("defer", 5)
        if depth and self.uses("subgraphs", 4):
            return Node(name, defer=defer, graph=self.subgraph(depth, later, shares=True))
        count = self.number(1, 2) if depth and self.uses("calls", 6) else 0
        writes = [key for key in ("log", "mix") if self.number(0, 2)]
        overwrites = [key for key in writes if self.uses("overwrites", 10)]
        writes += ["last"] * self.uses("plain", 6) + ["chat"] * self.uses("messages", 2)
        retried = self.number(1, 2) if self.uses("retries", 5) else 0
        caller = self.without("remembering") if retried else self  # or it would recall each attempt
        hands_up = exits is not None and self.uses("parent", 5)
        return Node(
            name,
            writes=tuple(key for key in writes if key not in overwrites),
            overwrites=tuple(overwrites),
            defer=defer,
            asks=self.number(1, 2) if self.uses("interrupts", 4) else 0,
            fails=retried + self.uses("failures", 6),
            attempts=retried + 1,
            calls=tuple(caller.subgraph(depth, later, shares=False) for _ in range(count)),
            up=Up(self.pick([None, *exits]), self.number(1, 2)) if hands_up else None,
        )

    def subgraph(self, depth, exits, *, shares):
        author, checkpointer = self, None
        if self.uses("remembering", 4):
            checkpointer = True
        elif self.uses("unsaved", 5):  # it starts again each time, so could pass no breakpoint
            author, checkpointer = self.without("breakpoints", "remembering"), False
        keys = [key for key in ("log", "mix", "last") if shares and self.uses("shared", 2)]
        keys += ["chat"] * (shares and "messages" in self.features)
        graph = author.graph(3, depth - 1, exits)
        return attrs.evolve(graph, checkpointer=checkpointer, shares=tuple(keys))

    def link(self, nodes, index):
        earlier, target = nodes[:index], nodes[index]
        if len(earlier) > 1 and self.uses("joins", 3):
            sources = self.draw(st.permutations([node.name for node in earlier]))
            return Join(tuple(sorted(sources[: self.number(2, len(earlier))])), target.name)
        source = self.pick([*reversed(earlier), None])
        name = source.name if source else START
        if source and not source.graph and self.uses("commands", 3):
            return Goto(name, target.name, self.odds(), self.sends(target, 3))
        if self.uses("routers", 3):
            return Route(name, target.name, self.odds(), self.sends(target, 3))
        return Edge(name, target.name)

    def way_back(self, nodes):
        # The source must get to count its lap, which a Command from a call would prevent.
        sources = [
            index
            for index, node in enumerate(nodes)
            if not (node.graph or any(inner.up for call in node.calls for inner in call.nodes))
        ]
        kinds = [Route] * ("routers" in self.features) + [Goto] * ("commands" in self.features)
        if not (sources and kinds):
            return []
        index = self.pick(sources)
        target = self.pick(nodes[: index + 1])
        return [self.pick(kinds)(nodes[index].name, target.name, 1, self.sends(target, 1))]

    def odds(self):
        return self.pick([1, 1, 2])

    def sends(self, target, most):
        # Parallel calls of a subgraph that remembers take turns, in an order that is not fixed.
        remembers = any(inner.checkpointer for graph in target.subgraphs for inner in graph.walk())
        if remembers or not self.uses("sends", 2):
            return 0
        return self.number(1, min(most, 2) if target.subgraphs else most)
