"""A JSON array that is sent while its items are made, since the whole may not fit in memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from surestep.server._http import reply_to_error

_CHUNK_BYTES = 2**20


class LongList(Response):
    """A failure within the first chunk gets its status. A later one leaves the reply unfinished.

    Starlette's `StreamingResponse` sends the status first, and does not close its iterator.
    """

    media_type = "application/json"

    def __init__(self, items: AsyncGenerator[bytes, None]) -> None:
        self._items, self.status_code, self.background = items, 200, None
        self.init_headers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._items), aclosing(self._chunks()) as chunks:
            try:
                first = await anext(chunks)
            except Exception as error:
                return await reply_to_error(error)(scope, receive, send)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await asyncio.sleep(0)  # Sending to a quick client lets no other task run.
        await send({"type": "http.response.body"})

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        parts, size, comma = [b"["], 0, b""
        async for item in self._items:
            parts += comma, item
            size, comma = size + len(item), b","
            if size >= _CHUNK_BYTES:
                yield b"".join(parts)
                parts, size = [], 0
        yield b"".join([*parts, b"]"])
