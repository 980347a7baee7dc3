"""Hands one request to the SDK. There are no sessions, so any server can take the next request."""

from __future__ import annotations

from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from surestep.server._http import Call
from surestep.server._mcp.tools import Tools
from surestep.version import __version__


class Exchange(Response):
    def __init__(self, call: Call, body: bytes) -> None:
        super().__init__()
        self._call, self._unread = call, [body]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            if self._unread:
                return {"type": "http.request", "body": self._unread.pop()}
            return await receive()

        call = self._call
        is_modern = call.request.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        tools = Tools(call)
        server = Server(
            "surestep",
            version=__version__,
            on_list_tools=tools.list_tools,
            on_call_tool=tools.call_tool,
            # No argument travels in a header, so the SDK need not list every tool to check that.
            get_tool_input_schema=lambda name: None,
        )
        # With the modern protocol, the SDK turns a slow reply into a stream, and keeps it alive.
        manager = StreamableHTTPSessionManager(
            server,
            stateless=True,
            json_response=not is_modern,
            max_request_body_size=call.services.settings.http.max_body_bytes,
        )
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)
