"""Takes commands, and opens subscriptions."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictInt
from starlette.responses import Response

from surestep._runs.records import Json, Run
from surestep.server import _accepting, _adapting
from surestep.server._access import AUTHENTICATED
from surestep.server._bodies import Checkpoint, RunBody
from surestep.server._commands.modes import MODES
from surestep.server._commands.subscription import Filter, Subscription
from surestep.server._commands.translating import seq_at
from surestep.server._http import Call, Routes, reply
from surestep.server._lasting import Lasting
from surestep.server._routes import runs

routes = Routes()

_STREAMING = {"stream_mode": MODES, "stream_subgraphs": True, "stream_resumable": True}
_ERROR_CODES = {
    400: "invalid_argument",
    403: "permission_denied",
    404: "no_such_run",
    409: "unknown_error",
    422: "invalid_argument",
}


class Command(BaseModel):
    id: StrictInt
    method: str
    params: Json = {}


class Answer(BaseModel):
    interrupt_id: str
    response: Any = None


class Answers(BaseModel):
    responses: Annotated[list[Answer], Field(min_length=1)]


async def _accept(call: Call, thread_id: str, body: Json) -> Run:
    draft = await runs.draft(call, thread_id, RunBody.model_validate(body | _STREAMING))
    [run] = await _accepting.accept(call.services, [draft])
    return run


async def _start(call: Call, thread_id: str, params: Json) -> Run:
    """On a thread that has an open question, the protocol takes the input as the answer."""
    if "multitaskStrategy" in params:
        params["multitask_strategy"] = params.pop("multitaskStrategy")
    body = RunBody.model_validate(params | _STREAMING)
    forks = body.address() or Checkpoint.model_validate(body.config).address()
    # A user who ignores a request for approval, and types on, has not given that approval.
    is_chat = isinstance(body.input, dict) and "messages" in body.input
    if not (body.input is None or is_chat or forks) and await call.access.may("read", thread_id):
        thread = await call.access.thread(thread_id)
        if asked := await _adapting.open_questions(call, thread):
            answers = _adapting.address(body.input, thread_id, asked)
            params |= _adapting.answering(answers, thread_id, asked)
    return await _accept(call, thread_id, params | {"if_not_exists": "create"})


async def _respond(call: Call, thread_id: str, params: Json) -> Run:
    given = Answers.model_validate({"responses": [params]} | params).responses
    answers = {answer.interrupt_id: answer.response for answer in given}
    thread = await call.access.thread(thread_id)
    asked = await _adapting.open_questions(call, thread)
    command = {key: params.get(key) for key in ("update", "goto")}
    body = {key: params.get(key) for key in ("config", "context", "metadata")}
    body |= _adapting.answering(answers, thread_id, asked, **command)
    body["assistant_id"] = thread.metadata.get("assistant_id") or thread.metadata["graph_id"]
    return await _accept(call, thread_id, body)


_METHODS = {"run.start": _start, "input.respond": _respond}


def _error(id: int | None, code: str, message: str) -> Response:
    """A command that is refused still gets the status 200, unless it has no id to reply to."""
    error = {"type": "error", "id": id, "error": code, "message": message}
    return reply(error, status=400 if id is None else 200)


@routes("POST", "/threads/{thread_id}/commands", rule=AUTHENTICATED)
async def send_command(call: Call) -> Response:
    id = None
    try:
        command = await call.body(Command)
        id = command.id
        if not (method := _METHODS.get(command.method)):
            unknown = f"There is no command {command.method[:80]!r}. Use one of {list(_METHODS)}."
            return _error(id, "unknown_command", unknown)
        run = await method(call, call.id("thread_id"), command.params)
    except _adapting.NotAsked as error:
        return _error(id, "no_such_interrupt", error.detail)
    except Exception as error:
        refusal = _adapting.as_refusal(error)
        if refusal.status not in _ERROR_CODES:
            raise refusal from None
        return _error(id, _ERROR_CODES[refusal.status], refusal.detail)
    result = {"run_id": run.run_id}
    meta = {"applied_through_seq": seq_at(run.created_at)}
    return reply({"type": "success", "id": id, "result": result, "meta": meta})


@routes("POST", "/threads/{thread_id}/stream/events", rule="threads.read")
async def subscribe(call: Call) -> Response:
    subscription = Subscription(call, call.id("thread_id"), await call.body(Filter))
    listener = await subscription.open()
    return Lasting(subscription.frames(listener), listener, "text/event-stream", {})
