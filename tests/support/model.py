"""What a `Program` means: one task at a time, with no storage, and nothing of the engine's."""

from collections import namedtuple
from contextlib import suppress

import attrs
from hypothesis import reject

from tests.support.building import INPUT, Scope, answer, mix
from tests.support.programs import START, Edge, Join, Route

Send = namedtuple("Send", "node arg")
Overwrite = namedtuple("Overwrite", "value")
Echo = namedtuple("Echo", "value")
"""A plain value that a subgraph was given and did not write."""
EDIT = object()
"""Stands among the writes for a change that was made in place to the first item."""


class Conflict(Exception):
    """One step has two writes of which only one can hold."""


class Asked(Exception):
    """Its arguments are the questions that have no answer yet."""


class _HandedUp(Exception):
    """Its arguments are the results of a step in which some task spoke to the parent."""


@attrs.frozen
class Result:
    node: str
    writes: list
    targets: list
    memory: dict = attrs.Factory(dict)
    up: bool = False


@attrs.frozen
class Point:
    """A checkpoint."""

    values: dict
    due: tuple = ()
    """A name for each node that is due, and then each `Send`."""
    heard: frozenset = frozenset()
    """Pairs of a join and a source that has run."""
    deferred: frozenset = frozenset()
    memory: dict = attrs.Factory(dict)
    """Where each subgraph that remembers has got to, by path."""
    earned: frozenset = frozenset()
    """The due nodes that waited for a join or were deferred. An edit leaves them due."""

    @property
    def next(self):
        return tuple(getattr(task, "node", task) for task in self.due)


def empty(scope):
    return Point({scope.key("log"): [], scope.key("mix"): 0, scope.key("chat"): [], "laps": 0})


def _reduce(key, old, new):
    match key.rstrip("_"):
        case "log":
            return old + new
        case "mix":
            return mix(old, new)
        case "laps":
            return max(old, new)
        case "chat":
            pairs = [(m["id"], m["content"]) if isinstance(m, dict) else m for m in new]
            return list(dict(old + pairs).items())


def _edited(items):
    marked = [item + "*" if isinstance(item, str) else (item[0], item[1] + "*") for item in items]
    return marked[:1] + items[1:]


def merge(values, writes):
    values = values | {key: _edited(values[key]) for key, value in writes if value is EDIT}
    writes = [(key, value) for key, value in writes if value is not EDIT]
    for key in {key for key, _ in writes}:
        batch = [value for name, value in writes if name == key]
        if key.startswith("last"):
            real = [value for value in batch if not isinstance(value, Echo)]
            if len(real) > 1:
                raise Conflict(key)
            if real or len(batch) == 1:
                values[key] = real[0] if real else batch[0].value
        elif overwrites := [value for value in batch if isinstance(value, Overwrite)]:
            if len(overwrites) > 1:
                raise Conflict(key)
            values[key] = overwrites[0].value
        else:
            for value in batch:
                values[key] = _reduce(key, values[key], value)
    return values


class Model:
    """Nodes never fail here, and breakpoints never stop them."""

    def __init__(self, program, ask=answer):
        self.root = Scope(program)
        self.ask = ask
        self.returned = []
        """As in `Log`."""

    def run(self, input, point=None):
        """Return the checkpoints of one turn, from the one that holds the input to the last."""
        points = [self.begin(self.root, point or empty(self.root), input)]
        while points[-1].due:
            points.append(self.step(self.root, points[-1])[0])
        return points

    def turns(self, count):
        """Run several turns of one thread. Hypothesis is told to drop a program at fault."""
        turns = []
        try:
            while len(turns) < count:
                turns.append(self.run(INPUT, turns[-1][-1] if turns else None))
        except Conflict:
            reject()
        return turns

    def begin(self, scope, point, input):
        start = self.routed(scope, point, Result(START, list(input.items()), []))
        return self.commit(scope, point, [start])

    def step(self, scope, point):
        results, questions = [], []
        for task in point.due:
            try:
                results.append(self.perform(scope, point, task))
            except Asked as asked:
                questions += asked.args
        if questions:
            raise Asked(*questions)
        if any(result.up for result in results):
            raise _HandedUp(*results)
        return self.commit(scope, point, results), results

    def commit(self, scope, point, results, still_due=frozenset()):
        program, ran = scope.program, {result.node for result in results}
        targets = [target for result in results for target in result.targets]
        sends = [target for target in targets if isinstance(target, Send)]
        names = {target for target in targets if isinstance(target, str)} | point.deferred
        names |= {e.target for e in program.links if isinstance(e, Edge) and e.source in ran}
        joins = [link for link in program.links if isinstance(link, Join)]
        heard = point.heard | {(j, source) for j in joins for source in ran & set(j.sources)}
        complete = {j for j in joins if all((j, source) in heard for source in j.sources)}
        joined = {join.target for join in complete} | still_due
        names |= joined
        deferred = {name for name in names if program.node(name).defer}
        if names == deferred and not sends:
            deferred = set()
        names -= deferred
        memory = dict(point.memory)
        for result in results:
            memory |= result.memory
        return Point(
            merge(point.values, [write for result in results for write in result.writes]),
            (*sorted(names), *sends),
            frozenset((j, s) for j, s in heard if not (j in complete and j.target in names)),
            frozenset(deferred),
            memory,
            frozenset(name for name in names if name in joined or program.node(name).defer),
        )

    def perform(self, scope, point, task):
        sent = isinstance(task, Send)
        node = scope.program.node(task.node if sent else task)
        state, learnt = task.arg if sent else point.values, {}
        try:
            if node.graph:
                result = self._subgraph(scope, node, state, sent, point, learnt)
            else:
                result = self._function(scope, node, state, point.memory, learnt)
        except _HandedUp as handed:
            ups = [result for result in handed.args if result.up]
            writes = [write for up in ups for write in up.writes]
            result = Result(node.name, writes, [target for up in ups for target in up.targets])
        result = attrs.evolve(result, memory=learnt)
        return result if result.up else self.routed(scope, point, result)

    def routed(self, scope, point, result):
        targets = list(result.targets)
        for link in scope.program.links:
            if isinstance(link, Route) and link.source == result.node:
                targets += scope.route(link, merge(point.values, result.writes), Send)
        return attrs.evolve(result, targets=targets)

    def _function(self, scope, node, state, memory, learnt):
        given, laps, results = scope.mark(node.name, state), state["laps"], []
        for number in range(len(node.calls)):
            inner = scope.inner(node, number)
            results.append(self._call(inner, inner.seed(given, laps), memory, learnt)[0])
        answers = [self.ask(f"{given}?{number}") for number in range(node.asks)]
        mark = scope.mark(node.name, state, results, answers)
        self.returned.append(given)
        if scope.goes_up(node, mark):
            targets = [node.up.target] if node.up.target else []
            return Result(node.name, [(scope.parent.key("log"), [mark])], targets, up=True)
        update = scope.update(node, state, mark, Overwrite)
        targets = scope.gotos(node, mark, update.get("laps", laps), Send)
        return Result(node.name, [*((key, EDIT) for key in node.edits), *update.items()], targets)

    def _subgraph(self, scope, node, state, sent, point, learnt):
        inner = scope.inner(node)
        shared = [*map(scope.key, node.graph.shares), "laps"]
        additive = [] if sent else [k for k in shared if not k.startswith(("chat", "last"))]
        input = {k: Overwrite(v) if k in additive else v for k, v in state.items() if k in shared}
        output, wrote = self._call(inner, state if sent else input, point.memory, learnt)
        writes = []
        for key in filter(output.__contains__, shared):
            own = [value for name, value in wrote if name == key]
            if key.startswith("last") and all(isinstance(value, Echo) for value in own):
                own = [Echo(output[key])]
            elif key.startswith("chat"):  # What it was only given would undo a sibling's edit.
                own = [[message for message in output[key] if message not in point.values[key]]]
            elif key not in additive:
                own = [output[key]]
            elif any(isinstance(value, Overwrite) for value in own):
                own = [Overwrite(output[key])]
            writes += [(key, value) for value in own]
        return Result(node.name, writes, [])

    def _call(self, scope, input, memory, learnt):
        """Return a subgraph's output and its nodes' writes, and add to what has been ``learnt``."""
        start = attrs.evolve(memory.get(scope.path) or empty(scope), memory=memory)
        point, wrote, beside = self.begin(scope, start, input), [], []
        try:
            while point.due:
                point, results = self.step(scope, point)
                wrote += [write for result in results for write in result.writes]
        except _HandedUp as handed:
            beside = handed.args
            # The step is never committed, but the next call's input keeps its finished writes.
            with suppress(Conflict):
                finished = [write for result in beside if not result.up for write in result.writes]
                point = attrs.evolve(point, values=merge(point.values, finished))
            raise
        finally:
            for known in (point, *beside):
                learnt |= {k: v for k, v in known.memory.items() if k.startswith(scope.path)}
            if scope.program.checkpointer:
                learnt[scope.path] = attrs.evolve(point, memory={})
        return point.values, wrote
