"""Real LangGraph and surestep, given the same program and the same calls, show the same things."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import INPUT, plain
from tests.support.comparable import comparable, comparable_way
from tests.support.driving import Thread, examples, ways
from tests.support.observing import Observer, differences
from tests.support.programs import Join, Program, programs

WAYS = ways(saver="memory", schedule=None, max_concurrency=None, streaming=True)
EDIT = {"log": ["edit"], "mix": 7}


class Pair:
    """A thread on each engine. Each method does one thing to both, and compares what they show."""

    steered = edited = False

    def __init__(self, program, way):
        self.program = comparable(program)
        way = comparable_way(self.program, way)
        threads = [Thread(self.program, way, engine) for engine in ("surestep", "langgraph")]
        self.sides, self.ours = [Observer(thread) for thread in threads], threads[0]

    def both(self, action):
        ours, theirs = map(action, self.sides)
        if self.steered:  # LangGraph's snapshots leave out the tasks of a caller's goto
            del ours["state"], theirs["state"]
        assert ours == theirs, next(differences(ours, theirs))

    def start(self):
        # Only surestep keeps the results of finished tasks.
        if all(task.result is None for task in self.ours.state().tasks):
            self.both(lambda side: side.run(INPUT))

    def proceed(self):
        question = min((i.value for i in self.ours.state().interrupts), default=None)

        def proceed(side):
            chosen = [i for i in side.thread.state().interrupts if i.value == question]
            side.answered |= {interrupt.id for interrupt in chosen}
            return side.run(side.thread.reply(chosen) if chosen else None)

        self.both(proceed)

    def finish(self):
        while self.ours.state().next:
            self.proceed()

    def update(self, node):
        state, name = self.ours.state(), self._name(node)
        # Only surestep keeps the results of finished tasks.
        if all(task.result is None for task in state.tasks) and self._can_stand_in(name, state):
            self.edited = True
            self.both(lambda side: side.update(EDIT, name))

    def fork(self, checkpoint, node):
        name = self._name(node)
        if self._can_stand_in(name, self._past(checkpoint)):
            self.edited = True
            self.both(lambda side: side.update(EDIT, name, side.past(checkpoint)))

    def _can_stand_in(self, name, state):
        """LangGraph runs a join's target even after an update as that very node.

        Nor does it defer a node again for the work that an update leads to.
        """
        joined = {link.target for link in self.program.links if isinstance(link, Join)}
        deferred = {node.name for node in self.program.nodes if node.defer}
        spoken_for = {due for due in state.next if name in (due, None)}
        return joined.isdisjoint(spoken_for) and deferred.isdisjoint(state.next)

    def _past(self, checkpoint):
        return self.ours.graph.get_state(self.sides[0].past(checkpoint))

    def replay(self, checkpoint):
        joins = any(isinstance(link, Join) for link in self.program.links)
        if joins and self.ours.way.durability == "exit":
            return  # LangGraph would count what the abandoned step had told a join
        # Only surestep forks again from a fork.
        if self._past(checkpoint).metadata["source"] in ("input", "loop"):
            self.both(lambda side: side.run(None, side.past(checkpoint)))

    def steer(self, node):
        goto = self._name(node) or ()
        target = Program(tuple(n for n in self.program.nodes if n.name == goto), ())
        if any(inner.asks for inner in target.all_nodes()):
            goto = ()  # LangGraph's snapshot would not show its questions
        if any(node.defer for node in target.nodes):
            goto = ()  # LangGraph would not run it
        self.steered |= bool(goto)
        self.both(lambda side: side.run(side.thread.api.Command(update=EDIT, goto=goto)))

    def compare_history(self):
        def history(side):
            states = side.thread.history()
            if self.edited:  # LangGraph writes an edit into the results of past tasks
                states = [state._replace(tasks=[t.name for t in state.tasks]) for state in states]
            return {"history": side.normal(states)}

        self.both(history)

    def _name(self, number):
        names = [node.name for node in self.program.nodes]
        sends = any(getattr(link, "sends", 0) for link in self.program.links)
        if not (sends or self.ours.way.durability == "exit"):
            names.insert(0, None)  # otherwise only surestep can tell which node ran last
        return names[number % len(names)]


@examples(30)
@given(programs(), WAYS, st.integers(1, 2))
def test_streams_states_and_history(program, way, turns):
    pair = Pair(program, way)
    for _ in range(turns):
        pair.start()
        pair.finish()
    pair.compare_history()


# An edit changes which tasks meet, which is what `comparable` goes by for these features.
EDITABLE = programs(without={"failures", "parent", "plain", "overwrites", "shared", "remembering"})
numbers = st.integers(0, 20)
calls = st.one_of(
    st.tuples(st.sampled_from(["start", "proceed", "finish"])),
    st.tuples(st.sampled_from(["update", "replay"]), numbers),
    st.tuples(st.just("fork"), numbers, numbers),
)


@examples(20)
@given(EDITABLE, WAYS, st.lists(calls, min_size=1, max_size=4))
def test_updates_replays_and_forks(program, way, calls):
    pair = Pair(program, way)
    pair.start()
    for method, *args in calls:
        getattr(pair, method)(*args)
    pair.finish()
    pair.compare_history()


@examples(15)
@given(EDITABLE, WAYS, st.lists(numbers, min_size=1, max_size=2))
def test_commands_as_input(program, way, nodes):
    pair = Pair(program, way)
    pair.start()
    for node in nodes:
        pair.steer(node)
    pair.finish()
    ours, theirs = (plain(side.thread.state().values) for side in pair.sides)
    assert ours == theirs
