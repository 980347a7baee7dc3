"""A node's concurrent calls find their own results and answers, in whatever order they start."""

import asyncio
import contextvars
import operator
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage

from surestep._values.digests import digest_arguments
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.func import task
from surestep.graph import START, StateGraph
from surestep.testing import check_recovery
from surestep.types import Command, RetryPolicy, interrupt
from tests.support.graphs import chain, questions, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def as_subgraph(work, checkpointer=None):
    graph = chain(work=lambda state: {"value": work(state["value"])}).compile(checkpointer)

    async def call(item):
        return (await graph.ainvoke({"value": item}))["value"]

    return call


def as_remembering(work):
    return as_subgraph(work, True)


def as_task(work):
    made = task(work)

    async def call(item):
        return await made(item)

    return call


def as_code(work):
    async def call(item):
        return work(item)

    return call


each_kind = pytest.mark.parametrize("kind", [as_subgraph, as_remembering, as_task, as_code])


def gathering(call, orders):
    """Return a node whose calls start in the next of ``orders`` each time that it runs."""
    orders = iter(orders)

    async def node(state):
        order = next(orders)
        results = await asyncio.gather(*map(call, order), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return {"value": dict(zip(order, results))}

    return node


def run(graph, input, config=None, **options):
    return asyncio.run(graph.ainvoke(input, config or thread(), **options))


@each_kind
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_an_answer_reaches_the_call_that_asked(kind, durability, tmp_path):
    call = kind(lambda item: f"{item} {interrupt(item) if item == 'b' else 'free'}")
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        graph = chain(node=gathering(call, ["abc", "cab"])).compile(saver)
        assert questions(run(graph, {}, durability=durability)) == ["b"]
        done = run(graph, Command(resume="approved"), durability=durability)
    assert done == {"log": [], "value": {"a": "a free", "b": "b approved", "c": "c free"}}


@each_kind
def test_an_old_question_is_answered_anew_in_another_order(kind):
    call = kind(lambda item: f"{item} {interrupt(item) if item == 'b' else 'free'}")
    graph = chain(node=gathering(call, ["ab", "ab", "ba"])).compile(InMemorySaver())
    run(graph, {})
    paused = graph.get_state(thread()).config
    run(graph, Command(resume="first"))
    assert run(graph, Command(resume="second"), paused)["value"] == {"a": "a free", "b": "b second"}


def test_concurrent_code_gets_the_answer_to_its_own_question():
    graph = chain(node=gathering(as_code(interrupt), ["ab", "ba", "ba"])).compile(InMemorySaver())
    assert questions(run(graph, {})) == ["a"]
    assert questions(run(graph, Command(resume="for a"))) == ["b"]
    assert run(graph, Command(resume="for b"))["value"] == {"a": "for a", "b": "for b"}


def test_a_retry_in_another_order_repeats_no_task():
    made, gather = [], None

    async def node(state):
        result = await gather(state)
        if "failed" not in made:
            made.append("failed")
            raise ConnectionError
        return result

    gather = gathering(as_task(lambda item: made.append(item) or item * 2), ["aab", "baa"])
    builder = chain(start=lambda state: None).add_edge("start", "node")
    builder.add_node(node, retry_policy=AT_ONCE)
    assert run(builder.compile(InMemorySaver()), {})["value"] == {"a": "aa", "b": "bb"}
    assert sorted(made) == ["a", "a", "b", "failed"]


@each_kind
def test_calls_whose_arguments_change_are_matched_by_order(kind):
    inner = kind(lambda item: f"{item[0]} {interrupt(item[0]) if item[0] == 'b' else 'free'}")
    node = gathering(lambda item: inner([item, uuid.uuid4()]), ["ab", "ab"])
    graph = chain(node=node).compile(InMemorySaver())
    run(graph, {})
    assert run(graph, Command(resume="approved"))["value"] == {"a": "a free", "b": "b approved"}


def answer_all(graph, output):
    while asked := output.get("__interrupt__"):
        output = run(graph, Command(resume={q.id: f"for {q.value}" for q in asked}))
    return output["value"]


@each_kind
def test_a_new_call_that_overtakes_an_earlier_one_gets_nothing_of_its(kind):
    call = kind(lambda item: f"{item} {interrupt(item)}")
    graph = chain(node=gathering(call, ["a", "ba", "ab"])).compile(InMemorySaver())
    assert answer_all(graph, run(graph, {})) == {"a": "a for a", "b": "b for b"}


@dataclass(slots=True)
class Seat:
    number: int


def tickets(callers, orders):
    """Each caller draws a ticket by the very same call. Return what each attempt saw."""
    numbers, seen = count(), []
    ticket = task(lambda: next(numbers), name="ticket")

    async def book(who):
        return await ticket()

    gather = gathering(lambda key: book(callers[len(seen)][key]), orders)

    async def node(state):
        seen.append((await gather(state))["value"])
        interrupt("?")

    graph = chain(node=node).compile(InMemorySaver())
    run(graph, {})
    run(graph, Command(resume="yes"))
    return seen


@pytest.mark.parametrize(
    "callers",
    [
        {"a": "ann", "b": "bob"},
        {"a": 1, "b": 2},
        {"a": {"name": "ann"}, "b": {"name": "bob"}},
        {"a": {"id": 1}, "b": {"id": 2}},
        {"a": [("order", "A1")], "b": [("order", "A2")]},
        {"a": Seat(1), "b": Seat(2)},
    ],
    ids=["names", "numbers", "records", "ids", "nested", "slots"],
)
def test_equal_calls_are_told_apart_by_who_makes_them(callers):
    assert tickets([callers] * 2, ["ab", "ba"]) == [{"a": 0, "b": 1}] * 2


def test_equal_calls_that_cannot_be_told_apart_are_never_swapped_in_silence():
    with pytest.raises(RuntimeError, match="could not be told from those of its earlier attempt"):
        tickets([{"a": 1, "b": 2}, {"a": 3, "b": 4}], ["ab", "ba"])


def test_an_equal_call_that_takes_the_result_of_a_later_one_is_reported():
    with pytest.raises(RuntimeError, match="could not be told from those of its earlier attempt"):
        tickets([{"a": {"id": 1}, "b": {"id": 2}}] * 2, ["a", "ba"])


@pytest.mark.parametrize("kind", [as_subgraph, as_remembering, as_task])
@pytest.mark.parametrize("where", ["node", "async task", "task"])
@pytest.mark.parametrize(
    "answers", [["yes", "no"], ["yes", "no", "yes"], ["yes", "no", "later", "no"]], ids="-".join
)
def test_a_new_answer_is_not_undone_by_a_call_that_was_given_the_old_one(kind, where, answers):
    made, results = [], []
    call = kind(lambda item: made.append(item) or item)

    async def node(state):
        answer = interrupt("Pay?")

        async def act():
            results.append([await call(answer), await call("either way")])
            raise ConnectionError

        if where == "async task":
            await asyncio.create_task(act())
        await (task(act)() if where == "task" else act())

    graph = chain(node=node).compile(InMemorySaver())
    run(graph, {})
    for answer in answers:
        with pytest.raises(ConnectionError):
            run(graph, Command(resume=answer))
    assert results == [[answer, "either way"] for answer in answers]
    assert sorted(made) == sorted({*answers, "either way"})


def test_a_subgraph_keeps_its_memory_when_an_answer_is_replaced():
    def work(state):
        if state["value"] == "yes":
            raise ConnectionError
        return {"log": [state["value"]]}

    inner = chain(work=work).compile(True)
    graph = chain(
        node=lambda state: {"value": inner.invoke({"value": interrupt("?")})["log"]}
    ).compile(InMemorySaver())
    for input in {}, Command(resume="first"), {}:
        run(graph, input)
    with pytest.raises(ConnectionError):
        run(graph, Command(resume="yes"))
    for input in Command(resume="no"), {}:
        run(graph, input)
    assert run(graph, Command(resume="last"))["value"] == ["first", "no", "last"]


def test_a_snapshot_shows_the_subgraph_that_was_given_the_new_answer():
    def work(state):
        raise ConnectionError

    inner = chain(work=work).compile()
    builder = chain(node=lambda state: inner.invoke({"value": interrupt("?")}))
    graph = builder.compile(InMemorySaver())
    run(graph, {})
    for answer in "yes", "no":
        with pytest.raises(ConnectionError):
            run(graph, Command(resume=answer))
        assert graph.get_state(thread(), subgraphs=True).tasks[0].state.values["value"] == answer


def test_an_answer_that_stands_keeps_a_call_whose_arguments_change():
    made = []
    call = as_task(made.append)

    async def node(state):
        await call([interrupt("Pay?"), uuid.uuid4()])
        return {"log": [interrupt("Again?")]}

    assert answered_in_turn(node, ("yes", 1), "no") == ["no"]
    assert len(made) == 1


def test_a_wrong_guess_is_reported_and_both_calls_are_made_afresh():
    """The callers look alike, so the new call is taken for the earlier, with changed arguments."""
    ask = task(lambda item: f"{item[0]} {interrupt(item[0])}", name="ask")

    async def call(item):
        return await ask(item)

    node = gathering(lambda item: call([item]), ["a", "ba", "ab", "ba"])
    graph = chain(node=node).compile(InMemorySaver())
    run(graph, {})
    with pytest.raises(RuntimeError, match="Continue thread 't' with None as the input"):
        run(graph, Command(resume="for a"))
    assert answer_all(graph, run(graph, None)) == {"a": "a for a", "b": "b for b"}


@pytest.mark.parametrize("follow_up", [False, True])
def test_subgraphs_under_as_completed_recover_from_a_crash_at_any_save(follow_up):
    async def search(state):
        return {"value": f"about {state['value']}"}

    researcher, shout = chain(search=search).compile(), task(str.upper, name="shout")

    async def supervise(state):
        found = []
        for call in asyncio.as_completed([researcher.ainvoke({"value": t}) for t in "abc"]):
            text = (await call)["value"]
            found.append((text, follow_up and await shout(text)))
        return {"value": sorted(found)}

    for _ in range(3):  # The calls start in the order of a set, which differs each time.
        check_recovery(chain(supervise=supervise).compile(), {})  # It raises at a difference.


def test_a_new_call_is_never_taken_for_a_call_of_another_task():
    @task
    def ask():
        return interrupt("sure?")

    @task
    def other():
        return "other"

    async def call(name):
        return await {"a": ask, "o": other}[name]()

    graph = chain(node=gathering(call, ["a", "oa"])).compile(InMemorySaver())
    run(graph, {})
    assert run(graph, Command(resume="yes"))["value"] == {"a": "yes", "o": "other"}


def test_calls_from_threads_are_noted_before_their_subgraph_stores_anything(tmp_path):
    """The database is copied as a crash would leave it, inside the second call."""
    orders, left = iter(["ab", "ba"]), str(tmp_path / "left")

    def work(state):
        if state["value"] == "b" and not (tmp_path / "left").exists():
            with sqlite3.connect(tmp_path / "db") as source, sqlite3.connect(left) as copy:
                source.backup(copy)
        return {"value": state["value"] * 2}

    inner = chain(work=work).compile()

    def node(state):
        with ThreadPoolExecutor(1) as pool:
            calls = {
                item: pool.submit(contextvars.copy_context().run, inner.invoke, {"value": item})
                for item in next(orders)
            }
        return {"value": {item: call.result()["value"] for item, call in calls.items()}}

    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        chain(node=node).compile(saver).invoke({}, thread())
    with SqliteSaver.from_conn_string(left) as saver:
        done = chain(node=node).compile(saver).invoke(None, thread())
    assert done["value"] == {"a": "aa", "b": "bb"}


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_nodes_own_calls_go_by_their_order_if_no_arguments_fit(in_loop):
    double, numbers = task(lambda n: n * 2), iter(range(4))

    def node(state):
        return {"log": [double(next(numbers)).result() for _ in "ab"], "value": interrupt("?")}

    async def router(state):
        return "__end__"

    builder = chain(node=node)
    graph = (builder.add_conditional_edges("node", router) if in_loop else builder).compile(
        InMemorySaver()
    )
    for input in ({}, Command(resume=1)):
        done = run(graph, input) if in_loop else graph.invoke(input, thread())
    assert done["log"] == [0, 2]


@dataclass
class Order:
    item: str


class Account:
    def __init__(self, name):
        self.name, self.lock = name, threading.Lock()


def test_arguments_are_told_apart_by_their_data_and_not_by_a_librarys_objects():
    data = [
        Order("a"),
        Order("b"),
        Account("a"),
        Account("b"),
        uuid.uuid4(),
        uuid.uuid4(),
        run,
    ]
    assert len({digest_arguments(value) for value in data}) == len(data)
    with ThreadPoolExecutor(1) as pool:
        before = digest_arguments([pool, Account("a")])
        pool.submit(int).result()
        assert digest_arguments([pool, Account("a")]) == before != ""


def test_large_and_tangled_arguments_are_read_whole():
    accounts = [Account(n) for n in range(16)]
    for account in accounts:
        account.others = accounts
    assert digest_arguments(accounts) != ""
    long = [[*range(1000)], "a"]
    assert digest_arguments(long) != digest_arguments([long[0], "b"])
    assert digest_arguments(long) != digest_arguments([[*range(999), 0], "a"])
    one, other = (digest_arguments([0] * 10 + [n] + [0] * 10) for n in (1, 2))
    assert one != other
    assert one.partition(".")[0] == other.partition(".")[0] == "edc5d50437c3442ac199c5876c02cd2b"


def test_a_stored_message_is_the_argument_that_it_was():
    inner = as_subgraph(lambda item: f"{item[1]} {interrupt('?') if item[1] == 'b' else 'free'}")
    orders = iter(["ab", "ba"])

    async def node(state):
        return await gathering(lambda item: inner([state["log"], item]), [next(orders)])(state)

    graph = chain(node=node).compile(InMemorySaver())
    run(graph, {"log": [HumanMessage("hi")]})
    assert run(graph, Command(resume="yes"))["value"] == {"a": "a free", "b": "b yes"}


def answered_in_turn(node, *answers):
    graph = chain(node=node).compile(InMemorySaver())
    for input in ({}, *(Command(resume=answer) for answer in answers)):
        output = run(graph, input)
    return output["log"]


def test_a_nodes_own_question_is_not_taken_for_a_later_concurrent_one():
    async def node(state):
        ask = as_code(interrupt)
        return {"log": [await ask("?"), await asyncio.create_task(ask("?")), await ask("?")]}

    assert answered_in_turn(node, 1, 2, 3) == [1, 2, 3]


@pytest.mark.parametrize(
    ("first", "second"),
    [([100, 100, 120], 120), ([100, 120, 120], 100)],
    ids=["the first takes the second's arguments", "the second has the first's old ones"],
)
def test_calls_that_follow_one_another_in_another_async_task_keep_their_order(first, second):
    prices = iter(first)

    async def tool():
        return [interrupt(next(prices)), interrupt(second)]

    async def node(state):
        return {"log": await asyncio.create_task(tool())}

    assert answered_in_turn(node, "flight", "hotel") == ["flight", "hotel"]


def test_a_chain_of_calls_may_go_on_before_another_has_started_again():
    double, orders = as_task(lambda item: item * 2), ["ab", "ab"]
    runs, went_on = [], None

    async def work(item):
        if len(runs) == 2 and item == "b":
            await went_on.wait()
        result = await double(item)
        if len(runs) == 2 and item == "a":
            result = await double(result)
            went_on.set()
        return result

    async def node(state):
        nonlocal went_on
        went_on = asyncio.Event()
        runs.append(None)
        return {"log": [(await gathering(work, orders)(state))["value"], interrupt("?")]}

    assert answered_in_turn(node, 1) == [{"a": "aaaa", "b": "bb"}, 1]


def test_a_node_that_catches_the_error_still_fails():
    ask, orders = as_task(lambda item: interrupt(item)), iter([[["a"]], [["b"], ["a"]]])

    async def node(state):
        return {"log": await asyncio.gather(*map(ask, next(orders)), return_exceptions=True)}

    with pytest.raises(RuntimeError, match="could not be told"):
        answered_in_turn(node, "for a")


@pytest.mark.parametrize("apart_by", ["name", "configurable", "context"])
def test_subgraphs_with_the_same_input_are_told_apart(apart_by):
    def call(item):
        def work(state):
            return {"value": f"{item} {interrupt('?') if item == 'b' else 'free'}"}

        graph = chain(work=work).compile(name=item if apart_by == "name" else "same")
        config = {"configurable": {"who": item}} if apart_by == "configurable" else None
        return graph.ainvoke({}, config, context=item if apart_by == "context" else None)

    graph = chain(node=gathering(call, ["ab", "ba"])).compile(InMemorySaver())
    run(graph, {})
    done = run(graph, Command(resume="yes"))["value"]
    assert [done[item]["value"] for item in "ab"] == ["a free", "b yes"]


def test_an_edit_of_a_paused_subgraph_keeps_its_calls_apart():
    call = as_subgraph(lambda item: f"{item} {interrupt(item) if item == 'b' else 'free'}")
    inner = chain(node=gathering(call, ["ab", "ba"])).compile()
    graph = chain(inner=inner).compile(InMemorySaver())
    run(graph, {})
    graph.update_state(graph.get_state(thread()).tasks[0].state, {"log": ["edited"]})
    assert run(graph, Command(resume="yes"))["value"] == {"a": "a free", "b": "b yes"}


@pytest.mark.parametrize("nested", [False, True])
def test_a_retry_in_another_order_needs_no_checkpointer(nested):
    made = []
    gather = gathering(as_task(lambda item: made.append(item) or item * 2), ["ab", "ba"])

    async def flaky(state):
        result = await gather(state)
        if "failed" not in made:
            made.append("failed")
            raise ConnectionError
        return result

    async def outer(state):
        return await task(flaky)(state)

    builder = chain(start=lambda state: None).add_edge("start", "node")
    builder.add_node("node", outer if nested else flaky, retry_policy=AT_ONCE)
    assert run(builder.compile(), {})["value"] == {"a": "aa", "b": "bb"}
    assert sorted(made) == ["a", "b", "failed"]


def test_a_new_concurrent_call_does_not_take_the_number_of_one_of_the_nodes_own():
    late = iter([False, False, True, True])

    async def tool():
        return [interrupt("flight?"), interrupt("hotel?")]

    async def node(state):
        if next(late):
            booked = await asyncio.create_task(tool())
            return {"log": [interrupt("name?"), *booked]}
        return {"log": [interrupt("name?"), *await asyncio.create_task(tool())]}

    assert answered_in_turn(node, "Ann", "flight", "hotel") == ["Ann", "flight", "hotel"]


def test_a_nodes_own_call_may_overtake_the_concurrent_one_that_came_before_it():
    shout, orders = as_task(lambda who: who.upper()), iter([("tool", "own"), ("own", "tool")])

    async def node(state):
        results = {}
        for who in next(orders):
            results[who] = await (shout(who) if who == "own" else asyncio.create_task(shout(who)))
        return {"log": [results, interrupt("?")]}

    assert answered_in_turn(node, 1) == [{"tool": "TOOL", "own": "OWN"}, 1]


async def test_an_answer_is_found_by_a_sync_call_inside_an_event_loop():
    """As in a notebook. A lone task runs in the caller's async task, and others in threads."""
    builder = StateGraph(Annotated[list, operator.add])
    for name in "ab":
        builder.add_node(name, lambda state, name=name: [interrupt(name)]).add_edge(START, name)
    graph, config = builder.compile(InMemorySaver()), thread()
    graph.invoke([], config)
    for question in graph.get_state(config).interrupts:
        result = graph.invoke(Command(resume={question.id: question.value.upper()}), config)
    assert result == ["A", "B"]


@pytest.mark.parametrize("kind", ["task", "subgraph", "question"])
def test_a_nodes_own_calls_keep_their_results_in_another_order(kind):
    """A set of strings has another order in each process."""
    items, inner = (
        ["a", "b"],
        StateGraph(str).add_node(str.upper).add_edge(START, "upper").compile(),
    )
    call = {
        "task": lambda item: task(str.upper)(item).result(),
        "subgraph": inner.invoke,
        "question": interrupt,
    }[kind]

    def node(state):
        results = {item: call(item) for item in items}
        interrupt("done?")
        return results

    graph = StateGraph(dict).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    result = graph.invoke({"a": ""}, thread())
    while asked := graph.get_state(thread()).interrupts:
        if asked[0].value == "done?":
            items.reverse()
        result = graph.invoke(Command(resume=asked[0].value.upper()), thread())
    assert result == {"a": "A", "b": "B"}


def test_an_answer_never_goes_to_another_question_without_a_word(caplog):
    asking = iter([["a"], ["b", "a"], ["c"]])
    graph = chain(node=lambda _: {"log": [*map(interrupt, next(asking))]}).compile(InMemorySaver())
    graph.invoke({}, thread())
    with pytest.raises(RuntimeError, match="could not be told"):
        graph.invoke(Command(resume="for a"), thread())
    asking = iter([["Pay 10?"], ["Pay 9000?"]])
    graph.invoke({}, thread("other"))
    graph.invoke(Command(resume="yes"), thread("other"))
    assert "asked another question than before" in caplog.text
