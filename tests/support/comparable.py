"""Takes out of a program just the parts on which the engines are known to differ.

Each is listed in docs/differences.md. The sequential model checks what surestep does there.
"""

import attrs

from tests.support.building import Scope
from tests.support.model import Model
from tests.support.programs import Join, Route


class _Crowds(Model):
    """Finds the nodes that run beside another task: of their own graph, or of any around it."""

    def __init__(self, program):
        super().__init__(program)
        self.with_siblings, self.in_parallel, self._crowded = set(), set(), False

    def perform(self, scope, point, task):
        path, around = scope.path + getattr(task, "node", task), self._crowded
        if len(point.due) > 1:
            self.with_siblings.add(path)
            self._crowded = True
        if self._crowded:
            self.in_parallel.add(path)
        try:
            return super().perform(scope, point, task)
        finally:
            self._crowded = around


def comparable(program):
    while True:
        crowds = _Crowds(program)
        crowds.turns(2)
        program, before = _graph(Scope(program), crowds), program
        if program == before:
            return program


def comparable_way(program, way):
    graphs, nodes = list(program.walk()), program.all_nodes()
    links = [link for graph in graphs for link in graph.links]
    way = attrs.evolve(way, loop=way.loop and "asyncio")
    # LangGraph crashes on an unsaved subgraph under "sync".
    if way.durability == "sync" and any(graph.checkpointer is False for graph in graphs):
        way = attrs.evolve(way, durability="async")
    # Under "exit", it may show an old question after a failure or a call, or mislay a join.
    asks = any(node.asks for node in nodes)
    stale = asks and any(node.calls or node.fails >= node.attempts for node in nodes)
    joins = any(isinstance(link, Join) for link in links)
    stops = asks or any(graph.before or graph.after for graph in graphs)
    loses = joins and (stops or any(node.defer for node in nodes))
    if way.durability == "exit" and (stale or loses):
        way = attrs.evolve(way, durability="async")
    # After a Command for the parent, it calls an async router as if it were sync.
    if any(isinstance(link, Route) for link in links) and any(node.up for node in nodes):
        way = attrs.evolve(way, async_nodes=False)
    return way


def _graph(scope, crowds):
    program = scope.program
    nodes = tuple(_node(scope, node, crowds) for node in program.nodes)
    # LangGraph saves the subgraphs of an unsaved graph, and mislays the answers to its questions.
    if program.checkpointer is False and any(node.subgraphs or node.asks for node in nodes):
        program = attrs.evolve(program, checkpointer=None)
    # A subgraph that remembers does nothing there if it is reached just after a stop:
    # at a breakpoint, or in the first of a node's two calls.
    if program.checkpointer and (_has_breakpoints(scope.parent) or "1/" in scope.path):
        program = attrs.evolve(program, checkpointer=None)
    return attrs.evolve(program, nodes=nodes)


def _has_breakpoints(scope):
    return scope and (scope.program.before or scope.program.after or _has_breakpoints(scope.parent))


def _node(scope, node, crowds):
    path, links, changes = scope.path + node.name, scope.program.links, {}
    inner = [_graph(scope.inner(node, number), crowds) for number in range(len(node.subgraphs))]
    if node.graph:
        # LangGraph hands back what a subgraph was given, unless a Send gave it.
        sent = all(getattr(link, "sends", 0) for link in links if link.target == node.name)
        alone = path not in crowds.with_siblings
        safe = {"log": sent, "mix": sent, "last": alone, "chat": alone}
        changes["graph"] = attrs.evolve(inner[0], shares=tuple(filter(safe.get, inner[0].shares)))
    else:
        changes["calls"] = tuple(inner)
    # Its deferred nodes do not wait for Sends.
    if any(getattr(link, "sends", 0) for link in links):
        changes["defer"] = False
    # A Command for the parent, or an error, cuts its other tasks short at no fixed point.
    if path in crowds.with_siblings:
        changes["up"] = None
    if path in crowds.in_parallel:
        changes["fails"] = min(node.fails, node.attempts - 1)
    # It numbers calls across attempts, so each attempt's calls have other namespaces.
    if node.attempts > 1 and node.calls:
        changes |= {"attempts": 1, "fails": 0}
    return attrs.evolve(node, **changes)
