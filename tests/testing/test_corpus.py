"""Faulty graphs, each with a corrected twin. Every fault is caught, and no twin raises an alarm.

A case is a function of ``fixed`` that runs a check. Its decorator gives what the story must say.
"""

import asyncio
import dataclasses
import itertools
import operator
import threading
import time
import uuid
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from surestep.channels import UntrackedValue
from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint, task
from surestep.graph import END, START, MessagesState
from surestep.store.memory import InMemoryStore
from surestep.testing import check_determinism, check_graph, check_recovery, check_reducers
from surestep.types import Command, Send, interrupt
from tests.support.graphs_to_check import State, nothing, wire

CASES = []


def case(*phrases):
    def register(function):
        CASES.append(pytest.param(function, phrases, id=function.__name__))
        return function

    return register


def check_shape(builder, **options):
    if findings := check_graph(builder.compile(**options)):
        assert len(findings) == 1 or pytest.fail(f"More than one finding: {findings}")
        raise AssertionError(str(findings[0]))


# Timing


@case("When budget runs before rank", "rank changes state['items'] in place", "replay=['rank']")
def sorting_the_state_in_place(fixed):
    def rank(state):
        offers = list(state["items"]) if fixed else state["items"]
        offers.sort()
        return {"a": offers[0]}

    graph = wire("START>budget,rank", rank=rank, budget=lambda s: {"b": s["items"][0]})
    check_determinism(graph.compile(), {"items": [30, 10, 20]})


@case("When invoice runs before receipt", "'a' is written by invoice")
def numbering_from_a_shared_counter(fixed):
    def build():
        invoices = itertools.count(1)
        receipts = itertools.count(1) if fixed else invoices
        return wire(
            "START>invoice,receipt",
            invoice=lambda state: {"a": next(invoices)},
            receipt=lambda state: {"b": next(receipts)},
        ).compile()

    check_determinism(build, {})


@case("whether parallel tasks overlap", "credit[0], credit[1]", "state['out'] is 12")
def losing_an_update_across_an_await(fixed):
    def build():
        account, lock = {"balance": 0}, asyncio.Lock()

        async def credit(amount):
            async with lock if fixed else asyncio.Lock():
                balance = account["balance"]
                await asyncio.sleep(0)
                account["balance"] = balance + amount

        graph = wire("credit>total", credit=credit, total=lambda s: {"out": account["balance"]})
        graph.add_conditional_edges(START, lambda s: [Send("credit", n) for n in s["items"]])
        return graph.compile()

    check_determinism(build, {"items": [5, 7]})


@case("whether parallel tasks overlap", "english, french")
def threads_that_share_a_clients_setting(fixed):
    client = threading.local() if fixed else type("Client", (), {})()

    def translate(language):
        def node(state):
            client.language = language
            time.sleep(0.02)
            return {"log": [client.language]}

        return node

    graph = wire("START>english,french", english=translate("en"), french=translate("fr"))
    check_determinism(graph.compile(), {})


@case("When fetch runs before summarize", "raises KeyError('page') in summarize", "`cache`")
def reading_a_cache_that_a_sibling_fills(fixed):
    cache = {}
    graph = wire(
        "START>fetch>summarize" if fixed else "START>fetch,summarize",
        fetch=lambda state: cache.update(page="text"),
        summarize=lambda state: {"out": cache["page"].upper()},
    )
    check_determinism(graph.compile(), {})


@case("When review/save runs before research/use")
def subgraphs_that_share_a_store_key(fixed):
    def team(name):
        key = name if fixed else "scratch"
        return wire(
            "START>save>use",
            save=lambda state, store: store.put(("notes",), key, {"by": name}),
            use=lambda state, store: {"log": [store.get(("notes",), key).value["by"]]},
        ).compile()

    graph = wire("START>research,review", research=team("research"), review=team("review"))
    check_determinism(lambda: graph.compile(store=InMemoryStore()), {})


@case("When grade[", "changes state['a'] in place")
def sends_that_share_one_argument(fixed):
    def grade(job):
        rubric = dict(job["rubric"]) if fixed else job["rubric"]
        rubric.setdefault("subject", job["subject"])
        return {"log": [rubric["subject"]]}

    def fan_out(state):
        return [Send("grade", {"rubric": state["a"], "subject": s}) for s in state["items"]]

    graph = wire("grade>END", grade=grade).add_conditional_edges(START, fan_out)
    check_determinism(graph.compile(), {"a": {}, "items": ["art", "law", "maths"]})


@case("ask/quote[1]", "state['result']")
def taking_the_first_task_to_finish(fixed):
    @task
    def quote(carrier):
        return carrier

    @entrypoint()
    def ask(carriers):
        quotes = [quote(carrier) for carrier in carriers]
        if fixed:
            return min(future.result() for future in quotes)
        return wait(quotes, return_when=FIRST_COMPLETED).done.pop().result()

    check_determinism(ask, ["air", "sea"])


@case("redact changes state['messages'] in place")
def editing_a_message_that_a_sibling_reads(fixed):
    def redact(state):
        message = state["messages"][0].model_copy() if fixed else state["messages"][0]
        message.content = "***"
        return {"messages": [message]}

    def answer(state):
        return {"messages": [AIMessage(f"{uuid.uuid4()} you said {state['messages'][0].content}")]}

    graph = wire("START>answer,redact", MessagesState, answer=answer, redact=redact)
    check_determinism(graph.compile(), {"messages": ["4111"]})


@case("leaves something behind", "state['out']", "reset=")
def a_mutable_default_that_outlives_the_run(fixed):
    def collect(state, found=[]):  # noqa: B006
        found = [] if fixed else found
        found.append(state["kind"])
        return {"out": list(found)}

    check_determinism(wire("START>collect,other", collect=collect).compile(), {"kind": "x"})


# Recovery


@case("happens 2 times", "even with no crash", "Ran: pay, pay", "interrupt()")
def paying_before_asking(fixed):
    charges = []

    def pay(state):
        if not fixed:
            charges.append(10)
        if interrupt("Pay?") and fixed:
            charges.append(10)

    graph = wire("START>pay", pay=pay).compile()
    check_recovery(graph, {}, answers=[True], once=lambda: len(charges), lose_work=False)


@case("The effect 'charge' happens 2 times", "just before save", "drops repeats")
def paying_with_a_new_key_each_time(fixed):
    charges = set()

    async def pay(state, runtime):
        charges.add(runtime.execution_info.task_id if fixed else uuid.uuid4())

    graph = wire("START>quote>pay>mail", pay=pay).compile()
    check_recovery(graph, {}, once={"charge": lambda: len(charges)})


@case("just after save", "Ran before the crash: log_in", "raises KeyError('token') in fetch")
def keeping_a_token_in_a_closure(fixed):
    def build():
        session = {}

        def log_in(state):
            return {"a": "secret"} if fixed else session.update(token="secret")

        def fetch(state):
            return {"out": state["a"] if fixed else session["token"]}

        return wire("START>log_in>fetch", log_in=log_in, fetch=fetch).compile()

    check_recovery(build, {})


customer = None


@case("keep data in `customer`", "state['out'] is 'Dear None'")
def keeping_the_customer_in_a_global(fixed):
    def identify(state):
        global customer
        customer = "Ana"
        return {"a": customer}

    def greet(state):
        return {"out": f"Dear {state['a'] if fixed else customer}"}

    global customer
    customer = None
    check_recovery(wire("START>identify>greet", identify=identify, greet=greet).compile(), {})


@case("The result changes", "state['log']", "'log' is written by poll")
def counting_attempts_on_an_object(fixed):
    class Poller:
        attempts = 0

        def __call__(self, state):
            self.attempts = (len(state["log"]) if fixed else self.attempts) + 1
            return {"log": [self.attempts]}

    def build():
        graph = wire("START>poll", poll=Poller())
        return graph.add_conditional_edges("poll", lambda s: END if s["log"][2:] else "poll")

    check_recovery(lambda: build().compile(), {})


@case("finish changes state['items'][0]['done'] in place", "Before it ran: False")
def ticking_off_without_returning(fixed):
    def finish(state):
        state["items"][0]["done"] = True
        return {"items": state["items"]} if fixed else {"out": "ok"}

    check_recovery(wire("START>finish", finish=finish).compile(), {"items": [{"done": False}]})


@case("trim changes state['messages'][0].content in place")
def trimming_old_messages_in_place(fixed):
    def trim(state):
        first = state["messages"][0]
        first.content = first.content[:3]
        return {"messages": [first, "ok"] if fixed else ["ok"]}

    graph = wire("START>trim", MessagesState, trim=trim).compile()
    check_recovery(graph, {"messages": ["a long question"]})


@case("route changes state['items'] in place")
def a_router_that_pops_its_queue(fixed):
    def route(state):
        return {"items": state["items"][1:]} if fixed else None

    def router(state):
        return "work" if (state["items"] if fixed else state["items"].pop()) else END

    graph = wire("START>route work>END", route=route).add_conditional_edges("route", router)
    check_recovery(graph.compile(), {"items": [1, 2]})


@case("cannot be saved after search", "'items'", "generator")
def returning_a_generator(fixed):
    def search(state):
        hits = (word.upper() for word in ("a", "b"))
        return {"items": list(hits) if fixed else hits}

    check_recovery(wire("START>search", search=search).compile(), {})


@case("raises KeyError('client') in query", "UntrackedValue")
def needing_an_untracked_value_later(fixed):
    class Session(State):
        client: Annotated[object, UntrackedValue]

    def query(state):
        return {"out": bool((state.get("client") or object()) if fixed else state["client"])}

    graph = wire("START>connect>query", Session, connect=lambda s: {"client": 1}, query=query)
    check_recovery(graph.compile(), {})


@case("just before save", "both reads and changes")
def adding_to_a_stored_total(fixed):
    def award(state, store):
        points = store.get(("users",), "ana")
        orders = points.value["orders"] if points else []
        orders = sorted({*orders, "o1"}) if fixed else [*orders, "o1"]
        store.put(("users",), "ana", {"orders": orders})
        return {"out": len(orders)}

    check_recovery(lambda: wire("START>award", award=award).compile(store=InMemoryStore()), {})


@case("happens 2 times", "onboard, onboard")
def mailing_outside_a_task(fixed):
    sent = []

    def mail():
        sent.append("welcome")

    @entrypoint(InMemorySaver())
    def onboard(user):
        task(mail)().result() if fixed else mail()
        return interrupt("Plan?")

    check_recovery(onboard, "ana", answers=["pro"], once=lambda: len(sent), lose_work=False)


@case("happens 2 times", "book/confirm")
def booking_before_calling_a_subgraph_that_asks(fixed):
    bookings = []
    confirmation = wire("START>confirm", confirm=lambda s: {"out": interrupt("Sure?")}).compile()

    def book(state):
        if not fixed:
            bookings.append("seat")
        return {"out": confirmation.invoke({})["out"]}

    hold = (lambda state: bookings.append("seat")) if fixed else nothing
    graph = wire("START>hold>book", hold=hold, book=book).compile()
    check_recovery(graph, {}, answers=["yes"], once=lambda: len(bookings), lose_work=False)


# Shape


@case("unreachable", "'notify'")
def forgetting_an_edge(fixed):
    check_shape(wire("START>draft>send" + ">notify" * fixed, notify=nothing))


@case("unreachable", "'refund'")
def leaving_a_target_out_of_the_path_map(fixed):
    ends = {"buy": "sell", "return": "refund" if fixed else "sell"}
    graph = wire("START>triage sell,refund>END")
    check_shape(graph.add_conditional_edges("triage", lambda s: s["kind"], ends))


@case("endless-cycle", "write -> critique -> write")
def reflecting_for_ever(fixed):
    graph = wire("START>write>critique")
    check_shape(graph.add_conditional_edges("critique", nothing, ["write", *[END] * fixed]))


@case("endless-cycle", "plain edge from 'agent' to 'tools' is always taken")
def a_plain_edge_beside_a_router(fixed):
    def should_continue(state) -> Literal["tools", "__end__"]: ...

    graph = wire("START>agent tools>agent" + " agent>tools" * (not fixed))
    check_shape(graph.add_conditional_edges("agent", should_continue))


@case("endless-cycle", "the Command of 'supervisor'")
def a_plain_edge_beside_a_command(fixed):
    def supervisor(state) -> Command[Literal["coder", "__end__"]]: ...

    edges = "START>supervisor coder>supervisor" + " supervisor>coder" * (not fixed)
    check_shape(wire(edges, supervisor=supervisor))


@case("stuck-join", "'reply' waits for all of 'billing', 'support'", "no path runs them all")
def joining_exclusive_branches(fixed):
    graph = wire("billing,support>reply" if fixed else "billing+support>reply")
    graph.add_conditional_edges(
        START, lambda s: "billing" if s["a"] else "support", ["billing", "support"]
    )
    check_shape(graph)


@case("stuck-join", "'review' can run only after 'write'")
def joining_a_node_that_comes_later(fixed):
    graph = wire("START>plan write>review " + ("plan>write" if fixed else "plan+review>write"))
    check_shape(graph)


@case("runs-twice", "START -> docs + web -> answer + rerank -> answer")
def branches_of_different_lengths(fixed):
    join = "docs+rerank>answer" if fixed else "docs,rerank>answer"
    check_shape(wire(f"START>docs,web web>rerank {join}"))


@case("runs-twice", "'merge' runs twice", "defer=True")
def a_branch_that_may_retry(fixed):
    graph = wire("START>lint,test lint>merge", merge=(nothing, {"defer": fixed}))
    check_shape(graph.add_conditional_edges("test", nothing, ["test", "merge"]))


@case("write-conflict", "'legal', 'risk'", "'verdict'")
def parallel_nodes_that_declare_one_key(fixed):
    class Verdict(TypedDict):
        verdict: list

    class Review(TypedDict):
        text: str
        verdict: Annotated[list, operator.add] if fixed else list

    def assess(state) -> Verdict: ...

    check_shape(wire("START>legal,risk", Review, legal=assess, risk=assess))


@case("write-conflict", "sends to it several times")
def mapping_onto_a_plain_key(fixed):
    @dataclasses.dataclass
    class Summary:
        out: str

    @dataclasses.dataclass
    class Entry:
        log: list

    def summarize(page) -> Entry if fixed else Summary: ...
    def pages(state) -> list[Send]: ...

    graph = wire("summarize>END", summarize=summarize)
    check_shape(graph.add_conditional_edges(START, pages, ["summarize"]))


@case("no-checkpointer", "Inside 'ship'", "'deploy'")
def a_breakpoint_with_nothing_to_resume_from(fixed):
    ship = wire("START>build>deploy").compile(interrupt_before=["deploy"])
    check_shape(wire("START>ship", ship=ship), checkpointer=InMemorySaver() if fixed else None)


# Reducers


def check_key(annotation, **options):
    assert check_reducers(TypedDict("Schema", {"key": annotation}), **options) == ["key"]


@case("At key 'key'", "is not associative")
def averaging_scores(fixed):
    check_key(Annotated[float, max if fixed else lambda old, new: (old + new) / 2])


@case("merge changes the update")
def merging_into_the_update(fixed):
    def merge(old, new):
        new = dict(new) if fixed else new
        for key, value in old.items():
            new.setdefault(key, value)
        return new

    check_key(Annotated[dict[str, int], merge])


@case("extend changes the update", "extend(extend([], ")
def adopting_the_first_update(fixed):
    def extend(old, new):
        if not old:
            return list(new) if fixed else new
        old.extend(new)
        return old

    check_key(Annotated[list, extend])


@case("raises TypeError", "None")
def forgetting_that_an_update_may_be_none(fixed):
    def union(old, new):
        return (old or set()) | ((new or set()) if fixed else new)

    check_key(Annotated[set[str] | None, union])


@case("is not idempotent")
def keeping_a_document_twice(fixed):
    class Document(BaseModel):
        url: str

    def collect(old, new):
        return list({doc.url: doc for doc in old + new}.values()) if fixed else old + new

    check_key(Annotated[list[Document], collect], idempotent=["key"])


@pytest.mark.parametrize(("run", "phrases"), CASES)
def test_the_fault_is_caught(run, phrases):
    with pytest.raises(AssertionError) as failure:
        run(fixed=False)
    story = str(failure.value)
    print(story)
    assert [phrase for phrase in phrases if phrase not in story] == []


@pytest.mark.parametrize(("run", "phrases"), CASES)
def test_the_twin_raises_no_alarm(run, phrases):
    run(fixed=True)
