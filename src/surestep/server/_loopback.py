"""Lets code in this process call the server with ``get_client()``: no URL or socket."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from types import ModuleType
from typing import Any

import anyio
import httpx
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surestep._scheduling.waiting import on_waiting_for_run
from surestep.server._surroundings import unshare_thread_pools
from surestep.server._users import graph_user

IN_PROCESS = "surestep.in_process"
"""In a scope that `Loopback` made, the graph's user. Nothing that comes over a socket sets it."""


class Loopback:
    """The SDK's clients may be made before there is a server, so they are all given this."""

    def __init__(self) -> None:
        self._target: tuple[ASGIApp, asyncio.AbstractEventLoop] | None = None

    def install(self) -> None:
        from langgraph_sdk._shared.utilities import get_asgi_transport

        # This is where `get_client` looks for the application of the server that it runs in.
        sys.modules["langgraph_api.server"] = _module(app=self)
        # It looks for a transport only once. The package must not stay, or libraries would take
        # this for LangGraph's server.
        get_asgi_transport.cache_clear()
        real = sys.modules.pop("langgraph_api", None)
        sys.modules["langgraph_api"] = _module(asgi_transport=_module(ASGITransport=_Transport))
        get_asgi_transport()
        del sys.modules["langgraph_api"]
        sys.modules.update({"langgraph_api": real} if real else {})

    def connect(self, app: ASGIApp) -> None:
        from langgraph_sdk.client import configure_loopback_transports

        self.install()
        unshare_thread_pools()
        self._target = app, asyncio.get_running_loop()
        configure_loopback_transports(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._target is None:
            raise RuntimeError("get_client() without a URL works once the server has started.")
        app, server_loop = self._target
        if "/runs" in scope["path"] and (scope["method"] == "GET" or _waits(scope["path"])):
            on_waiting_for_run.get()()
        caller_loop = asyncio.get_running_loop()
        scope = {**scope, "root_path": "", IN_PROCESS: graph_user.get()}
        # A sync node has a loop of its own. And the request must not seem part of the node's run.
        handle = _on(server_loop, app)
        await handle(scope, _on(caller_loop, receive), _on(caller_loop, send))


def _waits(path: str) -> bool:
    return path.endswith(("/wait", "/stream", "/cancel"))


def _on(loop: asyncio.AbstractEventLoop, function: Any) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def call(*args: Any) -> Any:
        started = Context().run(asyncio.run_coroutine_threadsafe, function(*args), loop)
        return await asyncio.wrap_future(started)

    return call


def _module(**names: Any) -> ModuleType:
    module = ModuleType("langgraph_api")
    vars(module).update(names)
    return module


class _Transport(httpx.ASGITransport):
    """httpx's own holds a reply back until it is complete. This one passes each chunk on."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        scope = {
            "type": "http",
            "method": request.method,
            "scheme": request.url.scheme,
            "path": request.url.path,
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "client": self.client,
        }
        exchange = _Exchange(self.app, scope, await request.aread())
        try:
            start = await exchange.take()
        except BaseException:
            exchange.task.cancel()  # It may be waiting for the caller's own run to end.
            await exchange.aclose()
            raise
        return httpx.Response(start["status"], headers=start.get("headers"), stream=exchange)


class _Exchange(httpx.AsyncByteStream):
    """One request, and the body of its reply."""

    def __init__(self, app: Any, scope: Scope, body: bytes) -> None:
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._closed = asyncio.Event()
        self._send, self._sent = anyio.create_memory_object_stream[Message]()
        self.task = asyncio.create_task(app(scope, self._receive, self._pass_on))
        self.task.add_done_callback(lambda _: self._send.close())

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def _pass_on(self, message: Message) -> None:
        with suppress(anyio.BrokenResourceError):  # The caller has left.
            await self._send.send(message)

    async def take(self) -> Message:
        try:
            return await self._sent.receive()
        except anyio.EndOfStream:
            await self.task
            raise httpx.ReadError("The server left its reply unfinished.") from None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self.take()
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._closed.set()
        self._sent.close()
        await asyncio.wait([self.task])  # The caller's loop may not outlast this call.


loopback = Loopback()
