"""Lets code in this process call the server with ``get_client()``: no URL, socket or auth."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context
from types import ModuleType
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

IN_PROCESS = "surestep.in_process"
"""The key of a scope that `Loopback` made. Nothing that comes over a socket can set it."""


class Loopback:
    """The SDK's clients may be made before there is a server, so they are all given this."""

    def __init__(self) -> None:
        self._target: tuple[ASGIApp, asyncio.AbstractEventLoop] | None = None

    def install(self) -> None:
        # This is where `get_client` looks for the application of the server that it runs in.
        module = ModuleType("langgraph_api.server")
        vars(module)["app"] = self
        sys.modules[module.__name__] = module

    def connect(self, app: ASGIApp) -> None:
        from langgraph_sdk.client import configure_loopback_transports

        self.install()
        self._target = app, asyncio.get_running_loop()
        configure_loopback_transports(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._target is None:
            raise RuntimeError("get_client() without a URL works once the server has started.")
        app, server_loop = self._target
        caller_loop = asyncio.get_running_loop()
        scope = {**scope, "root_path": "", IN_PROCESS: True}
        # A sync node has a loop of its own. And the request must not seem part of the node's run.
        handle = _on(server_loop, app)
        await handle(scope, _on(caller_loop, receive), _on(caller_loop, send))


def _on(loop: asyncio.AbstractEventLoop, function: Any) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def call(*args: Any) -> Any:
        started = Context().run(asyncio.run_coroutine_threadsafe, function(*args), loop)
        return await asyncio.wrap_future(started)

    return call


loopback = Loopback()
