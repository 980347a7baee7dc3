"""Plays a story with both users and with each alone, and reports what differs.

For a long run: make two-users ARGS="--seeds 50"
"""

import argparse
import asyncio
import logging
import random
import re
import sys
import tempfile
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from unittest.mock import patch

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.server._inspector import reading
from surestep.store.sqlite import SqliteStore
from tests.support.two_users.project import ADMIN, STYLES
from tests.support.two_users.requests import (
    REQUESTS,
    public,
    start_batch,
    start_run,
    subscribe,
    watch_thread,
)
from tests.support.two_users.world import NAMES, World

_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_CUT_ID = re.compile(r"(?<=\")[0-9a-f-]*\.\.\.")
_VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z]+|\bid: \d+-\d+|\d{9,}|(?<=\"seconds\":)[\d.e-]+")
"""Times, the ids of events, revisions and durations."""
_COMPARED_TABLES = re.compile("surestep_items|surestep_server_(?!webhooks)")
"""The rest are compared through the API. A webhook's row changes with each try to send it."""
_DERIVED_COLUMNS = ("terms", "value_terms", "arrival", "expires_at")


async def _send(me, request):
    if request.claims and me.intrudes:
        await _claim(me, request)
    else:
        await me.send(request.route, lasts=request.lasts(me), **request.build(me))


async def _claim(me, request):
    """Ids are shared, so the reply may depend on the other user. It must show nothing of theirs."""
    if me.other.stock:
        me.aim_at_past_thread()
        await me.send(request.route, **request.build(me) | {"compared": False})
        await me.send("GET /threads/{thread_id}/history", compared=False)
        await me.send("GET /threads/{thread_id}/stream", lasts=True, **watch_thread(me))
        await me.send("POST /threads/{thread_id}/stream/events", lasts=True, **subscribe(me))
        await me.send("DELETE /threads/{thread_id}", compared=False)


async def _fire_cron(me, edited):
    """An admin who sets what is set already must not change whose cron it is."""
    cron = me.target("cron_id")
    if edited and me.other.stock:
        admin = {"authorization": ADMIN, "x-api-key": ADMIN}
        await me.world.send("PATCH", f"/runs/crons/{cron}", admin, json={"enabled": True})
    await me.world.fire(cron)


def _aims(style, request):
    if any(resource in request.about for resource in style.shared):
        return []
    # Aegra makes the thread of any run, so there only the requests that claim can intrude.
    if request.build is public or (style.is_aegra and request.build in (start_run, start_batch)):
        return ["own"]
    return ["own", "foreign", *(["mixed"] if "{run_id}" in request.route else [])]


def story(style, seed, *, is_short=False):
    """Return steps in which each user sends every request with every aim that suits it.

    A short story has each intrusion once, by either user, and about a quarter of the other
    requests, which cost the most.
    """
    steps = []
    for user in (0, 1):
        lots = random.Random(seed)  # Both users must draw the same lots.
        for request in REQUESTS:
            for aim in _aims(style, request):
                if not is_short or lots.randrange(4 if aim == "own" else 2) == user:
                    steps.append((user, aim, request))
        steps += [(user, "own", edited) for edited in (False, True, True)]
    random.Random(seed).shuffle(steps)
    return [(f"{seed} {number}", *step) for number, step in enumerate(steps)]


async def play(world, steps, present):
    """``present`` has the indexes of the users who take part."""
    users = [world.users[index] for index in present]
    for me in users:
        await me.write_thread_as_a_program()
        await me.restock()
    for seed, index, aim, what in steps:
        if (me := world.users[index]) in users:
            me.begin(seed, aim, None if isinstance(what, bool) else what)
            await (_fire_cron(me, what) if isinstance(what, bool) else _send(me, what))
            await me.restock()
    for me in users:
        await read_everything(me)


async def read_everything(me):
    me.begin("end", "own")
    await me.send("POST /threads/search", json={"limit": 1000})
    for thread in me.stock["asking_thread"], me.stock["busy_thread"]:
        await me.send("GET /threads/{id}/history", path={"id": thread}, params={"limit": 1000})
    await me.send("POST /runs/crons/search", json={"limit": 1000})


def _normal(text, me):
    """Remove from a text what differs by chance."""
    numbers = {}

    def name(found):
        return (
            "THEIRS"
            if found[0] in me.foreign_ids
            else f"ID{numbers.setdefault(found[0], len(numbers))}"
        )

    return _VARYING.sub("", _ID.sub(name, _CUT_ID.sub("", text)))


def _is_marked(text, name):
    return f"{name}-secret" in text or f"{name}-label" in text


def _seen_by(me, rows):
    """Return the user's replies and rows, each with its description."""
    seen = [(what, _normal(str(reply), me)) for what, reply, compared in me.replies if compared]
    own = []
    for table, row in rows:
        text = str({key: value for key, value in row.items() if key not in _DERIVED_COLUMNS})
        if _COMPARED_TABLES.match(table) and _is_marked(text, me.name):
            own.append((f"a row of {table}", _normal(text, me)))
    return seen + sorted(own)


def _difference(first, second):
    start = next((i for i, (a, b) in enumerate(zip(first, second)) if a != b), 0)
    start = max(start - 80, 0)
    return f"\n  together: {first[start : start + 300]}\n  alone:    {second[start : start + 300]}"


async def faults(style, seed, open_database, *, is_short=False):
    """Return what is wrong, in words, and the users of the story that both took part in.

    ``open_database`` is a context manager that gives a new saver and store.
    """
    steps, played = story(style, seed, is_short=is_short), {}
    for present in (0, 1), (0,), (1,):
        # On a busy machine, the inspector's time limit for a search would shorten its pages.
        with open_database() as (saver, store), patch.object(reading, "_SEARCH_SECONDS", 60):
            async with World(saver, store, style).serving() as world:
                await play(world, steps, present)
                played[present] = world.users, list(world.rows())
    found = []
    users, rows = played[0, 1]
    for index, me in enumerate(users):
        for what, reply, _ in me.replies:
            if _is_marked(str(reply), me.other.name):
                found.append(f"{what} showed {me.identity} the other's data: {str(reply)[:300]}")
            if reply.has_failed:
                found.append(f"{what} failed for {me.identity}: {reply}")
        alone, rows_alone = played[index,]
        pairs = zip_longest(_seen_by(me, rows), _seen_by(alone[index], rows_alone), fillvalue="??")
        for (what, together), (_, by_itself) in pairs:
            if together != by_itself:
                found.append(f"{what} differs for {me.identity}:{_difference(together, by_itself)}")
    mixed = [table for table, row in rows if all(_is_marked(str(row), name) for name in NAMES)]
    return found + [f"a row of {table} has the data of both users" for table in mixed], users


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "db")
        with SqliteSaver(path) as saver, SqliteStore(path) as store:
            yield saver, store


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many stories for each style")
    parser.add_argument("--first", type=int, default=1, help="the first story's seed")
    parser.add_argument("--style", action="append", choices=STYLES, help="by default, all")
    arguments = parser.parse_args()
    logging.disable()
    requests = 0
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        for name in arguments.style or STYLES:
            found, users = asyncio.run(faults(STYLES[name], seed, sqlite))
            if found:
                sys.exit("\n".join([f"Style {name}, seed {seed}:", *found]))
            requests += sum(len(me.replies) for me in users)
        print(f"Seed {seed} holds, after {requests} requests of two users together.", flush=True)


if __name__ == "__main__":
    main()
