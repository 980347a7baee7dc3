"""The store's items."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field
from starlette.responses import Response

from surestep._runs.records import Json
from surestep.errors import SerializationError
from surestep.server._bodies import Body, Count, Text
from surestep.server._errors import Refusal
from surestep.server._http import Call, Routes, no_content, reply

T = TypeVar("T")
routes = Routes()
_Label = Annotated[str, Field(pattern=r"^[^.\x00]+$")]


class Address(Body):
    namespace: tuple[_Label, ...] = ()
    key: Text


class Getting(Body):
    namespace: Annotated[tuple[_Label, ...], BeforeValidator(lambda v: str(v).split("."))] = ()
    key: Text
    refresh_ttl: bool | None = None


class Putting(Address):
    value: Json
    index: Literal[False] | list[str] | None = None
    ttl: float | None = None


class Search(Body):
    namespace_prefix: tuple[_Label, ...] = ()
    filter: Json | None = None
    query: str | None = None
    limit: Count = 10
    offset: Count = 0
    refresh_ttl: bool | None = None


class Listing(Body):
    prefix: tuple[_Label, ...] = ()
    suffix: tuple[_Label, ...] | None = None
    max_depth: Count | None = None
    limit: Count = 100
    offset: Count = 0


async def _authorized(call: Call, action: str, body: Body, namespace: str = "namespace") -> Any:
    """Return the namespace and the other arguments, as the auth handler has left them."""
    value = body.model_dump()
    value["namespace"] = value.pop(namespace)
    names = [name for name in value if name != "namespace"]
    return await call.access.namespace(action, value), {name: value[name] for name in names}


async def _checked(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except (ValueError, NotImplementedError, SerializationError) as error:
        raise Refusal(422, str(error)) from error


@routes("PUT", "/store/items", rule="store.put")
async def put(call: Call) -> Response:
    namespace, arguments = await _authorized(call, "put", await call.body(Putting))
    if arguments["ttl"] is None:
        del arguments["ttl"]  # To the store, None means for ever, and not its default.
    await _checked(call.services.store.aput(namespace, **arguments))
    return no_content()


@routes("GET", "/store/items", rule="store.get")
async def get(call: Call) -> Response:
    namespace, arguments = await _authorized(call, "get", call.query(Getting))
    item = await _checked(call.services.store.aget(namespace, **arguments))
    return reply(item and item.dict())


@routes("DELETE", "/store/items", rule="store.delete")
async def delete(call: Call) -> Response:
    namespace, arguments = await _authorized(call, "delete", await call.body(Address))
    await _checked(call.services.store.adelete(namespace, **arguments))
    return no_content()


@routes("POST", "/store/items/search", rule="store.search")
async def search(call: Call) -> Response:
    prefix, arguments = await _authorized(
        call, "search", await call.body(Search), "namespace_prefix"
    )
    items = await _checked(call.services.store.asearch(prefix, **arguments))
    return reply({"items": [item.dict() for item in items]})


@routes("POST", "/store/namespaces", rule="store.list_namespaces")
async def namespaces(call: Call) -> Response:
    prefix, arguments = await _authorized(
        call, "list_namespaces", await call.body(Listing), "prefix"
    )
    found = await _checked(call.services.store.alist_namespaces(prefix=prefix or None, **arguments))
    return reply({"namespaces": found})
