"""Random graphs in the form of Nodes.tla, and real graphs that do what that module says."""

import operator
from functools import cache, reduce
from typing import Annotated, NamedTuple, TypedDict

import hypothesis

from surestep.graph import START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support import programs

MODELLED = {"cycles", "joins", "defer", "routers", "sends", "commands", "subgraphs"}
MODELLED |= {"interrupts", "breakpoints"}
NEVER = 1_000_000
_LAST_LAP = 5


class Node(NamedTuple):
    writes: bool
    asks: int
    inner: tuple["Graph", ...]


class Jump(NamedTuple):
    source: int
    target: int
    routed: bool
    odds: int
    until: int
    sends: int


class Join(NamedTuple):
    sources: frozenset[int]
    target: int


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    edges: set[tuple[int, int]]
    jumps: list[Jump]
    joins: set[Join]
    deferred: set[int]
    before: set[int]
    after: set[int]
    limit: int = NEVER
    varying: frozenset[int] = frozenset()


def draw_graphs(count, seed):
    """Take graphs from the generator that the property tests use."""
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs.programs(only=MODELLED))
    def draw(program):
        drawn.append(_describe(program))

    draw()
    return drawn


def _describe(program):
    nodes = sorted(program.nodes, key=lambda node: node.name)
    number = {START: 0} | {node.name: index for index, node in enumerate(nodes, 1)}

    def links(kind):
        return [link for link in program.links if isinstance(link, kind)]

    def jump(link):
        until = _LAST_LAP if program.goes_back(link) else NEVER
        routed = isinstance(link, programs.Route)
        return Jump(number[link.source], number[link.target], routed, link.odds, until, link.sends)

    def numbers(names):
        return frozenset(number[name] for name in names)

    return Graph(
        tuple(Node(bool(n.writes), n.asks, tuple(map(_describe, n.subgraphs))) for n in nodes),
        edges={(number[link.source], number[link.target]) for link in links(programs.Edge)},
        jumps=[jump(link) for link in links(programs.Goto) + links(programs.Route)],
        joins={Join(numbers(link.sources), number[link.target]) for link in links(programs.Join)},
        deferred=numbers(node.name for node in nodes if node.defer),
        before=numbers(program.before),
        after=numbers(program.after),
        varying=numbers(node.name for node in nodes[::2]),
    )


def name_of(number):
    return f"n{number}" if number else START


def number_of(name):
    return 0 if name == START else int(name[1:])


def mix(hashed, number):
    return (31 * hashed + number) % 1_000_003


def digest(values):
    return reduce(mix, values, 1)


def _concatenate(old, new):
    return old + new


def _extend(old, new):
    old.extend(new)
    return old


REDUCERS = (operator.add, _concatenate, _extend)
"""The same to the specification. The engine knows the first, and must be wary of the last."""


@cache
def _schema(reducer):
    return TypedDict("State", {"log": Annotated[list, reducer]})


def build(graph, reducer, world):
    """Compile ``graph``. The ``world`` says whether nodes are async, how slow, and how they end."""
    builder = StateGraph(_schema(reducer))
    for number, node in enumerate(graph.nodes, 1):
        if node.inner:
            action = build(node.inner[0], reducer, world)
        else:
            action = _function(graph, number, world)
        builder.add_node(name_of(number), action, defer=number in graph.deferred)
    for source, target in graph.edges:
        builder.add_edge(name_of(source), name_of(target))
    for sources, target in graph.joins:
        builder.add_edge([name_of(source) for source in sorted(sources)], name_of(target))
    for index, jump in enumerate(graph.jumps):
        if jump.routed:
            builder.add_conditional_edges(name_of(jump.source), _router(jump, index, world))
    return builder.compile(
        interrupt_before=[*map(name_of, graph.before)], interrupt_after=[*map(name_of, graph.after)]
    )


def _targets(jump, seen, config):
    basis = mix(digest(seen), jump.target)
    if config["metadata"]["langgraph_step"] > jump.until or basis % jump.odds:
        return []
    name = name_of(jump.target)
    return [Send(name, {"log": [mix(basis, i + 1)]}) for i in range(jump.sends)] or [name]


def _router(jump, index, world):
    def router(state, config, heard):
        return _targets(jump, state["log"], config)

    return _slowly(router, f"router{index}", world)


def _function(graph, number, world):
    node = graph.nodes[number - 1]
    jumps = [jump for jump in graph.jumps if jump.source == number and not jump.routed]

    def ask(config):
        heard = []
        for count in range(node.asks):
            world.maybe_raise()
            path = world.path(config["metadata"]["langgraph_checkpoint_ns"])
            heard.append(interrupt([path, count + 1]))
            if not world.threaded:  # A sync node cannot be cancelled, so needs no sparing.
                world.note("Use", path[:-1], path[-1])
        return heard

    def act(state, config, heard):
        world.maybe_raise()
        draw = world.draw() if number in graph.varying else 0
        writes = [mix(digest(state["log"] + heard), number + draw)] if node.writes else []
        update = {"log": writes} if writes else None
        goto = [target for j in jumps for target in _targets(j, state["log"] + writes, config)]
        return Command(update=update, goto=goto) if goto else update

    return _slowly(act, name_of(number), world, ask)


def _slowly(function, name, world, ask=lambda config: []):
    """Wait before reading the state, so that a change made to it meanwhile would show."""

    def blocking(state, config):
        heard = ask(config)
        world.block()
        return function(state, config, heard)

    async def suspending(state, config):
        await world.dawdle()
        if heard := ask(config):
            await world.dawdle()
        return function(state, config, heard)

    chosen = blocking if world.threaded else suspending
    chosen.__name__ = name
    return chosen
