"""Turns away what a web page could make a browser send, and bodies that are too large."""

from __future__ import annotations

import ipaddress
import re
from collections import deque
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surestep.server._errors import Refusal
from surestep.server._http import reply_to_error
from surestep.server._settings import Cors, Http

_LOOPBACK_ORIGINS = r"https?://(([\w-]+\.)*localhost|127(\.\d+){3}|\[::1\])(:\d+)?"
_EXPOSED = ["Content-Location", "Location", "X-Pagination-Total", "X-Pagination-Next"]


class Guard:
    def __init__(self, app: ASGIApp, http: Http, *, has_auth: bool) -> None:
        self._inner, self._http, self._has_auth = app, http, has_auth
        self._hosts = ["localhost", "*.localhost", *(host.lower() for host in http.allowed_hosts)]
        trusted = http.cors or Cors(allow_origin_regex=_LOOPBACK_ORIGINS)
        self._trusts = _cors(app, trusted).is_allowed_origin
        # With auth, any page may call, since it must bring a token that it knows.
        open_to_all = has_auth and http.cors is None
        self._app = _cors(self._limited, Cors(allow_origins=["*"]) if open_to_all else trusted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(Headers(scope=scope))
        except Refusal as refusal:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            return await reply_to_error(refusal)(scope, receive, send)
        await self._app(scope, receive, send)

    def _check(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if (not self._has_auth or self._http.allowed_hosts) and not self._is_ours(host):
            raise Refusal(403, f"This server does not answer to {host!r}. See http.allowed_hosts.")
        # CORS only hides the reply. A simple POST would have had its effect by then.
        needs_no_secret = not self._has_auth or "cookie" in headers
        is_foreign = origin is not None and origin.partition("://")[2].lower() != host
        if needs_no_secret and is_foreign and not self._trusts(str(origin)):
            raise Refusal(403, f"Pages of {origin} may not call this server. See http.cors.")

    def _is_ours(self, host: str) -> bool:
        """A page can point a name of its own at this machine, but it cannot own an address."""
        name = re.sub(r":\d+$", "", host).strip("[]")
        try:
            return bool(ipaddress.ip_address(name))
        except ValueError:
            return any(fnmatchcase(name, pattern) for pattern in self._hosts)

    async def _limited(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit, received = self._http.max_body_bytes, 0

        def too_large() -> Refusal:
            return Refusal(413, f"The body is over {limit} bytes. See http.max_body_bytes.")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large()
            return message

        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            return await reply_to_error(too_large())(scope, receive, send)
        await self._inner(scope, counted, send)


def read_twice(receive: Receive) -> tuple[Receive, Receive]:
    """Return two readers of a request. The second begins with whatever the first has read."""
    taken: deque[Message] = deque()

    async def first() -> Message:
        taken.append(await receive())
        return taken[-1]

    async def second() -> Message:
        return taken.popleft() if taken else await receive()

    return first, second


def _cors(app: ASGIApp, cors: Cors) -> CORSMiddleware:
    options = {name: getattr(cors, name) for name in Cors.model_fields}
    options["expose_headers"] = [*_EXPOSED, *cors.expose_headers]
    return CORSMiddleware(app, **options)
