"""`check_recovery`: where it crashes, what it reports, and what it must not mistake for a fault."""

import re
import uuid
from datetime import datetime

import anyio
import pytest
from langchain_core.messages import AIMessage

from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.func import entrypoint, task
from surestep.graph import MessagesState
from surestep.store.memory import InMemoryStore
from surestep.testing import acheck_recovery, check_recovery
from surestep.types import RetryPolicy, interrupt
from tests.support.graphs import asks, logs
from tests.support.graphs_to_check import wire


def test_the_report_tells_pauses_from_crashes():
    graph = wire("START>a>ask>b", a=logs("a"), ask=asks("Go?"), b=logs("b")).compile()
    report = check_recovery(graph, {}, answers=[False])
    assert (report.repeated, report.repeated_after_crash) == (("ask",), ("a", "b"))
    assert report.exhaustive and report.unanswered == ()
    assert check_recovery(graph, {}, answers=[False], lose_work=False).repeated_after_crash == ()


def test_it_crashes_between_every_two_tasks():
    ran, restarts = [], set()

    def build():
        restarts.add("".join(ran))
        nodes = {name: lambda state, name=name: ran.append(name) for name in "abcxy"}
        inner = wire("START>x>y", x=nodes.pop("x"), y=nodes.pop("y")).compile()
        return wire("START>a,b>inner>c", inner=inner, **nodes).compile()

    check_recovery(build, {}, reset=ran.clear, lose_work=False, once=lambda: ran.count("b"))
    assert restarts == {"", "a", "ab", "abx", "abxy", "abxyc"}


def test_a_failure_can_be_replayed_alone():
    charges = []
    graph = wire("START>a>pay>b", pay=lambda state: charges.append(1)).compile()
    with pytest.raises(AssertionError) as failure:
        check_recovery(graph, {}, once=lambda: len(charges))
    [crash] = re.findall("replay='(.*)'", str(failure.value))
    with pytest.raises(AssertionError) as again:
        check_recovery(graph, {}, once=lambda: len(charges), replay=crash)
    assert str(again.value) == str(failure.value)
    assert check_recovery(graph, {}, once=lambda: len(charges), replay="after save 1").crashes == 1
    with pytest.raises(ValueError, match="It has 'after save 1'"):
        check_recovery(graph, {}, replay="soon")


async def test_parallel_questions_in_subgraphs_keep_their_answers():
    async def twice(state):
        await anyio.sleep(0)
        return {"log": [interrupt("first"), interrupt("second")]}

    inner = wire("START>x", x=twice).compile()
    graph = wire("START>a,b>c", a=inner, b=asks("b")).compile(interrupt_before=["c"])
    report = await acheck_recovery(graph, {}, answers=[1, None, 3])
    assert set(report.repeated) == {"a/x", "b"} and report.unanswered == ()


def test_no_node_survives_the_crash():
    survived = []

    @task
    async def step(number):
        return number

    @entrypoint(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    async def flow(numbers):
        try:
            return [await future for future in [step(number) for number in numbers]]
        except Exception as error:
            survived.append(error)

    assert check_recovery(flow, [1, 2]).exhaustive
    assert survived == []


def test_it_says_where_the_answers_ran_out():
    graph = wire("START>a>b", a=asks("Name?"), b=asks("Age?")).compile()
    assert check_recovery(graph, {}, answers=["Ana"]).unanswered == ("Age?",)
    with pytest.raises(AssertionError, match=r"(?s)0 times.*stopped at \['Name\?'\]"):
        check_recovery(graph, {}, once=lambda: 0)


def test_ids_and_clocks_are_no_fault():
    class Chat(MessagesState):
        draft: AIMessage

    def write(state):
        return {"draft": AIMessage(f"Ticket {uuid.uuid4()} opened at {datetime.now()}")}

    graph = wire("START>write>send", Chat, write=write, send=lambda s: {"messages": [s["draft"]]})
    assert "state['draft'].content" in check_recovery(graph.compile(), {"messages": ["hi"]}).ignored


def test_the_store_survives_a_restart():
    graph = wire(
        "START>a>b",
        a=lambda state, store: store.put(("n",), "k", {"v": 1}),
        b=lambda state, store: {"out": store.get(("n",), "k").value},
    )
    assert check_recovery(lambda: graph.compile(store=InMemoryStore()), {}).exhaustive


def test_with_reset_a_dict_is_taken_for_a_database():
    rows = {}
    graph = wire("START>a>b", a=lambda s: rows.update(k=1), b=lambda s: {"out": rows["k"]})
    with pytest.raises(AssertionError, match=r"`rows`.*pass reset="):
        check_recovery(graph.compile(), {})
    assert check_recovery(graph.compile(), {}, reset=rows.clear).exhaustive


def test_a_ledger_needs_no_reset():
    paid = {}
    graph = wire("START>pay>b", pay=lambda state: paid.update({state["kind"]: 10})).compile()
    assert check_recovery(graph, {"kind": "order-1"}, once=lambda: len(paid)).exhaustive


def test_the_graphs_own_serializer_is_used():
    class Lossy(JsonPlusSerializer):
        def dumps_typed(self, value):
            form, data = super().dumps_typed(value)
            return form, data.replace(b"0.123456", b"0.12")

    graph = wire("START>a", a=lambda state: {"out": 0.123456})
    with pytest.raises(AssertionError, match="does not load as it was stored"):
        check_recovery(graph.compile(InMemorySaver(serde=Lossy())), {})


def test_many_crashes_are_sampled():
    report = check_recovery(wire("START>a>b>c>d>e").compile(), {}, max_crashes=3)
    assert (report.crashes, report.exhaustive) == (3, False)


def test_an_error_of_the_clean_run_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        check_recovery(wire("START>a", a=lambda state: 1 / 0).compile(), {})


@pytest.mark.parametrize("once", ["pay", list])
def test_once_must_count(once):
    with pytest.raises(TypeError, match=r"lambda: len\(charges\)"):
        check_recovery(wire("START>pay").compile(), {}, once=once)
