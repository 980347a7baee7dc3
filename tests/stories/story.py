"""Random stories: a graph, what its user does, and what goes wrong meanwhile."""

import asyncio

import attrs
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.stories.teller import Teller
from tests.stories.troubles import (
    Crash,
    CrashAtEnd,
    Drain,
    FullDisk,
    LostConnection,
    Meanwhile,
    Stop,
)
from tests.stories.worlds import Served
from tests.support.programs import START, Route, editing, programs

# These features end runs with errors, or repeat nodes by design.
_LEFT_OUT = ("failures", "unsaved", "overwrites", "plain")


def _without_retried_calls(program):
    """A retry calls a finished subgraph afresh, but a crash resets the count of attempts."""

    def tamed(node):
        graph = node.graph and _without_retried_calls(node.graph)
        calls = tuple(map(_without_retried_calls, node.calls))
        retries = {"fails": 0, "attempts": 1} if calls else {}
        return attrs.evolve(node, graph=graph, calls=calls, **retries)

    return attrs.evolve(program, nodes=tuple(map(tamed, program.nodes)))


@st.composite
def _eventful(draw):
    """A story needs pauses, which most random programs lack."""
    program = _without_retried_calls(draw(programs(without=_LEFT_OUT, max_nodes=4, max_depth=1)))

    def asking(node):
        if node.graph:
            return attrs.evolve(node, graph=with_pauses(node.graph))
        if not node.calls and draw(st.sampled_from([False] * 5 + [True])):
            node = attrs.evolve(node, fails=2, attempts=3)
        return attrs.evolve(node, asks=node.asks or draw(st.sampled_from([0, 1, 0])))

    def with_pauses(graph):
        return attrs.evolve(graph, nodes=tuple(map(asking, graph.nodes)))

    program, names = with_pauses(program), [node.name for node in program.nodes]
    before, after = (draw(st.sampled_from([(), *zip(names), ()])) for _ in range(2))
    if len(names) > 1 and draw(st.sampled_from([False, False, False, True])):
        # A step with a Send beside a plain node is rare too.
        program = attrs.evolve(program, links=(*program.links, Route(START, names[-1], sends=1)))
        after = draw(st.sampled_from([(names[-1],), after]))
    return attrs.evolve(program, before=before, after=after)


GRAPHS = _eventful() | editing(_eventful(), unwritten=True)


def _troubles(is_served, is_postgres):
    most = (14 if is_served else 8) * (1 if is_postgres else 4)
    statements, nodes = st.integers(0, most), st.integers(0, 3)
    kinds = [Crash, Crash, FullDisk, *[LostConnection] * is_postgres]
    thens = ["continue", "answer again", "answer otherwise", *["roll back"] * is_served]
    whats = ["enqueue", "reject", "interrupt", "click twice", "delete", "expire"]
    return st.one_of(
        st.none(),
        *(st.builds(kind, statements, st.booleans()) for kind in kinds),
        st.just(CrashAtEnd()),
        st.builds(Drain, nodes),
        st.builds(
            Stop, nodes, st.sampled_from(thens), st.booleans() if is_served else st.just(False)
        ),
        *[st.builds(Meanwhile, nodes, st.sampled_from(whats))] * is_served,
    )


class Story:
    """Its methods are the moves of `Teller`. A failure prints the calls that repeat it."""

    def __init__(self, program, world, database, asynchronous=True):
        self._lines = [f"story = Story({program}, {world.__name__}, database, {asynchronous})"]
        self._loop = asyncio.Runner()
        self._teller = Teller(program, asynchronous, world, database)
        self._loop.run(self._teller.begin())

    def __getattr__(self, name):
        def move(*args):
            self._lines.append(f"story.{name}({', '.join(map(repr, args))})")
            try:
                self._loop.run(getattr(self._teller, name)(*args))
            except Exception as error:
                error.add_note("\n".join(self._lines))
                raise

        return move

    def close(self):
        self._teller.ledger.release()
        self._loop.run(self._teller.world.close())
        self._loop.close()


def machine_for(world, database):
    """Return a state machine for one way to reach one database."""
    is_served = world is Served
    troubles, which = _troubles(is_served, "://" in str(database)), st.integers(0, 3)

    class Stories(RuleBasedStateMachine):
        story = None

        @initialize(program=GRAPHS, is_async=st.sampled_from([True, False, True]), trouble=troubles)
        def begin(self, program, is_async, trouble):
            self.story = Story(program, world, database, is_async)
            self.story.give_input(trouble)

        def teardown(self):
            if self.story:
                self.story.close()

        @rule(trouble=troubles, which=which, form=st.sampled_from(["id", "bare"]))
        def go_on(self, trouble, which, form):
            self.story.go_on(trouble, which, form)

        @rule(trouble=troubles, which=which)
        def go_on_from_newest_checkpoint(self, trouble, which):
            self.story.go_on(trouble, which, "checkpoint")

        @rule(trouble=troubles, which=which)
        def start_anew(self, trouble, which):
            if which == 0:
                self.story.give_input(trouble)
            else:
                self.story.answer_old_question(trouble, which)

        @rule(trouble=troubles, which=which, what=st.sampled_from(["edit", "cron", "delete"]))
        def manage(self, trouble, which, what):
            if what == "delete":
                self.story.delete()
            elif what == "cron" and is_served:
                self.story.fire_cron(trouble)
            else:
                self.story.edit(which)

    return Stories
