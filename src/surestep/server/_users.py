"""Asks a `langgraph_sdk.Auth` who is calling."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anyio.to_thread
from langgraph_sdk import Auth
from starlette.exceptions import HTTPException
from starlette.requests import Request

from surestep._runs.records import Json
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

    @classmethod
    def restore(cls, stored: Json | None) -> User | None:
        return cls(stored) if stored else None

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
def refusing() -> Iterator[None]:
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
        with refusing():
            if is_async:
                found = function(**given)
            else:
                found = await anyio.to_thread.run_sync(lambda: function(**given))
            return User.of(await found if inspect.isawaitable(found) else found)

    return authenticate
