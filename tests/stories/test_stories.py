"""Runs random stories. `make stories` runs many more, and new ones each time."""

import logging
from contextlib import closing

import attrs
import pytest
from hypothesis.stateful import run_state_machine_as_test

from surestep._storage.sql.link import Link
from tests.stories.story import Story, machine_for
from tests.stories.troubles import CrashAtEnd, Drain, Meanwhile, Stop, fused_run
from tests.stories.worlds import Library, Served
from tests.support.driving import examples
from tests.support.programs import START, Edge, Node, Program, Route


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, monkeypatch):
    logging.disable(logging.ERROR)  # Each trouble is logged, and would bury the story.
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    if request.param == "sqlite":
        return tmp_path / "stories.db"
    monkeypatch.setattr(Link, "run", fused_run)
    return request.getfixturevalue("postgres_url")


@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    ("world", "count"), [(Library, 40), (Served, 30)], ids=["library", "served"]
)
def test_no_trouble_changes_what_a_story_means(world, count, database):
    settings = examples(count, stateful_step_count=8)
    run_state_machine_as_test(machine_for(world, database), settings=settings)


# Stories that have gone wrong before, so that they are told whatever the seed draws.


def line(*nodes, **options):
    names = [START, *(node.name for node in nodes)]
    return Program(nodes, tuple(map(Edge, names, names[1:])), **options)


ASKING, PLAIN = Node("c", writes=("log",), asks=1), Node("a", writes=("log",))
EDITING = Node("c", writes=("log",), asks=1, edits=("chat",))
SENT_BESIDE = Program(
    (Node("c"), Node("a"), Node("e", writes=("log",))),
    (Edge(START, "c"), Route(START, "a", sends=1), Edge("c", "e")),
    after=("a",),
)
TOLD = {
    "yes, Stop, no": (line(ASKING), True, [None, Stop(0, "answer otherwise")]),
    "a restart after an answer": (line(ASKING, PLAIN), True, [None, Drain(0)]),
    "a crash at a Send's breakpoint": (SENT_BESIDE, True, [CrashAtEnd()]),
    "a change in place": (line(attrs.evolve(EDITING, asks=0), PLAIN), True, [Drain(0)]),
    "a change in place after an answer": (line(EDITING, PLAIN), True, [None, Drain(0)]),
    "a Stop beside a change in place": (line(EDITING, PLAIN), False, [None, Stop(0)]),
    "two retry policies": (line(Node("c", fails=2, attempts=3)), True, [None]),
    "a drain at a breakpoint": (line(Node("c"), PLAIN, before=("a",)), True, [Drain(0)]),
}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("world", [Library, Served])
@pytest.mark.parametrize("name", TOLD)
def test_a_story_that_has_gone_wrong(name, world, database):
    program, is_async, troubles = TOLD[name]
    with closing(Story(program, world, database, is_async)) as story:
        for trouble in troubles:
            story.go_on(trouble, 0, "checkpoint")


def test_a_thread_is_lost_only_when_it_is_idle_and_with_all_that_it_has(database):
    with closing(Story(line(PLAIN), Served, database)) as story:
        story.give_input(Meanwhile(0, "expire"))
        story.give_input(Meanwhile(0, "delete"))
