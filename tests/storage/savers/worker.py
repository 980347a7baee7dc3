"""A process for the tests to kill, freeze and race: ``ROLE LOCATION LEASE [ARGUMENT]``."""

import asyncio
import operator
import os
import signal
import sys
import threading
import time
from typing import Annotated, TypedDict

from surestep.errors import RunInterruptedError, StorageError, ThreadBusyError
from surestep.graph import END, START, StateGraph
from surestep.types import Command, Send, interrupt
from tests.support.savers import open_saver, thread

ROUNDS = 12


class State(TypedDict):
    log: Annotated[list, operator.add]


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def single(saver, node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(saver)


def rounds(saver, report=say):
    """Each round fans out to two nodes and a subgraph. Every entry in the log is unique."""

    def logs(name):
        def node(state, runtime):
            entry = f"{name}-{len(state['log'])}"
            report("ran", entry, runtime.execution_info.task_id)
            return {"log": [entry.ljust(600)]}

        return node

    def route(state):
        more = len(state["log"]) < 5 * ROUNDS
        return [Send("left", state), Send("right", state), "child"] if more else END

    child = StateGraph(State).add_sequence([("a", logs("a")), ("b", logs("b"))])
    builder = StateGraph(State).add_node("child", child.add_edge(START, "a").compile())
    for name in ("plan", "left", "right"):
        builder.add_node(name, logs(name))
    for source in (START, "left", "right", "child"):
        builder.add_edge(source, "plan")
    return builder.add_conditional_edges("plan", route).compile(saver)


def run_rounds(saver):
    graph = rounds(saver)
    start = None if graph.get_state(thread()).created_at else {"log": []}
    for _, chunk in graph.stream(start, thread(), subgraphs=True):
        for update in chunk.values():
            for entry in update.get("log", ()):
                say("shown", entry.strip())
    say("end")


def hold(saver, then=None):
    """Stay inside a node until told to go on."""

    def node(state):
        if then == "fork" and not os.fork():
            sys.stdin.readline()
            os._exit(0)
        say("holding")
        sys.stdin.readline()
        return {"log": ["holder"]}

    try:
        single(saver, node).invoke({"log": []}, thread())
        say("stored")
    except ThreadBusyError:
        say("refused")


def read_slowly(saver):
    """Hold a stream's first chunk until told to go on."""
    stream = single(saver, lambda state: {"log": ["reader"]}).stream(
        {"log": []}, thread(), stream_mode="values"
    )
    next(stream)
    say("parked")
    try:
        stream.close() if sys.stdin.readline() == "close\n" else list(stream)
        say("done")
    except ThreadBusyError:
        say("refused")
    sys.stdin.readline()


def keep_reading(saver):
    """Take a while over each chunk of a stream that never ends."""
    builder = StateGraph(State).add_node("node", dict).add_edge(START, "node")
    stream = builder.add_edge("node", "node").compile(saver).stream({"log": []}, thread())
    next(stream)
    say("reading")
    for _ in stream:
        time.sleep(0.3)


def think(saver):
    """Finish one step, and stay in the next until interrupted."""

    async def slow(state):
        say("thinking")
        await asyncio.Event().wait()

    builder = StateGraph(State).add_sequence([("node", lambda state: {"log": ["first"]}), slow])
    try:
        asyncio.run(builder.add_edge(START, "node").compile(saver).ainvoke({"log": []}, thread()))
    except RunInterruptedError:
        say("interrupted")


def fork_in_a_node(saver):
    """The child's run must wait for the parent's, and its exit must not harm the parent."""

    def node(state):
        if not os.fork():
            for name in ("other", "t"):
                config = thread(name, if_busy="wait")
                single(saver, lambda state: None).invoke({"log": ["child"]}, config)
            saver.close()
            os._exit(0)
        return {"log": ["parent"]}

    def keep_writing():
        while not done.is_set():
            single(saver, lambda state: None).invoke({"log": []}, thread("other", if_busy="wait"))
            time.sleep(0.02)

    done = threading.Event()
    (writer := threading.Thread(target=keep_writing)).start()
    for _ in range(3):
        single(saver, node).invoke({"log": []}, thread())
        say("child ended with", os.wait()[1])
    done.set()
    writer.join()


def close_the_loop(saver):
    async def node(state):
        loop.stop()
        await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    sys.left_open = loop.create_task(single(saver, node).ainvoke({"log": []}, thread()))
    loop.run_forever()
    loop.close()
    say("closed")
    sys.stdin.readline()


def leave_open(saver):
    os.dup2(1, 2)
    sys.left_open = single(saver, dict).stream({"log": []}, thread(), stream_mode="values")
    next(sys.left_open)
    say("left")


def race(saver, name):
    graph = single(saver, lambda state: {"log": []})
    say("ready")
    sys.stdin.readline()
    for n in range(10):
        graph.invoke({"log": [f"{name}{n}"]}, thread(if_busy="wait"))


def approve(saver):
    def node(state):
        answer = interrupt("ok?")
        say("acted")
        time.sleep(0.05)
        return {"log": [answer]}

    graph = single(saver, node)
    say("ready")
    sys.stdin.readline()
    try:
        graph.invoke(Command(resume="yes"), thread())
    except Exception as error:
        say("refused", type(error).__name__)


def fill_disk(saver):
    import resource  # Windows has none, and imports this module.

    graph = single(saver, lambda state: {"log": [os.urandom(20_000)]})
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    turns = 0
    try:
        for _ in range(100):
            turns = len(graph.invoke({"log": []}, thread())["log"])
    except StorageError as error:
        say(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    say(turns, len(graph.get_state(thread()).values["log"]))
    say(len(graph.invoke({"log": []}, thread())["log"]))


def main():
    role, location, lease, *arguments = sys.argv[1:]
    globals()[role](open_saver(location, lease=float(lease)), *arguments)
