"""Digests are stored, so a later release must work out the same ones."""

import asyncio
import shutil
from pathlib import Path

import pytest

from surestep.func import task
from surestep.types import Command, interrupt
from tests.support.graphs import chain, thread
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
