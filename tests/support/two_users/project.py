"""The graph that is served, and the ways in which projects keep their users apart."""

import operator
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypedDict

from langgraph_sdk import get_client
from langgraph_sdk.errors import APIStatusError

from surestep.graph import START, StateGraph
from surestep.types import interrupt

ADMIN = "admin"
"""This user may read and edit every cron."""


class State(TypedDict, total=False):
    text: str
    then: str
    log: Annotated[list, operator.add]


async def work(state, config, runtime):
    given = {"look_at": "nothing"} | config["configurable"]
    user, text = given["langgraph_auth_user"].identity, state.get("text")
    runtime.stream_writer(text)
    if text:
        for namespace in (user, "notes"), ("users", user, "notes"):  # The second is Aegra's.
            await runtime.store.aput(namespace, "last", {"text": text})
    if state.get("then") == "fail":
        raise ValueError(text)
    seen = await look_around(given["look_at"]) if state.get("then") == "look" else None
    return {"log": [[user, text, seen]]}


async def look_around(thread_id):
    """Call the graph's own server, as a tool would for which a model chooses the arguments."""
    async with get_client(api_key=None) as client:
        try:
            thread = await client.threads.get(thread_id)
        except APIStatusError:
            thread = {}
        return [thread.get("metadata"), await client.threads.count()]


def ask(state):
    return {"text": interrupt(state["text"])}


INNER = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
GRAPH = StateGraph(State).add_node(work).add_node("inner", INNER).add_edge(START, "work")
GRAPH.add_conditional_edges("work", lambda state: ["inner"] if state.get("then") == "ask" else [])


class Style(NamedTuple):
    add_handlers: Callable
    shared: tuple[str, ...]
    """The resources that the style leaves open to all. No story looks at them."""
    identities: tuple[str, str]
    trusts_metadata: bool
    """Whether it lets a client name any owner in an update. If so, no story does that."""
    is_aegra: bool


STYLES = {}


def style(*, shared=(), identities=("alice", "bob"), trusts_metadata=False, is_aegra=False):
    def add(function):
        STYLES[function.__name__] = Style(function, shared, identities, trusts_metadata, is_aegra)

    return add


def stamp(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity


async def owner_only(ctx, value):
    stamp(ctx, value)
    return None if ctx.user.identity == ADMIN else {"owner": ctx.user.identity}


async def own_prefix(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))


@style(identities=("alice", "*"))
def one_global_handler(auth):
    auth.on(owner_only)
    auth.on.store(own_prefix)

    @auth.on.assistants.search
    async def own_or_a_graphs(ctx, value):
        return {"$or": [{"owner": ctx.user.identity}, {"created_by": "system"}]}


@style(shared=("assistant", "store"))
def threads_only(auth):
    auth.on.threads(owner_only)


@style(identities=("*", "bob"))
def narrowed_searches(auth):
    @auth.on
    async def narrow(ctx, value):
        allowed = await owner_only(ctx, value)
        return None if ctx.action == "search" else allowed

    @auth.on.store
    async def check_prefix(ctx, value):
        return tuple(value["namespace"] or ())[:1] == (ctx.user.identity,)


@style(is_aegra=True)
def aegra_without_handlers(auth):
    pass


@style(shared=("store",))
def teams(auth):
    """Bob is in no team, so his filters are empty, and he may not even read what he has made."""

    @auth.on
    async def by_team(ctx, value):
        teams = ["red"] if ctx.user.identity == "alice" else []
        value.setdefault("metadata", {})["teams"] = teams
        if ctx.user.identity == ADMIN:
            return None
        if ctx.resource == "assistants" and ctx.action == "search":
            return None
        return {"teams": {"$contains": teams}}


@style(shared=("assistant", "store"))
def empty_thread_filter(auth):
    @auth.on.threads
    async def by_team(ctx, value):
        teams = ["red"] if ctx.user.identity == "alice" else []
        value.setdefault("metadata", {})["teams"] = teams
        return None if ctx.user.identity == ADMIN else {"teams": {"$contains": teams}}


@style(shared=("store",))
def each_action(auth):
    """All is denied by default. The handler for runs only stamps, and returns no filter."""

    async def deny(ctx, value):
        return False

    async def only_stamp(ctx, value):
        stamp(ctx, value)

    async def own_or_invited(ctx, value):
        if ctx.action == "update":
            stamp(ctx, value)
        me = ctx.user.identity
        invited = {"$and": [{"guests": {"$contains": me}}, {"open": {"$eq": True}}]}
        return None if me == ADMIN else {"$or": [{"owner": me}, invited]}

    auth.on(deny)
    auth.on.threads.create_run(only_stamp)
    for resource in auth.on.threads, auth.on.assistants, auth.on.crons:
        resource.create(only_stamp)
        for action in resource.read, resource.search, resource.update, resource.delete:
            action(own_or_invited)


@style(shared=("store",), trusts_metadata=True)
def reading_only(auth):
    """The project has forgotten its handlers for searches, updates and deletions."""
    auth.on.threads.create_run(owner_only)
    for resource in auth.on.threads, auth.on.assistants, auth.on.crons:
        resource.create(owner_only)
        resource.read(owner_only)


@style(shared=("assistant", "store"))
def table_of_owners(auth):
    """The project keeps the owners of threads in a table of its own, and returns no filters."""
    owners = {}

    @auth.on.threads
    async def look_up(ctx, value):
        me, id = ctx.user.identity, value.get("thread_id")
        if me == ADMIN:
            return True
        if ctx.action == "search":
            asked = value.get("ids")
            own = [str(id) for id, owner in owners.items() if owner == me]
            value["ids"] = own if asked is None else [id for id in own if id in asked]
            return True
        if ctx.action == "create":
            owners.setdefault(id, me)
        return id is None or owners.get(id) == me
