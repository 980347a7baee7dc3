"""Asks a `langgraph_sdk.Auth` who is calling, and what they may do."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import anyio.to_thread
import attrs
from langgraph_sdk import Auth
from langgraph_sdk.auth.types import AuthContext
from starlette.exceptions import HTTPException
from starlette.requests import Request

from surestep.server._errors import ConfigError, Refusal
from surestep.server._records import Json
from surestep.server._terms import Terms, auth_terms

ANY_USER_ID = "surestep:any_user_id"
"""The permission of a backend that acts for users of its own."""

_ID_KEYS = ("assistant_id", "thread_id", "run_id", "cron_id")
_ARGUMENTS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: request.query_params,
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
}


class User(Mapping[str, Any]):
    """What ``authenticate`` returned, to be read by attribute or by key."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        defaults = {"display_name": fields["identity"], "is_authenticated": True, "permissions": []}
        self._fields = {**defaults, **fields}

    @classmethod
    def of(cls, found: Any) -> User:
        if isinstance(found, str):
            found = {"identity": found}
        elif not isinstance(found, Mapping):
            found = _public_attributes(found)
        if not found.get("identity"):
            raise Refusal(401, "Authentication gave no identity.")
        return cls(found)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_fields", ()):
            raise AttributeError(f"The user has no {name!r}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"

    def model_dump(self) -> Json:
        """What clients see, where an event shows a config. The rest may hold tokens."""
        return {"identity": self.identity}


def _public_attributes(thing: Any) -> Json:
    properties = inspect.getmembers_static(type(thing), inspect.isdatadescriptor)
    names = [*getattr(thing, "__dict__", ()), *(name for name, _ in properties)]
    names += "identity", "permissions", "display_name", "is_authenticated"
    public = [name for name in names if not name.startswith(("_", "model_"))]
    return {name: getattr(thing, name) for name in public if hasattr(thing, name)}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise Refusal(error.status_code, error.detail, error.headers) from None
    except AssertionError as error:  # The SDK's examples deny with `assert`.
        raise Refusal(403, str(error) or "Forbidden.") from None


def authenticator(auth: Auth) -> Callable[[Request], Awaitable[User]]:
    function: Any = auth._authenticate_handler
    if function is None:
        raise ConfigError("The Auth object has no @auth.authenticate function. Add one.")
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name not in _ARGUMENTS and parameter.default is parameter.empty and not variadic:
            raise ConfigError(f"authenticate takes {name!r}. It can take: {', '.join(_ARGUMENTS)}.")
    names = [name for name in parameters if name in _ARGUMENTS]
    is_async = inspect.iscoroutinefunction(function)

    async def authenticate(request: Request) -> User:
        given = {name: _ARGUMENTS[name](request) for name in names}
        with _refusing():
            if is_async:
                found = function(**given)
            else:
                found = await anyio.to_thread.run_sync(lambda: function(**given))
            return User.of(await found if inspect.isawaitable(found) else found)

    return authenticate


@attrs.frozen
class Caller:
    """With no user, it is the server's own code or a client of a server without auth."""

    auth: Auth | None = None
    user: User | None = None

    def may_act_as(self, user_id: Any) -> bool:
        """Tell whether it may give a graph this ``user_id``, by which graphs file memories."""
        user = self.user
        if user is None or user_id is None or str(user_id) == str(user.identity):
            return True
        return ANY_USER_ID in (user.permissions or ())

    def handler_for(self, resource: str, action: str) -> Any:
        """Return the most specific handler that there is for this caller, if any."""
        if self.auth is None or self.user is None:
            return None
        keys = (resource, action), (resource, "*"), ("*", action), ("*", "*")
        specific = (self.auth._handlers.get(key) for key in keys)
        handlers = next(filter(None, specific), self.auth._global_handlers)
        return handlers[-1] if handlers else None

    async def authorize(self, resource: Any, action: Any, value: Json) -> Terms:
        """Raise, or return the filter on what may be touched. The handler may change ``value``."""
        if not (handler := self.handler_for(resource, action)):
            return []
        for key in _ID_KEYS:
            if value.get(key):
                value[key] = UUID(value[key])
        user: Any = self.user
        context = AuthContext(user.permissions, user, resource, action)
        with _refusing():
            result = await handler(ctx=context, value=value)
        if result is False:
            raise Refusal(403, "Forbidden.")
        return [] if result is None or result is True else auth_terms(result)
