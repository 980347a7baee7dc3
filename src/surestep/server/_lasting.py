"""A reply that lasts as long as a run, and that a client must not take for complete too soon."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from surestep._runs.events import Listener

Chunks = AsyncGenerator[bytes, None]
UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_CUT_OFF = "surestep.cut_off"


def able_to_cut_off(scope: Scope, send: Send) -> Send:
    """Return a ``send`` that leaves the reply unfinished after a `CutOff`.

    A client reconnects only if its reply is unfinished, and a project's middleware would finish it.
    """
    is_cut_off = scope[_CUT_OFF] = list[bool]()

    async def send_unless_cut_off(message: Message) -> None:
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if not (is_cut_off and is_last):
            await send(message)

    return send_unless_cut_off


class Lasting(Response):
    """Sends chunks as they come. When the client leaves, it closes their listener at once."""

    counted: AbstractContextManager[object] = nullcontext()
    """Is entered for as long as the reply is open."""

    def __init__(
        self,
        chunks: Chunks,
        listener: Listener,
        media_type: str,
        headers: dict[str, str],
        on_disconnect: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._chunks, self._listener, self._on_disconnect = chunks, listener, on_disconnect
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers(headers | UNBUFFERED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._listener.close()

        watcher, left = asyncio.create_task(watch()), True
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with self.counted:
                async with aclosing(self._chunks):
                    async for chunk in self._chunks:
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
            left = watcher.done()
        except CutOff:
            scope.get(_CUT_OFF, []).append(True)
            left = watcher.done()
        else:
            await send({"type": "http.response.body"})
        finally:
            watcher.cancel()
            self._listener.close()
            if left and self._on_disconnect:
                await asyncio.shield(self._on_disconnect())


class CutOff(Exception):
    """The listener was closed before the run had a result."""
