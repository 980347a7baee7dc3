"""However a program is run, it does what the sequential model does."""

from collections import Counter

import pytest
from hypothesis import assume, given

from surestep.errors import InvalidUpdateError
from tests.support.building import INPUT, plain
from tests.support.driving import Thread, examples, ways
from tests.support.model import Conflict, Model
from tests.support.programs import programs

STOPS = {"interrupts", "breakpoints", "failures"}


def assert_each_task_returned_once(thread, model):
    """A retry makes its node's calls again, so then only which tasks returned is fixed."""
    retries_calls = any(n.calls and n.attempts > 1 for n in model.root.program.all_nodes())
    tally = set if retries_calls else Counter
    assert tally(thread.log.returned) == tally(model.returned)


@examples(50)
@given(programs(without={*STOPS, "remembering"}), ways(saver=None))
def test_any_schedule_gives_the_models_result_without_a_saver(program, way):
    model, thread = Model(program), Thread(program, way)
    try:
        expected = model.run(INPUT)[-1].values
    except Conflict:
        with pytest.raises(InvalidUpdateError):
            thread.invoke(INPUT)
    else:
        assert plain(thread.invoke(INPUT)) == expected
        assert_each_task_returned_once(thread, model)


@examples(75)
@given(programs(), ways())
def test_any_schedule_and_any_pauses_give_the_models_history(program, way):
    model = Model(program)
    with Thread(program, way) as thread:
        try:
            first = model.run(INPUT)
            second = model.run(INPUT, first[-1])
        except Conflict:
            with pytest.raises(InvalidUpdateError):
                thread.finish()
                thread.send(INPUT)
                thread.finish()
            return
        assert thread.finish() == first[-1].values
        thread.send(INPUT)
        assert thread.finish() == second[-1].values
        expected = [(point.values, sorted(point.next)) for point in first + second]
        if way.durability == "exit":
            assert all(step in expected for step in thread.steps())
        else:
            assert thread.steps() == expected


@examples(50)
@given(programs(without={"failures", "unsaved"}), ways())
def test_a_pause_never_repeats_a_node_that_has_returned(program, way):
    # Under "exit" a call that has finished is not stored, so it is made again with its node.
    assume(way.durability != "exit" or not any(node.calls for node in program.all_nodes()))
    model = Model(program)
    model.turns(1)
    with Thread(program, way) as thread:
        thread.finish()
    assert_each_task_returned_once(thread, model)
