"""`take_back`, with which the server rolls back a run that gave an answer."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import task
from surestep.graph import START, StateGraph
from surestep.recovery import Position, take_back
from surestep.types import Command, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


class Log(TypedDict):
    log: Annotated[list, operator.add]


@task
async def shout(text):
    return text.upper()


def build(ran, depth):
    """After a first step, two nodes ask and one does not, all inside ``depth`` other graphs."""

    def node(name):
        async def run(state):
            word = await shout(interrupt(name)) if name in ("left", "right") else name
            ran.append(word)
            return {"log": [word]}

        return run

    builder = StateGraph(Log).add_node("first", node("first")).add_edge(START, "first")
    for name in "left", "quiet", "right":
        builder.add_node(name, node(name)).add_edge("first", name)
    for _ in range(depth):
        builder = StateGraph(Log).add_node("inner", builder.compile()).add_edge(START, "inner")
    return builder


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("make_saver", [InMemorySaver, lambda: SqliteSaver(":memory:")])
def test_the_question_is_open_again_and_earlier_work_is_kept(make_saver, depth):
    async def main():
        ran = []
        graph = build(ran, depth).compile(saver)
        asked = (await graph.ainvoke({"log": []}, THREAD))["__interrupt__"]
        ids = {question.value: question.id for question in asked}
        await graph.ainvoke(Command(resume={ids["left"]: "kept"}), THREAD)
        for run_id in "once", "twice":
            start = await Position.read(graph, "t")
            await graph.ainvoke(Command(resume="wrong"), THREAD | {"metadata": {"run_id": run_id}})
            await saver.adelete_for_runs([run_id])
            await take_back(graph, "t", start)
            await take_back(graph, "t", start)  # As after a crash.
            assert [one.id for one in (await graph.aget_state(THREAD)).interrupts] == [ids["right"]]
        out = await graph.ainvoke(Command(resume="right"), THREAD)
        assert out == {"log": ["first", "KEPT", "quiet", "RIGHT"]}
        assert ran == ["first", "quiet", "KEPT", "WRONG", "WRONG", "RIGHT"]

    saver = make_saver()
    try:
        asyncio.run(main())
    finally:
        saver.close()
