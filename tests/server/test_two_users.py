"""Two users of one server cannot tell that the other exists. See `tests.support.two_users`.

Only the story on Postgres is whole. `make two-users` plays many whole stories in every style.
"""

import asyncio
from contextlib import contextmanager

import pytest

from surestep.checkpoint.postgres import PostgresSaver
from surestep.store.postgres import PostgresStore
from tests.support.two_users.check import faults, sqlite
from tests.support.two_users.project import STYLES
from tests.support.two_users.requests import REQUESTS
from tests.support.two_users.world import World


def test_every_route_is_driven():
    with sqlite() as (saver, store):
        served = World(saver, store, STYLES["threads_only"]).routes
    assert served == {request.route for request in REQUESTS}


@pytest.mark.parametrize(("seed", "style"), [*enumerate(STYLES)])
def test_users_are_apart(seed, style):
    found, _ = asyncio.run(faults(STYLES[style], seed, sqlite, is_short=True))
    assert not found, "\n".join(found[:5])


def test_users_are_apart_on_postgres(postgres):
    @contextmanager
    def database():
        url = postgres.create_database()
        with PostgresSaver(url) as saver, PostgresStore(url) as store:
            yield saver, store
        postgres.drop_database(url)

    found, users = asyncio.run(faults(STYLES["one_global_handler"], 100, database))
    assert not found, "\n".join(found[:5])
    # A route whose requests were all malformed would pass without having been tried.
    replies = [sent for user in users for sent in user.replies]
    served = {what.rpartition(" ")[0] for what, reply, _ in replies if reply.is_served}
    assert not {*map(str, REQUESTS)} - served
