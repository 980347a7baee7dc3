"""Wraps a project's `Auth`, so that it decides here what it decided under Aegra.

Each of the project's handlers is called as Aegra calls it, and its result is read as Aegra reads
it. Whatever the handler allows is then narrowed to the caller's own records and items.
"""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from langgraph_sdk import Auth
from starlette.requests import Request

from surestep._runs.records import Json
from surestep._storage.sql.database import Schema
from surestep.errors import StorageError
from surestep.server._access import ANY_USER_ID
from surestep.server._aegra import AegraAuth, items, owners
from surestep.server._aegra.titles import TITLE, name_thread, title_of
from surestep.server._database import Database
from surestep.server._errors import ConfigError, Refusal, log

Handler = Callable[..., Awaitable[Any]]

MOVED_IN = Schema("server migrated from Aegra", 1, {"sqlite": [], "postgres": []})
"""Has no tables. A migration sets it up, as a mark that the database's users must be kept apart."""

_CARRIED_CRON = "surestep:cron_from_aegra"
_NEW_THREAD = {"assistant_id": None, "graph_id": None, TITLE: ""}


def applies(setting: bool | None, config_name: str, scopes: items.Scopes, database: Any) -> bool:
    """Tell whether a project is Aegra's. Its file's name may not, since Aegra reads any file."""
    if setting is not None:
        return setting
    if scopes or config_name in ("aegra.json", os.path.basename(os.getenv("AEGRA_CONFIG", ""))):
        return True
    try:
        return bool(database._database.beside(MOVED_IN).has_tables())
    except StorageError as error:
        raise ConfigError(str(error)) from error


def cron_caller(identity: str) -> Json:
    """Return the user that a migrated cron runs as.

    Aegra stored only the identity, which may be too little for the project's handlers. It asked
    them when the cron was made and never when it fired, so they are not asked about this user.
    """
    permissions = [_CARRIED_CRON, ANY_USER_ID]
    return _user({"identity": identity, "permissions": permissions})


def wrap(own: Auth | None, scopes: items.Scopes, db: Database) -> Auth:
    """Return an `Auth` with a handler in place of each of the project's, and one for the rest."""
    auth, rules = AegraAuth(), _Rules(scopes, db)
    if own is None:
        own, auth.is_anonymous = Auth(), True
        auth.authenticate(_anonymous)
    elif own._authenticate_handler:
        auth.authenticate(_with_text_headers(own._authenticate_handler))
    fallback = own._global_handlers[-1] if own._global_handlers else _allow
    auth._global_handlers.append(partial(rules.check, fallback))
    for event, handlers in own._handlers.items():
        auth._handlers[event] = [partial(rules.check, handler) for handler in handlers]
    return auth


async def _allow(ctx: Any, value: Json) -> None:
    pass


# Who is calling


async def _anonymous() -> Any:
    return _user({"identity": "anonymous", "is_authenticated": False, "permissions": [ANY_USER_ID]})


def _user(found: Mapping[str, Any]) -> Json:
    user = {"org_id": None, "email": None, **found}
    if isinstance(user.get("permissions"), str):
        user["permissions"] = [user["permissions"]]
    return user


def _with_text_headers(function: Any) -> Any:
    """Aegra passes one argument, the headers as text, and replies 401 to any exception."""
    if next(iter(inspect.signature(function).parameters), None) in (None, "authorization"):
        return function  # It was written for LangGraph's server.

    async def authenticate(request: Request) -> Any:
        try:
            found = function(dict(request.headers.items()))
            found = await found if inspect.isawaitable(found) else found
        except Auth.exceptions.HTTPException:
            raise
        except Exception:
            log.exception("authenticate failed, so the request is refused.")
            raise Refusal(401, "Authentication failed.") from None
        return _user(found) if isinstance(found, Mapping) else found

    return authenticate


# What the caller may do


async def _ask(handler: Handler, ctx: Any, value: Json) -> Json:
    """Return a copy of the dict that the project's handler returned, or refuse the request."""
    result = await handler(ctx=ctx, value=value)
    if result is None or result is True:
        return {}
    if not isinstance(result, Mapping):
        raise Refusal(403, "Forbidden.")
    return dict(result)


class _Rules:
    def __init__(self, scopes: items.Scopes, db: Database) -> None:
        self._scopes, self._db = scopes, db

    async def check(self, handler: Handler, ctx: Any, value: Json) -> Json | None:
        resource, action, identity = ctx.resource, ctx.action, str(ctx.user.identity)
        if _CARRIED_CRON in (ctx.permissions or ()):
            handler = _allow
        if resource == "store":
            asked = items.as_aegra_asks(action, copy.deepcopy(value))
            items.apply_result(action, value, await _ask(handler, ctx, asked))
            value["namespace"] = items.scoped(value["namespace"], ctx.user, self._scopes)
            return None
        if resource == "crons":
            # Aegra stores none of a handler's changes to a cron, so a filter would match no cron.
            await _ask(handler, ctx, copy.deepcopy(value))
            allowed: Json = {}
        elif action == "create_run":
            allowed = await self._check_run(handler, ctx, value)
        else:
            allowed = await _ask(handler, ctx, value)
            if action == "search" and value.get("thread_id"):
                allowed = {}  # This lists one thread's runs, to which Aegra applies no filter.

        # A result may be {"metadata": {...}}: labels to add to a thread, or else a filter.
        if isinstance(allowed.get("metadata"), dict):
            labels = allowed.pop("metadata")
            if resource == "threads" and action in ("create", "update"):
                value["metadata"] = (value.get("metadata") or {}) | labels
            elif action != "create_run":
                allowed = labels | allowed
        if (resource, action) == ("threads", "create"):
            value["metadata"] = _NEW_THREAD | value["metadata"]
        if action in ("create", "update", "create_run"):
            value["metadata"] = owners.owned(resource, value.get("metadata") or {}, identity)
        own = owners.filter_for(resource, action, identity)
        return {"$and": [own, allowed]} if allowed else own

    async def _check_run(self, handler: Handler, ctx: Any, value: Json) -> Json:
        """Aegra's handlers find a run's options beside its metadata, and may return new ones."""
        options, user = value["kwargs"], ctx.user
        config, context = options["config"], dict(options["context"])
        value |= {key: options[key] for key in ("input", "command", "config", "context")}
        allowed = await _ask(handler, ctx, value)

        config = config | (value["config"] or {}) | (allowed.pop("config", None) or {})
        given = (value["context"] or {}) | (allowed.pop("context", None) or {})
        changes = {key: new for key, new in given.items() if (key, new) not in context.items()}
        configurable = config["configurable"] | changes
        options["context"] = dict(configurable)
        configurable.setdefault("user_display_name", getattr(user, "display_name", user.identity))
        options["config"] = config | {"configurable": configurable}

        if not options["command"]:  # Aegra makes a missing thread, whatever the client asked.
            value["if_not_exists"] = "create"
        if value["thread_id"] and (title := title_of(options["input"])):
            exists = await name_thread(self._db, str(value["thread_id"]), str(user.identity), title)
            if not exists:  # The thread will be made with the run's metadata.
                value["metadata"].setdefault(TITLE, title)
        return allowed
