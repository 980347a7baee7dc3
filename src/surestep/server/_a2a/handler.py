"""The protocol's methods. The SDK parses requests, in version 1.0 or 0.3, and writes replies."""

from __future__ import annotations

import hashlib
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NoReturn
from uuid import uuid4

from a2a import types as a2a
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from langchain_core.messages import AIMessage
from pydantic_core import from_json
from starlette.responses import Response

from surestep._runs.events import END, FROM_THE_START, GAP
from surestep._runs.queue import this
from surestep._runs.records import ACTIVE, Json, Run
from surestep._runs.tables import Sql, Where
from surestep.server import _accepting, _adapting, _assistants, _cancelling, _thread_ids
from surestep.server._a2a import parts
from surestep.server._a2a.tasks import Task, id_of, response_of
from surestep.server._bodies import RunBody
from surestep.server._cancelling import SILENCE
from surestep.server._errors import Refusal
from surestep.server._http import Call
from surestep.server._records import Assistant
from surestep.server._routes import runs
from surestep.server._terms import search_filter

_STREAMING = {"stream_mode": ["messages-tuple"], "stream_resumable": True}
_UNFINISHED = a2a.TaskState.TASK_STATE_SUBMITTED, a2a.TaskState.TASK_STATE_WORKING
_ASKING = a2a.TaskState.TASK_STATE_INPUT_REQUIRED
_MEDIA_TYPES = ["text/plain", "application/json"]


def card(call: Call, assistant: Assistant) -> Json:
    path = f"{call.request.scope.get('root_path', '')}/a2a/{assistant.assistant_id}"
    url = str(call.request.url.replace(path=path, query=""))
    about: Json = {"name": assistant.name, "description": assistant.description or assistant.name}
    interfaces = [
        a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
        for version in ("1.0", "0.3")
    ]
    made = a2a.AgentCard(
        **about,
        version=str(assistant.version),
        supported_interfaces=interfaces,
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MEDIA_TYPES,
        default_output_modes=_MEDIA_TYPES,
        skills=[a2a.AgentSkill(id=assistant.assistant_id, tags=[assistant.graph_id], **about)],
    )
    return agent_card_to_dict(made)


async def respond(call: Call) -> Response:
    dispatcher = JsonRpcDispatcher(Handler(call), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(call.request)


@contextmanager
def _checked(params: Any) -> Iterator[None]:
    """Check a request, and give any failure the protocol's own form."""
    try:
        validate_proto_required_fields(params)
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        refusal = _adapting.as_refusal(error)
        if refusal.status >= 500:
            raise errors.InternalError(refusal.detail) from None
        is_denied = refusal.status in (401, 403)
        kind = errors.InvalidRequestError if is_denied else errors.InvalidParamsError
        raise kind(refusal.detail) from None


class _Repeated(Exception):
    """Another server has accepted the same message just now."""


class Handler(RequestHandler):
    """Answers one request."""

    def __init__(self, call: Call) -> None:
        self._call, self._services, self._db = call, call.services, call.services.db

    @property
    def _assistant_id(self) -> str:
        return _assistants.id_of(self._services, self._call.request.path_params["assistant_id"])

    async def _find(self, id: str, action: str = "read", value: Json | None = None) -> Task:
        return await Task.find(self._call, self._assistant_id, id, action, value)

    async def _view(self, id: str, wanted: Any = None) -> a2a.Task:
        validate_history_length(wanted)
        return apply_history_length(await (await self._find(id)).view(self._call), wanted)

    # Messages

    async def on_message_send(self, params: a2a.SendMessageRequest, context: Any) -> a2a.Task:
        with _checked(params):
            id = await self._accept(params)
            while not params.configuration.return_immediately:
                if (run := (await self._find(id)).run).status not in ACTIVE:
                    break
                await _cancelling.until_ended(self._services, run)
            return await self._view(id, params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: Any
    ) -> AsyncGenerator[Event, None]:
        with _checked(params):
            async for event in self._follow(await self._accept(params)):
                yield event

    async def _accept(self, params: a2a.SendMessageRequest) -> str:
        """Start the message's run, unless it has one already. Return the id of its task."""
        message, db = params.message, self._db
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        task = await self._find(message.task_id) if message.task_id else None
        context_id = message.context_id or (task.run.thread_id if task else str(uuid4()))
        thread_id = await _thread_ids.resolve(db, context_id)
        if task and task.run.thread_id != thread_id:
            raise Refusal(422, "The task belongs to another context.")
        sent = self._assistant_id.encode() + message.SerializeToString(deterministic=True)
        mark = {"a2a_message": hashlib.sha256(sent).hexdigest()}
        same = Where(thread_id=thread_id).meeting(search_filter(mark).condition())

        async def earlier() -> str | None:
            is_visible = await self._call.access.may("read", thread_id)
            run = await db.get(db.runs, same) if is_visible else None
            return (task.id if task else id_of(run)) if run else None

        def refuse_repeat(tx: Sql) -> None:
            if db.runs.count(tx, same) > 1:
                raise _Repeated

        if id := await earlier():
            return id
        body = await (self._answer(task, message) if task else self._input(message))
        body |= _STREAMING | {"assistant_id": self._assistant_id}
        draft = await runs.draft(self._call, thread_id, RunBody.model_validate(body))
        draft.run.metadata |= mark | ({} if task else {"a2a_task": True})
        try:
            [run] = await _accepting.accept(self._services, [draft], refuse_repeat)
        except _Repeated:
            return str(await earlier())
        return task.id if task else id_of(run)

    async def _input(self, message: a2a.Message) -> Json:
        assistant = await self._call.access.assistant(self._assistant_id, to_run=True)
        input = parts.input_in(message, await _adapting.input_schema(self._call, assistant))
        return {"input": input, "if_not_exists": "create"}

    async def _answer(self, task: Task, message: a2a.Message) -> Json:
        view, thread_id = await task.view(self._call), task.run.thread_id
        if view.status.state != _ASKING:
            raise errors.UnsupportedOperationError(
                "The task does not wait for input. Leave out taskId to begin a new task."
            )
        if not view.status.HasField("message"):  # It stands at a breakpoint.
            return {}
        thread = await self._call.access.thread(thread_id)
        asked = await _adapting.open_questions(self._call, thread)
        answers = _adapting.address(parts.answer_in(message), thread_id, asked)
        return _adapting.answering(answers, thread_id, asked)

    # Streams

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: Any
    ) -> AsyncGenerator[Event, None]:
        with _checked(params):
            if (await self._view(params.id)).status.state not in (*_UNFINISHED, _ASKING):
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            async for event in self._follow(params.id):
                yield event

    async def _follow(self, id: str) -> AsyncGenerator[Event, None]:
        """Yield the task, the reply's text as it grows, the whole reply, and the task's state."""
        task = await self._find(id)
        ids: Json = {"task_id": task.id, "context_id": task.run.thread_id}
        yield await task.view(self._call)
        while task.run.status in ACTIVE:
            working = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_WORKING)
            yield a2a.TaskStatusUpdateEvent(status=working, **ids)
            async for text, is_more in self._growing_text(task.run):
                artifact = response_of([parts.text_part(text)])
                yield a2a.TaskArtifactUpdateEvent(artifact=artifact, append=is_more, **ids)
            task = await self._find(id)
        view = await task.view(self._call)
        for artifact in view.artifacts:
            yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        yield a2a.TaskStatusUpdateEvent(status=view.status, **ids)

    async def _growing_text(self, run: Run) -> AsyncGenerator[tuple[str, bool], None]:
        """Yield pieces of text until the run ends, each with whether it continues the last."""
        wants = {"messages", END}.__contains__
        events = self._services.events
        listener = await events.listen(run.thread_id, run.run_id, wants, FROM_THE_START[0])
        message_id, has_ended = None, await self._db.queue.has_ended(run)
        with closing(listener):
            while (heard := await listener.take(0 if has_ended else SILENCE)) or not has_ended:
                if listener.closed:
                    raise Refusal(503, "The server is stopping. Subscribe to the task again.")
                for event in heard:
                    if event.name in (END, GAP):
                        message_id = None
                        continue
                    message = from_json(event.data)[0]
                    is_ai = message.get("type") in ("ai", "AIMessageChunk")
                    if is_ai and (text := str(AIMessage(message["content"]).text)):
                        yield text, message["id"] == message_id
                        message_id = message["id"]
                if not heard or heard[-1].name == END:
                    has_ended = await self._db.queue.has_ended(run)

    # Tasks

    async def on_get_task(self, params: a2a.GetTaskRequest, context: Any) -> a2a.Task:
        with _checked(params):
            return await self._view(params.id, params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: Any) -> a2a.Task:
        with _checked(params):
            task = await self._find(params.id, "update", {"action": "interrupt", "metadata": {}})
            run = task.run
            if await _cancelling.cancel(self._services, run.thread_id, run.run_id, "interrupt"):
                await _cancelling.until_ended(self._services, run)
            elif (await self._view(task.id)).status.state == _ASKING:
                await self._db.update(self._db.runs, this(run), cancel_action="interrupt")
            view = await self._view(task.id)
            if view.status.state != a2a.TaskState.TASK_STATE_CANCELED:
                raise errors.TaskNotCancelableError
            return view

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: Any
    ) -> a2a.ListTasksResponse:
        with _checked(params):
            size, token = params.page_size or 50, params.page_token or "0"
            validate_page_size(size)
            if params.status or params.HasField("status_timestamp_after"):
                raise errors.UnsupportedOperationError("Tasks can be filtered only by context.")
            if not re.fullmatch("[0-9]{1,9}", token):
                raise Refusal(422, "The page token is not one that this server gave.")
            db, threads = self._db, await self._call.access.listed_threads()
            visible, its_params = db.threads.selecting(
                threads.also("status <> 'deleting'"), columns="thread_id"
            )
            thread_id = params.context_id and await _thread_ids.resolve(db, params.context_id)
            where = Where.given(assistant_id=self._assistant_id, thread_id=thread_id or None)
            where.meeting(search_filter({"a2a_task": True}).condition())
            where.also(f"thread_id IN ({visible})", *its_params)
            page = await db.select(
                db.runs, where, f"ORDER BY arrival DESC LIMIT {size} OFFSET {token}"
            )
            readable = [run for run in page if await self._call.access.may("read", run.thread_id)]
            tasks = [await self._view(id_of(run), params) for run in readable]
            for task in () if params.include_artifacts else tasks:
                task.ClearField("artifacts")
            total, end = await db.count(db.runs, where), int(token) + size
            following = str(end) if end < total else ""
            return a2a.ListTasksResponse(
                tasks=tasks, next_page_token=following, page_size=size, total_size=total
            )

    # What the card does not offer

    async def _refuse_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("The agent has only the card that it publishes.")
