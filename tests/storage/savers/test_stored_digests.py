"""Digests are stored, so a later release must work out the same ones."""

import asyncio
import shutil
from pathlib import Path

import pytest

from surestep.func import task
from surestep.types import Command, Send, interrupt
from tests.support.graphs import chain, logs, thread
from tests.support.savers import open_saver

FIXTURE = Path(__file__).parent / "fixtures" / "format-2-digests.db"
REQUEST = Command(resume="yes", update={"log": ["approved"]})


def graph_of(saver, order, *, fails):
    double = task(lambda item: item["name"] * 2)

    async def call(name):
        return await double({"name": name, "size": 1})

    async def node(state):
        results = dict(zip(order, await asyncio.gather(*map(call, order))))
        interrupt("go on?")
        if fails:
            raise ConnectionError
        return {"value": results}

    return chain(node=node).compile(saver)


def write_fixture(path):
    """Never make it again."""
    with open_saver(path) as saver:
        graph = graph_of(saver, "ab", fails=True)
        asyncio.run(graph.ainvoke({}, thread()))
        with pytest.raises(ConnectionError):
            asyncio.run(graph.ainvoke(REQUEST, thread()))


def test_stored_calls_and_commands_are_recognised(tmp_path):
    with open_saver(str(shutil.copy(FIXTURE, tmp_path))) as saver:
        done = asyncio.run(graph_of(saver, "ba", fails=False).ainvoke(REQUEST, thread()))
    assert done == {"log": ["approved"], "value": {"a": "aa", "b": "bb"}}


NOTES = FIXTURE.with_name("format-2-notes.db")


def booking(saver, order, booked):
    """Its notes name their callers, and the answers that came before them."""

    @task
    def book(seat):
        booked.append(seat)
        return len(booked)

    async def book_for(guest, seat):
        return await book(seat)

    async def node(state):
        seat = interrupt("Which seat?")
        tickets = await asyncio.gather(*(book_for({"id": id}, seat) for id in order))
        interrupt("Send them?")
        return {"value": dict(zip(order, tickets))}

    builder = chain(node=node, pack=logs("pack"), post=logs("post")).add_node("copy", logs("copy"))
    builder.add_conditional_edges("node", lambda _: Send("copy", {}))
    return builder.compile(saver, interrupt_after=["copy"])


def write_notes_fixture(path):
    """Never make it again."""
    with open_saver(path) as saver:
        for name, answers in ("asking", ["aisle"]), ("stopped", ["aisle", "yes"]):
            graph = booking(saver, [1, 2], [])
            for input in {}, *(Command(resume=answer) for answer in answers):
                asyncio.run(graph.ainvoke(input, {**thread(name), "max_concurrency": 1}))


def test_stored_notes_tell_equal_calls_apart(tmp_path):
    with open_saver(str(shutil.copy(NOTES, tmp_path))) as saver:
        graph = booking(saver, [2, 1], booked := [])
        done = asyncio.run(graph.ainvoke(Command(resume="yes"), thread("asking")))
        stopped = graph.get_state(thread("stopped"))
    assert (stopped.values, stopped.next) == (done, ("post",))
    assert (done["value"], booked) == ({1: 1, 2: 2}, [])
