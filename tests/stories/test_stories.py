"""Runs random stories. `make stories` runs many more, and new ones each time."""

import logging

import pytest
from hypothesis.stateful import run_state_machine_as_test

from surestep._storage.sql.link import Link
from tests.stories.story import machine_for
from tests.stories.troubles import fused_run
from tests.stories.worlds import Library, Served
from tests.support.driving import examples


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
    ("world", "count"), [(Library, 60), (Served, 40)], ids=["library", "served"]
)
def test_no_trouble_changes_what_a_story_means(world, count, database):
    settings = examples(count, stateful_step_count=8)
    run_state_machine_as_test(machine_for(world, database), settings=settings)
