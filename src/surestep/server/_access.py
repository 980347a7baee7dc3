"""Decides what a caller may see and do. Routes reach other users' records only through here.

Each route names its rule, such as ``"threads.read"``, and its reply is withheld unless that rule
was applied. A record that a filter hides gets the same 404 as a record that does not exist.
"""

from __future__ import annotations

import copy
from typing import Any
from uuid import UUID

from langgraph_sdk.auth.types import AuthContext

from surestep._runs.records import Json, Run
from surestep._runs.tables import Where
from surestep.server import _assistants
from surestep.server._errors import Refusal, not_found
from surestep.server._records import Assistant, Cron, Thread
from surestep.server._services import Services
from surestep.server._terms import EVERYTHING, Filter, auth_filter, narrowing, search_filter
from surestep.server._users import User, refusing

PUBLIC = "public"
"""The rule of a route that shows nobody's data, and needs no authentication."""
AUTHENTICATED = "authenticated"
"""The rule of a route that applies a rule to each record that it finds, and may find none."""

ANY_USER_ID = "surestep:any_user_id"
"""The permission of a backend that acts for users of its own."""

_ID_KEYS = ("assistant_id", "thread_id", "run_id", "cron_id")


class Access:
    """With no user, the caller is the server's own code or a client of a server without auth."""

    def __init__(self, services: Services, user: User | None = None) -> None:
        self._services, self._db, self.user = services, services.db, user
        self.applied = {PUBLIC, AUTHENTICATED}

    def may_act_as(self, user_id: Any) -> bool:
        """Tell whether the caller may give a graph this ``user_id``, by which it files memories."""
        user = self.user
        if user is None or user_id is None or str(user_id) == str(user.identity):
            return True
        return ANY_USER_ID in (user.permissions or ())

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
        if not (handler := self._handler(rule)):
            return EVERYTHING
        for key in _ID_KEYS:
            if value.get(key):
                value[key] = _as_uuid(value[key])
        user: Any = self.user
        resource, action = rule.split(".")
        context = AuthContext(user.permissions, user, resource, action)  # type: ignore[arg-type]
        with refusing():
            result = await handler(ctx=context, value=value)
        return auth_filter(result)

    async def search(self, rule: str, value: Json) -> Where:
        """Return the client's conditions on metadata, as the handler left them, and its filter."""
        asked = value["metadata"]
        value["metadata"] = copy.deepcopy(asked)
        allowed = await self.check(rule, value)
        left = value.get("metadata") or {}
        changed = {key: new for key, new in left.items() if key not in asked or asked[key] != new}
        return Where().meeting((allowed & search_filter(left) & narrowing(changed)).condition())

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

    async def new_run(self, thread_id: str | None, value: Json) -> Filter:
        """Return the filter that the run's thread must pass, if that thread exists."""
        allowed = await self.check("threads.create_run", value)
        if thread_id and allowed is EVERYTHING:
            # A run shows the thread's state, so a filter on reading holds where it has none itself.
            try:
                return await self.check("threads.read", {"thread_id": thread_id})
            except Refusal:
                if not self.has_handler("threads.create_run"):  # Nothing has allowed the run.
                    raise
        return allowed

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
        where = Where(cron_id=cron_id).meeting(allowed.condition())
        cron = await self._db.get(self._db.crons, await self._hiding_crons(where, action))
        if cron is None:
            raise not_found("Cron", cron_id)
        return cron

    async def crons(self, value: Json) -> Where:
        where = await self.search("crons.search", value)
        for key in "assistant_id", "thread_id", "enabled":
            if (wanted := value.get(key)) is not None:
                where.also(f"{key} = ?", wanted if key == "enabled" else str(wanted))
        return await self._hiding_crons(where, "search")

    async def _hiding_crons(self, where: Where, action: str) -> Where:
        """A cron is hidden with its thread, or as the threads that it makes would be."""
        if not (self.user and self.has_handler("threads.read")):
            return where
        ids = await self._db.column(self._db.crons, "DISTINCT thread_id", where)
        readable = [id for id in ids if id and await self.may("read", id)]
        with_thread = Where().among("thread_id", readable)
        without = Where().also("thread_id IS NULL")
        if None in ids and not (self.has_handler(f"crons.{action}") or await self._reads_all()):
            without.also("user_id = ?", str(self.user.identity))
        return where.also(f"({with_thread} OR {without})", *with_thread.params, *without.params)

    async def _reads_all(self) -> bool:
        value: Json = {"metadata": {}, "values": {}, "status": None, "limit": 1, "offset": 0}
        try:
            return not (await self.search("threads.search", value)).params
        except Refusal:
            return False

    # The store

    async def namespace(self, action: str, value: Json) -> tuple[str, ...]:
        """Items have no metadata, so only a change of the namespace can confine a user."""
        asked = value["namespace"]
        allowed = await self.check(f"store.{action}", value)
        if allowed is not EVERYTHING and value["namespace"] == asked:
            raise Refusal(
                403,
                "The auth handler returned a filter, but items have no metadata to filter by. Add "
                "an @auth.on.store handler that checks or changes the namespace.",
            )
        return tuple(value["namespace"] or ())


def _as_uuid(id: Any) -> Any:
    """Handlers expect UUIDs, but a thread that came from a program may have any id."""
    try:
        return uuid if str(uuid := UUID(str(id))) == id else id
    except ValueError:
        return id
