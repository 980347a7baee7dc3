"""Takes random graphs and random outcomes through the functions of `_core`, with no engine."""

import random
from contextlib import suppress

from spec.graphs import Graph, Join, Node, name_of, number_of
from spec.proof.cases import REFUSED, Case, arrivals
from spec.proof.graphs import REDUCERS, compile_graph, state_class
from surestep._core.handback import hand_back, hand_down, note_writes
from surestep._core.inputs import keep_finished
from surestep._core.outcome import read_result, targets
from surestep._core.step import begin, by_key, commit, new_state, plan, preview, steer
from surestep.constants import START
from surestep.errors import InvalidUpdateError
from surestep.types import Command, Send

_MOVES = 10
"""How many steps, inputs and Commands the outermost graph takes."""
_ROUTED_STEPS = 4
"""After this many steps the nodes of a subgraph choose no targets, so that the subgraph ends."""


def record(number, seed):
    return [_Player(f"{seed}/{n}").play() for n in range(number)]


def random_graph(rng, depth=0):
    """The edges of a subgraph only lead forwards. Those of the outermost graph may form cycles."""
    numbers = range(1, rng.randint(1, 3 if depth else 7) + 1)

    def sources(target):
        return range(target) if depth else range(len(numbers) + 1)

    def node():
        is_subgraph = depth < 3 and rng.random() < 0.12
        return Node(True, 0, (random_graph(rng, depth + 1),) if is_subgraph else ())

    edges = {(0, rng.choice(numbers))}
    edges |= {(rng.choice(sources(target)), target) for target in numbers if rng.random() < 0.7}
    joins = {
        Join(frozenset(rng.choices(sources(target)[1:], k=rng.randint(1, 3))), target)
        for target in rng.choices(numbers, k=rng.randrange(4))
        if sources(target)[1:]
    }
    deferred = {number for number in numbers if rng.random() < 0.2}
    return Graph(tuple(node() for _ in numbers), edges, [], joins, deferred, set(), set())


class _Player:
    def __init__(self, seed):
        rng = self._random = random.Random(seed)
        keys = {}
        for name in "abc"[: rng.randint(1, 3)]:
            reducer = rng.choice([*REDUCERS])
            keys[name] = reducer, None if reducer == "plain" else rng.choice([[], None])
        self._case = Case(f"Case {seed}", random_graph(rng), keys)

    def play(self):
        case = self._case
        compiled = compile_graph(case.graph, state_class(case.keys), lambda *_: lambda state: None)
        topology = compiled.topology
        state = new_state(topology)
        with suppress(InvalidUpdateError):  # The model must refuse the same event.
            self._take_input(topology, state, [])
            for _ in range(_MOVES):
                self._move(topology, state)
        return case

    def _move(self, topology, state):
        """Run some of the due tasks. Then commit them all, or take input, or take a Command."""
        rng, due = self._random, plan(state)
        some = rng.sample(due, rng.randint(0, len(due)))
        done = {task[:2]: self._run(topology, state, (), task) for task in some}
        if not due or rng.random() < 0.1:
            finished = [done[task[:2]] for task in due if task[:2] in done]
            return self._take_input(topology, state, finished)
        # A Command that comes while a subgraph is due must outlast the subgraph's echoes.
        has_subgraph = any(topology.nodes[name].action.graph for name in state.nodes)
        if rng.random() < (0.5 if has_subgraph else 0.1):
            self._steer(topology, state)
        self._step(topology, state, (), done)

    def _take_input(self, topology, state, finished):
        update = self._update()
        self._case.add(0, "load")
        event = self._case.add(0, "input", writes=self._case.writes(update.items()))
        if finished and (state.nodes or state.sends):
            keep_finished(topology, state, finished)
        begin(topology, state, update)
        self._expect_checkpoint(event, topology, state)

    def _steer(self, topology, state):
        writes = self._writes() if self._random.random() < 0.5 else [*self._update().items()]
        goto = self._targets(topology)
        self._case.add(0, "load")
        event = self._case.add(0, "command", command=self._case.reply(writes, goto))
        event.real = REFUSED
        command = Command(update=writes, goto=goto)
        steer(topology, state, read_result(topology, topology.nodes[START], command))
        self._expect_checkpoint(event, topology, state)

    def _step(self, topology, state, ns, done):
        due = plan(state)
        outcomes = [done.get(task[:2]) or self._run(topology, state, ns, task) for task in due]
        if self._random.random() < 0.3:  # A router looks at the state with its own node's writes.
            with suppress(InvalidUpdateError):
                preview(topology, state, outcomes[0], alone=len(outcomes) == 1)
        event = self._case.add(0, "commit", ns=ns)
        event.real = REFUSED
        commit(topology, state, outcomes)
        if ns:
            note_writes(topology, state.wrote, outcomes)
        self._expect_checkpoint(event, topology, state)

    def _run(self, topology, state, ns, due):
        case, (name, index, send) = self._case, due
        node, task = topology.nodes[name], _task(state, due)
        given = send.arg if send else state.values
        start, writes = case.add(0, "start", task=task, ns=ns), []
        if name != START:  # START is given its input as writes, and not as a state.
            start.expect(self._grouped(given.items()), self._model_writes)
        if name == START:
            outcome = read_result(topology, node, given)
        elif node.action.graph:
            child = node.action.graph.topology
            final = self._run_subgraph(topology, child, given, task, ns)
            outcome = hand_back(topology, node, child, final, sent=index is not None)
        else:
            writes = self._writes()
            outcome = read_result(topology, node, Command(update=writes))
        goto = self._targets(topology) if not ns or state.step < _ROUTED_STEPS else []
        outcome.goto += targets(topology, name, goto)
        case.add(0, "finish", task=task, ns=ns, reply=case.reply(writes, goto))
        real = self._grouped(outcome.writes), sorted(outcome.echoes)
        case.add(0, "save", path=(task, *ns)).expect(real, self._model_outcome)
        return outcome

    def _run_subgraph(self, parent, child, given, task, ns):
        self._case.add(0, "enter", task=task, ns=ns)
        state, writes = new_state(child), [*given.items()]
        if task["send"] is None:
            writes = hand_down(parent, child, state, writes, {})
        begin(child, state, dict(writes))
        state.wrote = []
        while plan(state):
            self._step(child, state, (task, *ns), {})
        return state

    # Random results.

    def _value(self):
        return [self._random.randrange(1000)]

    def _update(self):
        return {key: self._value() for key in self._case.keys if self._random.random() < 0.7}

    def _writes(self):
        """Plain keys are seldom written, since a conflict ends the case."""
        return [
            (key, self._value())
            for key, (reducer, _) in self._case.keys.items()
            for odds in ((0.15, 0.005) if reducer == "plain" else (0.6, 0.1))
            if self._random.random() < odds
        ]

    def _targets(self, topology):
        rng = self._random
        count = rng.choices(range(4), weights=(14, 4, 1, 1))[0]
        names = map(name_of, rng.choices(range(1, len(topology.nodes)), k=count))
        return [Send(name, self._update()) if rng.random() < 0.4 else name for name in names]

    # Both sides, in one form.

    def _grouped(self, writes):
        """`hand_back` joins the writes to a key whose reducer is `operator.add` into one write."""
        grouped = {}
        for key, batch in by_key(writes).items():
            values = [list(getattr(write, "value", write)) for write in batch]
            is_joined = self._case.keys[key][0] == "add"
            grouped[key] = [n for value in values for n in value] if is_joined else values
        return grouped

    def _model_writes(self, writes):
        return self._grouped(self._case.pairs(writes))

    def _model_outcome(self, outcome):
        names = [*self._case.keys]
        return self._model_writes(outcome["writes"]), [names[k] for k in outcome["echoes"]]

    def _expect_checkpoint(self, event, topology, state):
        case = self._case
        real = {
            "step": state.step + 2,
            "values": self._grouped(state.values.items()),
            "plan": [_task(state, due) for due in plan(state)],
            "sends": case.reply([], state.sends)["sends"],
            "deferred": sorted(map(number_of, state.deferred)),
            "arrived": {
                (_join(topology.joins[name]), number_of(source))
                for name, sources in state.joins.items()
                for source in sources
            },
        }
        event.expect(real, self._model_checkpoint)

    def _model_checkpoint(self, checkpoint):
        frontier = checkpoint["frontier"]
        return {
            "step": checkpoint["step"],
            "values": self._model_writes(checkpoint["values"]),
            "plan": checkpoint["plan"],
            "sends": frontier["sends"],
            "deferred": frontier["deferred"],
            "arrived": arrivals(frontier),
        }


def _task(state, due):
    name, index, _ = due
    return {"step": state.step + 2, "node": number_of(name), "send": index}


def _join(join):
    return Join(frozenset(map(number_of, join.sources)), number_of(join.target))
