"""Runs real graphs under random schedules, pauses, failures, crashes and races."""

import random
import time
from contextlib import aclosing, closing
from functools import partial
from itertools import count
from unittest.mock import patch

import anyio

from spec.graphs import NEVER, REDUCERS, build, digest, draw_graphs, name_of
from spec.recording import NO_COMMAND, STOPPED, Process, SimulatedCall, Tape, current_call
from spec.replay import Trace
from surestep._storage.ownership import rule
from surestep.checkpoint.memory import InMemorySaver
from surestep.errors import (
    GraphRecursionError,
    RunInterruptedError,
    ThreadBusyError,
    UnknownInterruptError,
)
from surestep.types import Command

_ROUNDS = 8
_LONG = 200
"""After this many events a thread gets no more calls, and a call crashes."""
_THREAD = {"thread_id": "thread"}


class Flaky(Exception):
    """What a node raises."""


def record(number, seed):
    """Return ``number`` traces, each of several calls on one thread of a random graph."""
    graphs = draw_graphs(number, seed)
    with patch.object(rule, "GRACE", 0):  # Or each refusal would take a second.
        return [World(graphs[n % len(graphs)], f"{seed}/{n}").play() for n in range(number)]


class World:
    """Everything around the engine, and all of its choices."""

    _resendable = None
    """The update and goto that came with the last answer, to send again after a failure."""

    def __init__(self, graph, seed):
        self._seed, self._random = seed, random.Random(seed)
        pick = self._random.choice
        self._backend = pick(["asyncio", "trio"])
        self.threaded = self.one_in(6)
        """Whether nodes are sync."""
        self._blocking = self.one_in(6)
        """Whether the engine treats the saver as one that does I/O."""
        self._graph = graph._replace(limit=pick([NEVER, NEVER, NEVER, 2, 3, 5]))
        self._pace = pick([1, 4, 4])
        """Nodes suspend fewer times than this."""
        self._flakiness = pick([0, 0, 0.1, 0.25])
        self._tape = Tape(InMemorySaver())
        self._numbers = count(self._random.randrange(100), 101)
        self._said = {}
        """By question: the last answer that was offered."""
        compiled = build(self._graph, pick(REDUCERS), self)
        self._processes = [
            compiled.copy({"checkpointer": Process(self._tape, blocking=self._blocking)})
            for _ in range(2)
        ]

    def one_in(self, odds):
        return self._random.randrange(odds) == 0

    async def dawdle(self, most=None):
        for _ in range(self._random.randrange(most or self._pace)):
            await anyio.lowlevel.checkpoint()

    def block(self):
        time.sleep(self._random.randrange(3) / 10_000)

    def path(self, ns):
        return self._tape.path(ns)

    def note(self, *event):
        current_call.get().note(*event)

    def draw(self):
        return self._random.randrange(2)

    def maybe_raise(self):
        if self._random.random() < self._flakiness:
            raise Flaky

    def play(self):
        anyio.run(self._play, backend=self._backend)
        threads = ", sync nodes" * self.threaded + ", blocking saver" * self._blocking
        return Trace(f"Run {self._seed} ({self._backend}{threads})", self._graph, self._tape.events)

    async def _play(self):
        for _ in range(_ROUNDS):
            with self._tape.lock:
                state = self._processes[0].get_state({"configurable": _THREAD})
                self._tape.events.append(("Look", 0, self._tape.asked(state.interrupts)))
            finished = state.created_at and not state.tasks
            if len(self._tape.events) > _LONG or (finished and not self.one_in(3)):
                return
            async with anyio.create_task_group() as self._rivals:
                if self.one_in(3):
                    for client in (1, 2):
                        self._rivals.start_soon(self._race, client)
                else:
                    await self._call(1, self._processes[0], "alone")

    async def _race(self, client):
        await self._linger(25)
        await self._call(client, self._random.choice(self._processes), "racing")

    async def _linger(self, most):
        if self.threaded or self._blocking:
            await anyio.sleep(self._random.randrange(most) / 10_000)
        else:
            await self.dawdle(most)

    def _request(self, graph, role):
        """Return an input for the graph, and the event that says the same."""
        state = graph.get_state({"configurable": _THREAD})
        tape, value = self._tape, next(self._numbers)
        waiting = tape.asked(state.interrupts)
        if state.created_at is None or self.one_in(12 if state.tasks else 2):
            return {"log": [value]}, ("Begin", value)
        resume, offered = None, set()
        # An answer with no id is for the question that is open when the call is made. In a race we
        # cannot always know which that is. At a breakpoint, or from inside the loop over a stream,
        # it is kept for one that is yet to be asked.
        unsure = self.threaded or self._blocking or tape.is_pausing()
        certain = role == "alone" or (role == "racing" and not unsure)
        meant = waiting or tape.unfinished()
        early = not meant and _has_breakpoints(self._graph)
        certain &= len(meant) < 2 and not early and (role == "alone" or bool(waiting))
        if certain and self.one_in(2):
            resume, offered = value, {(question, value) for question in meant}
        elif not self.one_in(6):
            chosen = [id for id, q in tape.questions.items() if (q in meant) != self.one_in(4)]
            resume = {id: self._answer(tape.questions[id]) for id in chosen} or None
            offered = {(tape.questions[id], resume[id]) for id in chosen}
        self._said.update(offered)
        if self._resendable and any(task.error for task in state.tasks):
            value, goto = self._resendable
        elif self.one_in(4 if resume is not None and waiting else 10):
            goto = {self._random.randint(1, len(self._graph.nodes))} if self.one_in(2) else set()
        else:
            input = None if resume is None else Command(resume=resume)
            return input, ("Resume", offered, NO_COMMAND)
        self._resendable = (value, goto) if offered else None
        input = Command(resume=resume, update={"log": [value]}, goto=[*map(name_of, goto)])
        return input, ("Resume", offered, ([value], goto))

    def _answer(self, question):
        """Repeat the last answer to a question, or give another."""
        is_repeat = question in self._said and self.one_in(2)
        return self._said[question] if is_repeat else next(self._numbers)

    async def _call(self, client, graph, role):
        """Make a call that is "alone", "racing" another, or "inside" the loop over a stream."""
        input, opening = self._request(graph, role)
        fuse = self._random.randrange(1, 30) if self.one_in(4) else _LONG
        call = SimulatedCall(self._tape, client, opening, fuse, self)
        if_busy = self._random.choice(["raise", "wait", "interrupt"])
        config = {
            "configurable": {**_THREAD, **call.configurable, "if_busy": if_busy},
            "recursion_limit": self._graph.limit,
            "max_concurrency": self._random.choice([None, None, None, 2]),
        }
        ways = [self._invoke, partial(self._stream, may_call=role == "alone")]
        way = self._random.choice(ways + [self._in_thread] * self.threaded)
        ended = STOPPED
        token = current_call.set(call)
        try:
            async with anyio.create_task_group() as group:
                if self.one_in(6):
                    group.start_soon(self._cancel, group.cancel_scope)
                ended = await _ending(way(graph, input, config))
                group.cancel_scope.cancel()
        finally:
            current_call.reset(token)
            if call.opened or ended is not STOPPED:
                call.note("Return", *(STOPPED if call.crashed else ended))

    async def _cancel(self, scope):
        await self._linger(30)
        scope.cancel()

    def _returned(self, output, chunks):
        interrupts = [i for chunk in chunks for i in chunk.get("__interrupt__", ())]
        digests = set() if output is None else {digest(output["log"])}
        return "returned", digests, self._tape.asked(interrupts)

    async def _invoke(self, graph, input, config):
        output = await graph.ainvoke(input, config)
        return self._returned(output, [output or {}])

    async def _stream(self, graph, input, config, *, may_call):
        """Read slowly, and perhaps give up, or have the thread called between two chunks."""
        chunks = []
        async with aclosing(graph.astream(input, config, stream_mode="updates")) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                if may_call and self.one_in(4):
                    may_call = False
                    if self.one_in(3):
                        await self._call(2, graph, "inside")
                    else:
                        self._rivals.start_soon(self._call, 2, graph, "racing")
                await self._linger(12)
                if self.one_in(20):
                    return STOPPED
        return self._returned(None, chunks)

    async def _in_thread(self, graph, input, config):
        def read():
            with closing(graph.stream(input, config, stream_mode="updates")) as stream:
                return self._returned(None, list(stream))

        return await anyio.to_thread.run_sync(read)


async def _ending(call):
    try:
        return await call
    except (Flaky, GraphRecursionError):
        return "raised", (), ()
    except (ThreadBusyError, RunInterruptedError, UnknownInterruptError):
        return STOPPED
    except Exception as error:  # unless it has crashed, the specification will reject this
        return ascii(error), (), ()


def _has_breakpoints(graph):
    inner = [subgraph for node in graph.nodes for subgraph in node.inner]
    return bool(graph.before or graph.after) or any(map(_has_breakpoints, inner))
