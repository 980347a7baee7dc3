"""Any sequence of invoke, resume, update and fork leaves a thread where a simple model says."""

from itertools import count

import attrs
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from surestep.types import Command
from tests.support.building import INPUT, plain
from tests.support.driving import Thread, examples, ways
from tests.support.model import Asked, Model, Result, empty, merge
from tests.support.programs import Edge, programs

choices = st.integers(0, 30)


class ModelThread(Model):
    """A head, and how far its step has got. A question is known by the place that asks it."""

    def __init__(self, program):
        super().__init__(program, ask=self._ask)
        self.program = program
        self.move_to(empty(self.root))

    def move_to(self, point):
        self.head, self.answers, self.done, self.asked = point, {}, [], []

    def _ask(self, question):
        key = (*(number for number, _ in self._place), question)
        if key not in self.answers:
            raise Asked(key)
        return self.answers[key]

    def perform(self, scope, point, task):
        self._place.append((next(self._place[-1][1]), count()))
        try:
            return super().perform(scope, point, task)
        finally:
            self._place.pop()

    def start(self, input):
        shown = attrs.evolve(self.head, values=self.values())
        self.move_to(self.begin(self.root, shown, input))
        if not self._stops_before():
            self.proceed()

    def proceed(self):
        while due := self.head.due:
            self._place, self.done, self.asked = [(0, count())], [], []
            for task in due:
                try:
                    self.done.append(self.perform(self.root, self.head, task))
                except Asked as asked:
                    self.done.append(None)
                    self.asked += asked.args
            if self.asked:
                return
            stops_after = set(self.head.next) & set(self.program.after)
            self.move_to(self.commit(self.root, self.head, self.done))
            if stops_after or self._stops_before():
                return

    def _stops_before(self):
        return set(self.head.next) & set(self.program.before)

    def edit(self, values, node):
        """Finished tasks count, unless the edit speaks for them or leads to them."""
        edit = self.routed(self.root, self.head, Result(node, list(values.items()), []))
        again = {getattr(target, "node", target) for target in edit.targets}
        again |= {e.target for e in self.program.links if isinstance(e, Edge) and e.source == node}
        spoken = self.head.next.index(node) if node in self.head.next else None
        kept = [r for i, r in enumerate(self.done) if r and i != spoken and r.node not in again]
        still_due = self.head.earned - {result.node for result in (*kept, edit)}
        self.move_to(self.commit(self.root, self.head, [*kept, edit], still_due))

    def values(self):
        writes = [write for result in self.done if result for write in result.writes]
        return merge(self.head.values, writes)

    def next(self):
        return [name for i, name in enumerate(self.head.next) if not any(self.done[i : i + 1])]


def without_inner_breakpoints(program, outermost=True):
    nodes = [
        attrs.evolve(
            node,
            graph=node.graph and without_inner_breakpoints(node.graph, False),
            calls=tuple(without_inner_breakpoints(call, False) for call in node.calls),
        )
        for node in program.nodes
    ]
    stops = {} if outermost else {"before": (), "after": ()}
    return attrs.evolve(program, nodes=tuple(nodes), **stops)


PROGRAMS = programs(without={"failures", "remembering", "plain", "overwrites"}, max_nodes=4)


class Threads(RuleBasedStateMachine):
    thread = None

    @initialize(program=PROGRAMS.map(without_inner_breakpoints), way=ways())
    def create(self, program, way):
        self.program, self.thread, self.model = program, Thread(program, way), ModelThread(program)
        self.seen = {}
        """The model's point for each checkpoint that has been the head, with its config."""
        self.invoke()

    def teardown(self):
        if self.thread:
            self.thread.close()

    @rule()
    def invoke(self):
        self.thread.send(INPUT)
        self.model.start(INPUT)

    @rule()
    def proceed(self):
        self.thread.send(None)
        self.model.proceed()

    @precondition(lambda self: self.model.asked)
    @rule(which=st.sets(choices, min_size=1), answer=st.sampled_from(["yes", False, [0]]))
    def resume(self, which, answer):
        asked, waiting = self.model.asked, self.thread.state().interrupts
        questions = {asked[number % len(asked)][-1] for number in which}
        by_id = {interrupt.id: answer for interrupt in waiting if interrupt.value in questions}
        self.thread.send(Command(resume=answer if len(waiting) == 1 else by_id))
        self.model.answers |= {key: answer for key in asked if key[-1] in questions}
        self.model.proceed()

    @rule(node=choices, mix=choices)
    def update(self, node, mix):
        self._edit(self.thread.config, node, mix)

    @rule(checkpoint=choices, node=choices, mix=choices)
    def fork(self, checkpoint, node, mix):
        self._edit(self._go_back(checkpoint), node, mix)

    @rule(checkpoint=choices)
    def replay(self, checkpoint):
        self.thread.send(None, at=self._go_back(checkpoint))
        self.model.proceed()

    @rule(checkpoint=choices)
    def invoke_in_the_past(self, checkpoint):
        self.thread.send(INPUT, at=self._go_back(checkpoint))
        self.model.start(INPUT)

    def _go_back(self, checkpoint):
        config, point = list(self.seen.values())[checkpoint % len(self.seen)]
        self.model.move_to(point)
        return config

    def _edit(self, config, node, mix):
        name = self.program.nodes[node % len(self.program.nodes)].name
        values = {"log": ["edit"], "mix": mix}
        self.thread.update(values, name, at=config)
        self.model.edit(values, name)

    @invariant()
    def the_head_is_the_models(self):
        state, model = self.thread.state(), self.model
        assert plain(state.values) == model.values()
        assert sorted(state.next) == sorted(model.next())
        assert sorted(i.value for i in state.interrupts) == sorted(key[-1] for key in model.asked)
        self.seen[state.config["configurable"]["checkpoint_id"]] = state.config, model.head

    @invariant()
    def the_past_does_not_change(self):
        for config, point in self.seen.values():
            state = self.thread.graph.get_state(config)
            assert plain(state.values) == point.values
            assert sorted(state.next) == sorted(point.next)


TestThreads = Threads.TestCase
TestThreads.settings = examples(20, stateful_step_count=12)
