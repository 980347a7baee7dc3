"""Traces show the path that users run only if listening changes nothing."""

from hypothesis import given
from hypothesis import strategies as st

from spec.tapping import Tap, TappedSaver
from tests.support.driving import Thread, examples, ways
from tests.support.model import Model
from tests.support.programs import programs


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


# One task at a time, and in the order of asyncio, since the calls could otherwise differ by chance.
@examples(30)
@given(programs(), st.data())
def test_a_saver_gets_the_same_calls_with_and_without_a_probe(program, data):
    Model(program).turns(1)
    way = data.draw(
        ways(loop="asyncio", saver="memory", schedule=None, max_concurrency=1, async_nodes=True)
    )
    seen = []
    probed = saver_calls(program, way, lambda action, task: seen.append(action))
    assert "Start" in seen
    assert probed == saver_calls(program, way, None)
