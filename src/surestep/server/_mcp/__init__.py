"""MCP over streamable HTTP: each assistant is a tool, and each call of a tool is a run."""

from starlette.responses import Response

from surestep.server._access import AUTHENTICATED
from surestep.server._adapting import import_extra
from surestep.server._http import Call, Routes

routes = Routes()


@routes("POST", "/mcp", "/mcp/", rule=AUTHENTICATED)
async def exchange(call: Call) -> Response:
    transport = await import_extra("surestep.server._mcp.transport", "mcp")
    return transport.Exchange(call, await call.request.body())  # type: ignore[no-any-return]
