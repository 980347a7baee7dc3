"""Asks a `langgraph_sdk.Auth` who is calling, and holds its answer."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import anyio.to_thread
import pydantic_core
from langgraph_sdk import Auth
from starlette.authentication import AuthenticationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from surestep._runs.records import Json
from surestep._storage.serializer.base import Form
from surestep._storage.serializer.registry import REGISTERED
from surestep.server import _user_storage
from surestep.server._errors import ConfigError, Refusal

_ARGUMENTS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: request.query_params,
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
    # A middleware of the project's may have set these two.
    "user": lambda request: request.scope.get("user"),
    "scopes": lambda request: getattr(request.scope.get("auth"), "scopes", []),
}
_BODY = "body"
_STORED = "__user__"

graph_user: ContextVar[User | None] = ContextVar("graph_user", default=None)
"""The user for whom a graph is being built or run. Its calls of the server are that user's."""


class User(Mapping[str, Any]):
    """What ``authenticate`` returned. Data is read by attribute or by key, and methods work."""

    def __init__(self, fields: Mapping[str, Any], source: Any = None) -> None:
        """``source`` is the project's own object, which has whatever ``fields`` lacks."""
        defaults = {"display_name": fields["identity"], "is_authenticated": True}
        self._fields = {**defaults, **fields, "permissions": fields.get("permissions") or []}
        self._source = source

    @classmethod
    def of(cls, found: Any) -> User:
        granted = {}
        if type(found) in (tuple, list) and len(found) == 2:
            credentials, found = found
            granted["permissions"] = getattr(credentials, "scopes", credentials)
        if isinstance(found, str):
            found = {"identity": found}
        fields = {}
        for name in "identity", "permissions", "display_name", "is_authenticated":
            with suppress(AttributeError, NotImplementedError):  # Starlette's users raise this.
                fields[name] = getattr(found, name)
        fields |= dict(found) if isinstance(found, Mapping) else {}
        if not fields.get("identity"):
            raise Refusal(401, "Authentication gave no identity.")
        return cls(fields | granted, None if type(found) is dict else found)

    def stored(self) -> Json:
        """Return the form in which a run or a cron keeps its user."""
        frozen = _user_storage.freeze(self._data, self._source, [*self._names(of_methods=True)])
        return _StoredUser(self, {"identity": str(self.identity), _STORED: frozen})

    @classmethod
    def restore(cls, stored: Json | None) -> User | None:
        if isinstance(stored, _StoredUser):
            return stored.user
        if stored and _STORED in stored:
            return cls(*_user_storage.thaw(stored[_STORED]))
        return cls(stored) if stored else None  # This is how 0.2.0 stored it.

    def _names(self, *, of_methods: bool) -> Iterator[str]:
        for name in () if self._source is None else dir(self._source):
            if not name.startswith(("_", "model_")):
                member = inspect.getattr_static(self._source, name, None)
                is_method = inspect.isroutine(member) and not isinstance(member, cached_property)
                yield from [name] if is_method == of_methods else []

    @cached_property
    def _data(self) -> Json:
        attributes = {}
        for name in self._names(of_methods=False):
            with suppress(Exception):  # A property that fails matters only to code that reads it.
                attributes[name] = getattr(self._source, name)
        return attributes | self._fields

    def __getitem__(self, key: str) -> Any:
        return _with_attributes(_user_storage.usable(self._data[key]))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_source" not in vars(self):  # It is being copied.
            raise AttributeError(name)
        if name in self._fields:
            return _with_attributes(_user_storage.usable(self._fields[name]))
        if hasattr(self._source, name):
            return _with_attributes(getattr(self._source, name))
        if name in ("dict", "model_dump"):  # LangGraph's users have these.
            return lambda: dict(self._data)
        raise AttributeError(f"The user has no {name!r}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"User({self.identity!r})"

    def has_value(self, text: str) -> bool:
        return any(isinstance(value, str) and value == text for value in self._data.values())


class _StoredUser(dict[str, Any]):
    """A run that starts at once has not been read from the database, and gets the user itself."""

    def __init__(self, user: User, stored: Json) -> None:
        super().__init__(stored)
        self.user = user


class _Attributes(dict[Any, Any]):
    """A dict inside a user, whose keys can be read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"This part of the user has no {name!r}.")
        return self[name]


# A node may put it in the state, which must not come to depend on this class.
REGISTERED[_Attributes] = Form("dict", lambda part: {"v": [*map(list, part.items())]}, dict)


def _with_attributes(value: Any) -> Any:
    if type(value) is dict:
        return _Attributes({key: _with_attributes(item) for key, item in value.items()})
    return [*map(_with_attributes, value)] if type(value) is list else value


@contextmanager
def acting_as(user: User | None) -> Iterator[None]:
    token = graph_user.set(user)
    try:
        yield
    finally:
        graph_user.reset(token)


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise Refusal(error.status_code, error.detail, error.headers) from None
    except (AssertionError, AuthenticationError) as error:  # The SDK's examples deny by `assert`.
        raise Refusal(403, str(error) or "Forbidden.") from None


def authenticator(auth: Auth) -> Callable[[Request], Awaitable[User]]:
    function: Any = auth._authenticate_handler
    if function is None:
        raise ConfigError("The Auth object has no @auth.authenticate function. Add one.")
    parameters, offered = inspect.signature(function).parameters, [*_ARGUMENTS, _BODY]
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name not in offered and parameter.default is parameter.empty and not variadic:
            raise ConfigError(f"authenticate takes {name!r}. It can take: {', '.join(offered)}.")
    is_async = inspect.iscoroutinefunction(function)
    _user_storage.trust_package_of(function)

    async def authenticate(request: Request) -> User:
        given = {name: _ARGUMENTS[name](request) for name in parameters if name in _ARGUMENTS}
        if _BODY in parameters:
            given[_BODY] = await _json_body(request)
        with refusing():
            if is_async:
                found = function(**given)
            else:
                found = await anyio.to_thread.run_sync(lambda: function(**given))
            return User.of(await found if inspect.isawaitable(found) else found)

    return authenticate


async def _json_body(request: Request) -> Any:
    """A body that is not JSON counts as empty. It may be meant for a route of the project's."""
    with suppress(ValueError):
        return {} if request.method == "GET" else pydantic_core.from_json(await request.body())
    return {}
