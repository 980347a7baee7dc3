"""A2A over JSON-RPC: each assistant is an agent, and a context is a thread.

handler.py   the protocol's methods, and the agent card
tasks.py     a task, read from the runs of its thread
parts.py     a message's parts, to and from a graph's values
"""

from typing import Any

from starlette.responses import Response

from surestep.server._access import AUTHENTICATED
from surestep.server._adapting import import_extra
from surestep.server._errors import Refusal
from surestep.server._http import Call, Routes, reply

routes = Routes()
_CARD = "/.well-known/agent-card.json"


async def _handler() -> Any:
    return await import_extra("surestep.server._a2a.handler", "a2a")


@routes("GET", "/a2a/{assistant_id}", "/a2a/{assistant_id}" + _CARD, _CARD, rule="assistants.read")
async def agent_card(call: Call) -> Response:
    handler, request = await _handler(), call.request
    if not (
        id := request.path_params.get("assistant_id", request.query_params.get("assistant_id"))
    ):
        raise Refusal(422, "Name the agent: add ?assistant_id= and an assistant's id or graph.")
    return reply(handler.card(call, await call.access.assistant(id)))


@routes("POST", "/a2a/{assistant_id}", rule=AUTHENTICATED)
async def exchange(call: Call) -> Response:
    handler = await _handler()
    await call.request.body()  # The SDK would report a body that is too large as our own failure.
    return await handler.respond(call)  # type: ignore[no-any-return]
