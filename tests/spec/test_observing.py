"""Traces show the path that users run only if listening changes nothing."""

import attrs
from hypothesis import given

from spec.tapping import Tap, TappedSaver
from tests.support.driving import Thread, examples, ways
from tests.support.model import Model
from tests.support.programs import START, Edge, Up, programs


class Listener(Tap):
    """Notes each call of a session without its ids, and how many nodes had started by then."""

    def __init__(self, log):
        self.calls, self._log = [], log

    def _note(self, *call):
        self.calls.append((len(self._log.started), *call))

    def on_checkpoint(self, ns, values, metadata):
        return ns.count(":"), metadata["source"], metadata["step"]

    def on_writes(self, ns, task_id, writes):
        return ns.count(":"), [key for key, _ in writes]

    def on_saved(self, entries):
        self._note("write", entries)

    def load(self, ns, checkpoint_id):
        self._note("load", ns.count(":"))
        return super().load(ns, checkpoint_id)

    def release(self, stopped):
        self._note("release", stopped)
        super().release(stopped)


def saver_calls(program, way, watcher):
    thread = Thread(program, way)
    thread.watcher, listener = watcher, Listener(thread.log)
    thread.graph = thread.graph.copy({"checkpointer": TappedSaver(listener)})
    thread.finish()
    return listener.calls


def in_a_row(program):
    """Keep the nodes, and any router on the entry, but run them one after another."""
    nodes = [
        attrs.evolve(
            node,
            graph=node.graph and in_a_row(node.graph),
            calls=tuple(map(in_a_row, node.calls)),
            up=node.up and Up(),
        )
        for node in program.nodes
    ]
    names = [node.name for node in nodes]
    entry = type(program.links[0])(START, names[0])
    return attrs.evolve(program, nodes=tuple(nodes), links=(entry, *map(Edge, names, names[1:])))


def assert_same_calls(program, way):
    Model(program).turns(1)
    seen = []
    probed = saver_calls(program, way, lambda action, task: seen.append(action))
    assert "Start" in seen
    assert probed == saver_calls(program, way, None)


# Both tests leave the order of tasks nothing to chance.
@examples(25)
@given(programs(max_nodes=3).map(in_a_row), ways(saver="memory", schedule=None))
def test_a_saver_gets_the_same_calls_with_and_without_a_probe(program, way):
    assert_same_calls(program, way)


@examples(15)
@given(
    programs(without={"failures", "retries"}, max_depth=0),
    ways(loop="asyncio", async_nodes=True, saver="memory", schedule=None, max_concurrency=1),
)
def test_it_does_so_in_steps_of_several_tasks_too(program, way):
    assert_same_calls(program, way)
