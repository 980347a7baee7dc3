"""Makes a `Program` into a graph of either engine.

All that a node writes derives from its *mark*: its path and a digest of its input, its answers
and the results of its calls. So if any node sees a wrong value, the result shows it.
"""

import operator
import threading
import zlib
from collections import Counter
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

import attrs

from tests.support.programs import KEYS, LAPS, Edge, Goto, Join, Route

INPUT = {"log": ["in"], "mix": 1, "last": "in"}


class Flaky(Exception):
    """What a node that `fails` raises."""


class Rare(Flaky):
    """The first of several failures. A policy of its own allows it only one more attempt."""


class Log:
    """What the nodes did, as the marks of their inputs. One log may serve several graphs."""

    def __init__(self):
        self.started = []
        self.returned = []
        self._failed = Counter()
        self._lock = threading.Lock()

    def fail(self, mark, node):
        with self._lock:
            self._failed[mark] += 1
            count = self._failed[mark]
        if count <= node.fails:
            raise (Rare if count == 1 and node.attempts > 2 else Flaky)(mark)

    def note_return(self, mark, answers):
        self.returned.append(mark)

    def hold(self, mark):
        """A sync node calls this last, so that a subclass can keep the node from returning."""

    async def ahold(self, mark):
        """The same for an async node."""


@cache
def api(engine):
    """The public names of "surestep" or "langgraph"."""
    names = {}
    for module in ("types", "errors", "config", "graph", "checkpoint.memory"):
        loaded = import_module(f"{engine}.{module}")
        public = [*getattr(loaded, "__all__", ()), *vars(loaded)]
        wanted = _NAMES.intersection(public)
        names |= {name: getattr(loaded, name) for name in wanted}
    return SimpleNamespace(**names)


_NAMES = {"Command", "InMemorySaver", "InvalidUpdateError", "Overwrite", "RetryPolicy", "Send"}
_NAMES |= {"StateGraph", "add_messages", "get_stream_writer", "interrupt"}


def build(program, engine="surestep", *, checkpointer=None, asynchronous=False, log=None):
    """Compile ``program``, to be run on `INPUT`. Its nodes report to ``log``."""
    builder = _Builder(api(engine), asynchronous, log or Log())
    return builder.graph(Scope(program), checkpointer)


def mix(old, new):
    return (old * 31 + new) % 10007


def plain(value):
    """Replace messages with pairs, and dicts with sorted ones."""
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (value.id, value.content) if hasattr(value, "content") else value


def digest(*values):
    return zlib.crc32(repr(plain(list(values))).encode()) // 7 % 10000


@attrs.frozen
class Scope:
    """A graph in its place. It decides what the nodes write and where they go, for any engine."""

    program: object
    path: str = ""
    parent: "Scope | None" = None

    def inner(self, node, number=0):
        return Scope(node.subgraphs[number], f"{self.path}{node.name}{number or ''}/", self)

    def key(self, key):
        """The name that one of `KEYS` has here."""
        if self.parent is None:
            return key
        return self.parent.key(key) if key in self.program.shares else key + "_" * self.depth

    @property
    def depth(self):
        return self.path.count("/")

    def mark(self, name, *seen):
        return f"{self.path}{name}.{digest(*seen)}"

    def loops(self, name):
        program = self.program
        return any(program.goes_back(link) and link.source == name for link in program.links)

    def update(self, node, state, mark, overwrite):
        chat = [{"role": "user", "id": self.path + node.name, "content": mark}]
        values = {"log": [mark], "mix": digest(mark), "last": mark, "chat": chat}
        update = {self.key(key): values[key] for key in node.writes}
        update |= {self.key(key): overwrite(values[key]) for key in node.overwrites}
        if self.loops(node.name):
            update["laps"] = state.get("laps", 0) + 1
        return update

    def seed(self, mark, laps):
        """The input of a Send or a call."""
        return {self.key("log"): [mark], "laps": laps}

    def targets(self, jump, mark, laps, send):
        if digest(mark, jump.target) % jump.odds or (self.program.goes_back(jump) and laps > LAPS):
            return []
        node = self.program.node(jump.target)
        scope = self.inner(node) if node.graph else self
        sends = [send(node.name, scope.seed(f"{mark}>{i}", laps)) for i in range(jump.sends)]
        return sends or [node.name]

    def gotos(self, node, mark, laps, send):
        jumps = [j for j in self.program.links if isinstance(j, Goto) and j.source == node.name]
        return [target for jump in jumps for target in self.targets(jump, mark, laps, send)]

    def route(self, jump, state, send):
        mark = self.mark(f"{jump.source}-{jump.target}", state)
        return self.targets(jump, mark, state.get("laps", 0), send)

    def goes_up(self, node, mark):
        return node.up is not None and digest(mark, "up") % node.up.odds == 0


@cache
def _schema(add_messages, log, number, last, chat):
    fields = {
        log: Annotated[list, operator.add],
        number: Annotated[int, mix],
        last: str,
        chat: Annotated[list, add_messages],
        "laps": Annotated[int, _greater],
    }
    return TypedDict("State", fields, total=False)


def _greater(old, new):
    return max(old, new)


@attrs.frozen
class _Builder:
    api: SimpleNamespace
    asynchronous: bool
    log: Log

    def graph(self, scope, checkpointer):
        api, program = self.api, scope.program
        graph = api.StateGraph(_schema(api.add_messages, *map(scope.key, KEYS)))
        for node in program.nodes:
            inner = [
                self.graph(scope.inner(node, number), subgraph.checkpointer)
                for number, subgraph in enumerate(node.subgraphs)
            ]
            retry = [
                api.RetryPolicy(0, max_attempts=most, jitter=False, retry_on=error)
                for error, most in ((Rare, 2), (Flaky, node.attempts))
            ]
            graph.add_node(
                node.name,
                inner[0] if node.graph else self.function(scope, node, *inner),
                defer=node.defer,
                retry_policy=retry if node.attempts > 1 else None,
            )
        for number, link in enumerate(program.links):
            if isinstance(link, Edge):
                graph.add_edge(link.source, link.target)
            elif isinstance(link, Join):
                graph.add_edge(list(link.sources), link.target)
            elif isinstance(link, Route):
                graph.add_conditional_edges(link.source, self.router(scope, link, number))
        return graph.compile(
            checkpointer, interrupt_before=[*program.before], interrupt_after=[*program.after]
        )

    def router(self, scope, link, number):
        def router(state):
            # LangGraph shows a router on START the keys of its input that the graph does not have.
            own = {key: state[key] for key in (*map(scope.key, KEYS), "laps") if key in state}
            return scope.route(link, own, self.api.Send)

        async def async_router(state):
            return router(state)

        chosen = async_router if self.asynchronous and number % 2 else router
        chosen.__name__ = f"router{number}"
        return chosen

    def function(self, scope, node, first=None, second=None):
        """The subgraphs are closure variables, which is where an engine looks for them."""

        def begin(state):
            mark = scope.mark(node.name, state)
            self.log.started.append(mark)
            laps = state.get("laps", 0)
            return [scope.inner(node, i).seed(mark, laps) for i in range(len(node.calls))]

        def function(state):
            results = [graph.invoke(seed) for seed, graph in zip(begin(state), (first, second))]
            mark, result = scope.mark(node.name, state), self.finish(scope, node, state, results)
            self.log.hold(mark)
            return result

        async def async_function(state):
            pairs = zip(begin(state), (first, second))
            results = [await graph.ainvoke(seed) for seed, graph in pairs]
            mark, result = scope.mark(node.name, state), self.finish(scope, node, state, results)
            await self.log.ahold(mark)
            return result

        return async_function if self.asynchronous else function

    def finish(self, scope, node, state, results):
        api, given = self.api, scope.mark(node.name, state)
        answers = [api.interrupt(f"{given}?{number}") for number in range(node.asks)]
        self.log.fail(given, node)
        mark = scope.mark(node.name, state, results, answers)
        api.get_stream_writer()(mark)
        self.log.note_return(given, answers)
        if scope.goes_up(node, mark):
            update = {scope.parent.key("log"): [mark]}
            return api.Command(graph=api.Command.PARENT, update=update, goto=node.up.target or ())
        if "log" in node.edits:
            state["log"][0] += "*"
        if "chat" in node.edits and state["chat"]:
            state["chat"][0].content += "*"
        update = scope.update(node, state, mark, api.Overwrite)
        goto = scope.gotos(node, mark, update.get("laps", state.get("laps", 0)), api.Send)
        return api.Command(update=update, goto=goto) if goto else update or None


def answer(question):
    """The answer that tests give to an interrupt's value."""
    return f"{question}!"
