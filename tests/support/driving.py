"""Runs a `Program` in any of the ways that a user might, through one blocking interface."""

import os
import random
from contextlib import aclosing, closing
from itertools import islice

import anyio
import attrs
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from surestep._engine.settings import PROBE
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from tests.support.building import INPUT, Flaky, Log, answer, api, build, plain
from tests.support.programs import Record


def examples(count, **options):
    """Settings for ``count`` fixed examples, or for ``SURESTEP_EXAMPLES`` new ones."""
    more = int(os.environ.get("SURESTEP_EXAMPLES", 0))
    return settings(
        max_examples=more or count,
        derandomize=not more,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much],
        **options,
    )


class Crash(Exception):
    """The process is gone: nothing more is stored."""


class Fuse:
    """Lets through as many saves as are ``left``."""

    left = None

    def burn(self):
        if self.left == 0:
            raise Crash
        self.left = self.left and self.left - 1


class _Fused:
    """A built-in saver whose sessions can crash."""

    def claim(self, thread_id, owner):
        session, fuse = super().claim(thread_id, owner), self.fuse
        write = session.write

        def fused(packed, **options):
            fuse.burn()
            write(packed, **options)

        session.write = fused
        return session


class _Memory(_Fused, InMemorySaver):
    pass


class _Sqlite(_Fused, SqliteSaver):
    pass


class _Protocol(InMemorySaver):
    """Overrides protocol methods, so a run must use them."""

    def put(self, *args):
        self.fuse.burn()
        return super().put(*args)

    def put_writes(self, *args):
        self.fuse.burn()
        return super().put_writes(*args)


SAVERS = {
    "memory": _Memory,
    "protocol": _Protocol,
    "sqlite": lambda: _Sqlite.from_conn_string(":memory:"),
}


@attrs.frozen(repr=False)
class Way(Record):
    """All the choices that must make no difference to a result."""

    loop: str | None = None
    """The event loop, or None for the sync API."""
    async_nodes: bool = False
    saver: str | None = "memory"
    durability: str = "sync"
    max_concurrency: int | None = None
    schedule: int | None = None
    """Seeds the delays of each task's start and finish."""
    streaming: bool = False


def ways(**fixed):
    choices = {
        "loop": st.sampled_from([None, "asyncio", "trio"]),
        "async_nodes": st.booleans(),
        "saver": st.sampled_from(list(SAVERS)),
        "durability": st.sampled_from(["sync", "async", "exit"]),
        "max_concurrency": st.sampled_from([None, None, 1, 2, 3]),
        "schedule": st.none() | st.integers(0, 999),
        "streaming": st.booleans(),
    }
    return st.builds(Way, **choices | {name: st.just(value) for name, value in fixed.items()})


class Thread:
    """One thread of one program. Use it as a context manager."""

    def __init__(self, program, way, engine="surestep"):
        self.way, self.api, self.log = way, api(engine), Log()
        self.saver = self.fuse = self.watcher = None
        if engine != "surestep":
            self.saver = self.api.InMemorySaver()
        elif way.saver:
            self.saver = SAVERS[way.saver]()
            self.fuse = self.saver.fuse = Fuse()
        asynchronous = bool(way.loop and way.async_nodes)
        self.graph = build(
            program, engine, checkpointer=self.saver, asynchronous=asynchronous, log=self.log
        )
        self.control = None
        self.config = {"configurable": {"thread_id": "t"}}
        self._random = random.Random(way.schedule)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        if isinstance(self.saver, SqliteSaver):
            self.saver.close()

    async def _probe(self, action, subject, scheduler):
        if self.watcher:
            self.watcher(action, subject if hasattr(subject, "node") else None)
        if self.way.schedule is not None and action in ("Start", "Finish"):
            for _ in range(self._random.choice([0, 0, 1, 3, 9, 27])):
                await scheduler.sleep(0)

    def options(self, at=None):
        config = {"configurable": dict((at or self.config)["configurable"])}
        if self.way.schedule is not None or self.watcher:
            config["configurable"][PROBE] = self._probe
        if self.way.max_concurrency:
            config["max_concurrency"] = self.way.max_concurrency
        durability = self.way.durability if self.saver else None
        return {"config": config, "durability": durability, "control": self.control}

    def invoke(self, input, at=None):
        if not self.way.loop:
            return self.graph.invoke(input, **self.options(at))
        return self.wait(lambda: self.graph.ainvoke(input, **self.options(at)))

    def stream(self, input, at=None, *, into=None, limit=None, **options):
        """Read chunks ``into`` a list, and close the stream after at most ``limit``."""
        chunks = [] if into is None else into
        options |= self.options(at)

        async def read():
            async with aclosing(self.graph.astream(input, **options)) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    if len(chunks) == limit:
                        break

        if self.way.loop:
            self.wait(read)
        else:
            with closing(self.graph.stream(input, **options)) as stream:
                chunks.extend(islice(stream, limit))
        return chunks

    def update(self, values, as_node, at=None):
        if not self.way.loop:
            return self.graph.update_state(at or self.config, values, as_node)
        return self.wait(lambda: self.graph.aupdate_state(at or self.config, values, as_node))

    def wait(self, function):
        return anyio.run(function, backend=self.way.loop)

    def send(self, input, at=None):
        """Run until the thread stops, if only because a node has failed."""
        try:
            if self.way.streaming:
                self.stream(input, at, stream_mode=["values", "updates", "custom"], subgraphs=True)
            else:
                self.invoke(input, at)
        except Flaky:
            pass

    def state(self):
        return self.graph.get_state(self.config)

    def history(self):
        """Oldest first."""
        return list(self.graph.get_state_history(self.config))[::-1]

    def steps(self):
        """The values and what is next, after each step."""
        made = [state for state in self.history() if state.metadata["source"] == "loop"]
        return [(plain(state.values), sorted(state.next)) for state in made]

    def reply(self, interrupts):
        return self.api.Command(resume={i.id: answer(i.value) for i in interrupts})

    def next_input(self):
        """What moves the thread on: its first input, some of the answers it waits for, or None."""
        state = self.state()
        if state.created_at is None:
            return INPUT
        asked = sorted(state.interrupts, key=lambda interrupt: interrupt.value)
        count = self._random.randint(1, 3) if self.way.schedule else 1
        return self.reply(asked[:count]) if asked else None

    def finish(self):
        """Start the thread if need be, see it through all its stops, and return its values."""
        for _ in range(300):
            state = self.state()
            if state.created_at and not state.next:
                return plain(state.values)
            self.send(self.next_input())
        raise AssertionError(f"The thread is stuck at {state}")
