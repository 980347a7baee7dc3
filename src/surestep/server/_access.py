"""Decides what a caller may see and do. Routes reach users' records only through here.

Each route names its rule, such as ``"threads.read"``, and its reply is withheld unless that rule
was applied. A record that a filter hides gets the same 404 as a record that does not exist.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any
from uuid import UUID

from langgraph_sdk.auth.types import AuthContext

from surestep._runs.records import Json, Run
from surestep._runs.tables import Where
from surestep.server import _assistants
from surestep.server._database import visible
from surestep.server._errors import Refusal, not_found
from surestep.server._records import Assistant, Cron, Thread
from surestep.server._services import Services
from surestep.server._terms import (
    EVERYTHING,
    NOTHING,
    Filter,
    auth_filter,
    empty_parts_filter,
    search_filter,
)
from surestep.server._users import User, refusing
from surestep.store.base import LiteralLabel

PUBLIC = "public"
"""The rule of a route that shows nobody's data, and needs no authentication."""
AUTHENTICATED = "authenticated"
"""The rule of a route that applies a rule to each record that it finds, and may find none."""

ANY_USER_ID = "surestep:any_user_id"
"""The permission of a backend that acts for users of its own."""

_ID_KEYS = {"assistants": "assistant_id", "threads": "thread_id", "crons": "cron_id"}
_NO_ID = UUID(int=0)
_FOLLOWS_READ = ("search", "update", "delete")
"""If one of these actions has no handler, the handler for reading decides."""


class Access:
    """With no user, the caller is the project's own code or a client of a server without auth."""

    def __init__(self, services: Services, user: User | None = None) -> None:
        self._services, self._db, self.user = services, services.db, user
        self.applied = {PUBLIC, AUTHENTICATED}

    def may_act_as(self, user_id: Any) -> bool:
        """Tell whether the caller may give a graph this ``user_id``, by which it files memories."""
        user = self.user
        if user is None or user_id is None or str(user_id) == str(user.identity):
            return True
        return ANY_USER_ID in user.permissions

    def has_handler(self, rule: str) -> bool:
        return self._handler(rule) is not None

    def _handler(self, rule: str) -> Any:
        auth = self._services.auth
        if auth is None or self.user is None:
            return None
        resource, action = rule.split(".")
        keys = (resource, action), (resource, "*"), ("*", action), ("*", "*")
        # The SDK promises servers that these two attributes stay.
        specific = (auth._handlers.get(key) for key in keys)
        handlers = next(filter(None, specific), auth._global_handlers)
        return handlers[-1] if handlers else None

    async def check(self, rule: str, value: Json) -> Filter:
        """Raise, or return the filter on what may be touched. The handler may change ``value``."""
        self.applied.add(rule)
        resource, action = rule.split(".")
        if not (handler := self._handler(rule)):
            if action in _FOLLOWS_READ and (key := _ID_KEYS.get(resource)):
                as_read: Json = {key: value.get(key) or _NO_ID, "metadata": {}}
                return await self.check(f"{resource}.read", as_read)
            return EVERYTHING
        for key in (*_ID_KEYS.values(), "run_id"):
            if value.get(key):
                value[key] = _as_uuid(value[key])
        user: Any = self.user
        context = AuthContext(user.permissions, user, resource, action)  # type: ignore[arg-type]
        with refusing():
            result = await handler(ctx=context, value=value)
        return auth_filter(result)

    async def search(self, rule: str, value: Json) -> Where:
        """Return the conditions on metadata and ids, as the handler left them, and its filter."""
        allowed = await self.check(rule, value)
        wanted, ids = value.get("metadata") or {}, value.get("ids")
        allowed &= search_filter(wanted)
        if self.has_handler(rule):
            allowed &= empty_parts_filter(wanted)
        where = Where() if allowed == EVERYTHING else Where().meeting(allowed.condition())
        return where.among("thread_id", None if ids is None else [*map(str, ids)])

    # Threads, and what belongs to them

    async def thread(
        self, thread_id: str, action: str = "read", value: Json | None = None
    ) -> Thread:
        thread = await self._thread(thread_id, action, value)
        if thread.status == "deleting":
            raise not_found("Thread", thread_id)
        return thread

    async def _thread(self, thread_id: str, action: str, value: Json | None) -> Thread:
        value = {} if value is None else value
        value["thread_id"] = thread_id
        allowed = await self.check(f"threads.{action}", value)
        thread = await self._db.get(self._db.threads, Where(thread_id=thread_id))
        if thread is None or not allowed.matches(thread.metadata):
            raise not_found("Thread", thread_id)
        return thread

    async def may(self, action: str, thread_id: str, value: Json | None = None) -> bool:
        """For a request about many threads, which passes over those of other users."""
        try:
            return bool(await self.thread(thread_id, action, value))
        except Refusal:
            return False

    async def listed_threads(self, thread_id: str | None = None) -> Where:
        """Match the threads that a search would list. There is no condition if that is all."""
        value: Json = {"metadata": {}, "values": {}, "status": None, "limit": 1000, "offset": 0}
        value |= {"thread_id": thread_id} if thread_id else {}
        where = await self.search("threads.search", value)
        if status := value.get("status"):
            where.also("status = ?", status)
        # Only the route for searches reads states, so here a condition on them hides every thread.
        return where.also("FALSE") if value.get("values") else where

    async def new_thread(self, thread_id: str, value: Json, *, is_named: bool) -> Filter:
        """``is_named`` says that the client chose the id, under which the saver may have a past."""
        value["thread_id"] = thread_id
        allowed = await self.check("threads.create", value)
        if is_named and self.user and await self._is_unclaimed(thread_id):
            raise Refusal(409, f"Thread {thread_id} already exists.")
        return allowed

    async def _is_unclaimed(self, thread_id: str) -> bool:
        """A thread that a program wrote has no record, and must not go to whoever asks first."""
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        if await self._db.count(self._db.threads, Where(thread_id=thread_id)):
            return False
        return await self._services.saver.aget_tuple(config) is not None

    async def run(
        self, thread_id: str, run_id: str, action: str = "read", value: Json | None = None
    ) -> Run:
        """The run of a temporary thread is found until that thread has been erased."""
        thread = await self._thread(thread_id, action, {"run_id": run_id, **(value or {})})
        run = await self._db.get(self._db.runs, Where(thread_id=thread_id, run_id=run_id))
        if run is None or (thread.status == "deleting" and not run.options.temporary):
            raise not_found("Run", run_id)
        return run

    async def runs(self, thread_id: str) -> Where:
        """Match a thread's runs. As on LangGraph, to list them is both to read and to search."""
        await self.thread(thread_id)
        where, listed = Where(thread_id=thread_id), await self.listed_threads(thread_id)
        if listed.conditions:
            where.meeting(self._db.threads.exists(listed.also("thread_id = ?", thread_id)))
        return where

    async def new_run(self, thread_id: str | None, value: Json) -> tuple[Filter, Filter]:
        """Return the filters that an existing thread must pass: to get the run, and to be shown."""
        to_run = await self.check("threads.create_run", value)
        if not thread_id:
            return to_run, EVERYTHING
        try:
            to_read = await self.check("threads.read", {"thread_id": thread_id})
        except Refusal:
            if not self.has_handler("threads.create_run"):  # Nothing has allowed the run.
                raise
            return to_run, NOTHING
        # Many handlers for runs only add an owner to the metadata, and return no filter.
        return (to_read if to_run is EVERYTHING else to_run), to_read

    # Assistants

    async def assistant(self, id_or_graph: str, *, to_run: bool = False) -> Assistant:
        id, allowed = _assistants.id_of(self._services, id_or_graph), EVERYTHING
        # A graph's own assistant belongs to nobody. Whether it may be run is for `new_run` to say.
        if not (to_run and id in self._services.graphs.assistant_ids):
            allowed = await self.check("assistants.read", {"assistant_id": id, "metadata": {}})
        assistant = await _assistants.read(self._services, id, to_run=to_run)
        if assistant is None or not allowed.matches(assistant.metadata):
            raise not_found("Assistant", id)
        return assistant

    # Crons

    async def cron(self, cron_id: str, action: str, value: Json) -> Cron:
        value["cron_id"] = cron_id
        allowed = await self.check(f"crons.{action}", value)
        cron = await self._db.get(self._db.crons, Where(cron_id=cron_id))
        if cron and allowed.matches(cron.metadata) and await self._is_shown(cron, action):
            return cron
        raise not_found("Cron", cron_id)

    async def _is_shown(self, cron: Cron, action: str) -> bool:
        if self.user is None:
            return True
        if cron.thread_id:
            return await self.may("read", cron.thread_id)
        return cron.user_id == str(self.user.identity) or await self._shares_crons(action)

    async def _shares_crons(self, action: str) -> bool:
        """Tell whether the caller may reach other users' crons that have no thread.

        With no handler for crons, such a cron is as private as the threads that it makes.
        """
        if self.has_handler(f"crons.{action}") or self.has_handler("crons.read"):
            return True
        with suppress(Refusal):
            return not (await self.listed_threads()).conditions
        return False

    async def crons(self, value: Json) -> Where:
        where = await self.search("crons.search", value)
        for key in "assistant_id", "thread_id", "enabled":
            if (wanted := value.get(key)) is not None:
                where.also(f"{key} = ?", wanted if key == "enabled" else str(wanted))
        if not (self.user and any(map(self.has_handler, ("threads.read", "threads.search")))):
            return where
        alone = Where().also("thread_id IS NULL")
        if not await self._shares_crons("search"):
            alone.also("user_id = ?", str(self.user.identity))
        shown = Where().among("thread_id", await self._shown_threads(where))
        return where.also(f"({shown} OR {alone})", *shown.params, *alone.params)

    async def _shown_threads(self, crons: Where) -> list[str]:
        """Return the threads of those crons that the caller may both list and read."""
        db, shown = self._db, []
        ids, params = db.crons.selecting(crons, columns="thread_id")
        with suppress(Refusal):
            listed = (await self.listed_threads()).meeting(visible().condition())
            listed.also(f"thread_id IN ({ids})", *params)
            query = db.threads.selecting(listed, columns="thread_id, metadata")
            for id, metadata in await db.read(query):
                with suppress(Refusal):
                    allowed = await self.check("threads.read", {"thread_id": id})
                    shown += [id] if allowed.matches(json.loads(metadata)) else []
        return shown

    async def deletable_crons(self, assistant_id: str) -> Where:
        """Match the crons that go with an assistant. To delete it gives no right to the others."""
        db, where, allowed = self._db, Where(assistant_id=assistant_id), []
        if self.user is None:
            return where
        for id in await db.column(db.crons, "cron_id", where):
            with suppress(Refusal):
                allowed.append((await self.cron(id, "delete", {})).cron_id)
        return where.among("cron_id", allowed)

    # The store

    async def namespace(self, action: str, value: Json) -> tuple[str, ...]:
        """Items have no metadata, so only a change of the namespace can confine a user."""
        paths = [key for key in ("namespace", "suffix") if value.get(key)]
        # A user who is called "*" must not match the label of every other user.
        if action == "list_namespaces" and not (self.user and self.user.has_value("*")):
            value |= {key: tuple(map(_as_wildcard, value[key])) for key in paths}
        asked = value["namespace"]
        allowed = await self.check(f"store.{action}", value)
        if allowed is not EVERYTHING and value["namespace"] == asked:
            raise Refusal(
                403,
                "The auth handler returned a filter, but items have no metadata to filter by. Add "
                "an @auth.on.store handler that checks or changes the namespace.",
            )
        if value.get("suffix"):
            value["suffix"] = _labels(value["suffix"])
        return _labels(value["namespace"] or ())


class _Wildcard(str):
    """A ``"*"`` that the client sent. Any ``"*"`` that a handler adds is an ordinary label."""


def _as_wildcard(label: str) -> str:
    return _Wildcard(label) if label == "*" else label


def _labels(path: Any) -> tuple[str, ...]:
    if isinstance(path, str):  # Its letters would become labels, and "al" a prefix of "alice".
        raise TypeError(f"An auth handler must give a namespace as a tuple, such as ({path!r},).")
    return tuple(
        LiteralLabel(label) if label == "*" and not isinstance(label, _Wildcard) else label
        for label in path
    )


def _as_uuid(id: Any) -> Any:
    """Handlers expect UUIDs, but a thread that came from a program may have any id."""
    try:
        return uuid if str(uuid := UUID(str(id))) == id else id
    except ValueError:
        return id
