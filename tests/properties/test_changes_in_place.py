"""A node may change earlier items of a key that it writes. What is stored is what the run saw."""

from contextlib import suppress

from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.building import INPUT
from tests.support.driving import Crash, Thread, examples, ways
from tests.support.model import Model
from tests.support.programs import editing, programs


@examples(50)
@given(editing(programs(max_nodes=4)), ways(), st.lists(st.integers(0, 12), max_size=2))
def test_each_checkpoint_has_the_changes_made_until_then(program, way, crashes):
    # The change is stored with the checkpoint, which only a built-in saver stores together with
    # the node's result. And under "exit", a subgraph that remembers saves before its parent.
    if way.saver == "protocol" or way.durability == "exit":
        crashes = []
    first, second = Model(program).turns(2)
    assume(second[-1].values["log"][0].endswith("*"))
    with Thread(program, way) as thread:
        for saves in crashes:
            thread.fuse.left = saves
            with suppress(Crash):
                thread.finish()
        thread.fuse.left = None
        assert thread.finish() == first[-1].values
        thread.send(INPUT)
        assert thread.finish() == second[-1].values
        expected = [(point.values, sorted(point.next)) for point in first + second]
        if way.durability == "exit":
            assert all(step in expected for step in thread.steps())
        else:
            assert thread.steps() == expected
