"""Random graphs of pure nodes have no race and lose nothing, so the checks must pass them all."""

from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from surestep.errors import InvalidUpdateError
from surestep.testing import check_determinism, check_graph, check_recovery
from tests.support.building import INPUT, Log, build
from tests.support.programs import programs

# Without these, the order of tasks can really show, or a node remembers that it has failed.
pure = programs(without=["remembering", "failures", "retries", "interrupts"], max_depth=1)
quick = settings(
    max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@quick
@given(pure, st.booleans())
def test_no_false_alarm(program, asynchronous):
    graph = build(program, asynchronous=asynchronous)
    with suppress(InvalidUpdateError):  # two writes to one key, in every order
        assert check_determinism(graph, INPUT, max_orders=4).orders
        assert check_recovery(graph, INPUT, max_crashes=8).crashes


@settings(quick, max_examples=150)
@given(programs(only=["joins", "defer"], max_nodes=6))
def test_second_runs_are_those_that_the_engine_makes(program):
    log = Log()
    graph = build(program, log=log)
    graph.invoke(INPUT)
    ran = [mark.partition(".")[0] for mark in log.started]
    twice = {name for name in ran if ran.count(name) > 1}
    found = check_graph(graph)
    assert {finding.kind for finding in found} <= {"runs-twice"}
    assert {finding.nodes[0] for finding in found} <= twice
    assert bool(found) == bool(twice)
