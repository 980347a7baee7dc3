"""Lists the caller's assistants as tools, and runs them."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import anyio
import mcp_types as mcp
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from surestep._runs.records import Json, Run
from surestep.server import _accepting, _adapting, _cancelling, _json, _threads
from surestep.server._bodies import RunBody, Ttl
from surestep.server._errors import Refusal, log
from surestep.server._http import Call
from surestep.server._mcp import questions
from surestep.server._routes import runs

_PAGE = 100
_TO_ANSWER = Ttl(ttl=24 * 60)
"""How long a thread is kept for the answer to its question."""
_WHOLE_INPUT = "input"
"""The one argument of a graph whose input is no object."""
_MESSAGE = {"type": "string", "description": "The message for the assistant."}


class Tools:
    def __init__(self, call: Call) -> None:
        self._call, self._services = call, call.services

    async def _ids(self) -> dict[str, str]:
        """Return the assistants' ids by their names as tools. No newer assistant takes a name."""
        db, graphs = self._services.db, self._services.graphs
        search: Json = {"graph_id": None, "metadata": {}, "limit": _PAGE, "offset": 0}
        where = await self._call.access.search("assistants.search", search)
        where.among("graph_id", graphs.names)
        ending = "ORDER BY created_at, assistant_id"
        rows = await db.read(db.assistants.selecting(where, ending, "assistant_id, name"))
        ids: dict[str, str] = {}
        for id, name in sorted(rows, key=lambda row: row[0] not in graphs.assistant_ids):
            name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
            ids.setdefault(name if name and name not in ids else f"{name[:27]}_{id}", id)
        return ids

    async def list_tools(
        self, context: ServerRequestContext[Any], params: mcp.PaginatedRequestParams | None
    ) -> mcp.ListToolsResult:
        with _as_protocol_errors():
            cursor = (params and params.cursor) or "0"
            if not re.fullmatch("[0-9]{1,9}", cursor):
                raise Refusal(422, "The cursor is not one that this server gave.")
            named, end = list((await self._ids()).items()), int(cursor) + _PAGE
            tools = []
            for name, id in named[int(cursor) : end]:
                try:
                    assistant = await self._call.access.assistant(id, to_run=True)
                    schema = _arguments(await _adapting.input_schema(self._call, assistant))
                except Refusal:
                    continue
                except Exception:  # One broken factory must not hide the other tools.
                    log.exception("Assistant %s cannot be listed as a tool.", id)
                    continue
                about = assistant.description or f"Runs the assistant {assistant.name}."
                tools.append(
                    mcp.Tool(
                        name=name, title=assistant.name, description=about, input_schema=schema
                    )
                )
        return mcp.ListToolsResult(tools=tools, next_cursor=str(end) if named[end:] else None)

    async def call_tool(
        self, context: ServerRequestContext[Any], params: mcp.CallToolRequestParams
    ) -> mcp.CallToolResult | mcp.InputRequiredResult:
        is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        client = context.session.client_capabilities
        can_answer = bool(is_modern and client and client.elicitation is not None)
        with _as_protocol_errors():
            if not (id := (await self._ids()).get(params.name)):
                raise Refusal(404, f"There is no tool {params.name[:80]!r}.")
            try:
                if params.request_state:
                    run = await self._answer(id, params.request_state, params.input_responses or {})
                else:
                    run = await self._start(id, params.arguments or {}, can_answer)
            except questions.Unusable as problem:
                return _failure(str(problem))
            # Only the modern protocol says that a client which hangs up has cancelled its call.
            run = await self._ended(run, cancel_if_left=is_modern)
            result = await _adapting.result_of(self._call, run, is_latest=True)
            asked = result.state.interrupts if result and run.status == "success" else ()
            if asked and can_answer:
                return questions.ask(run.thread_id, asked)
            if can_answer and not params.request_state:
                await _cancelling.delete_thread(self._services, run.thread_id)
        if run.error:
            return _failure("{error}: {message}".format_map(run.error))
        if run.status != "success":
            return _failure("The run was cancelled.")
        if asked:
            shown = _json.text([question.value for question in asked])
            return _failure(f"The assistant asked what this client cannot answer: {shown}")
        return _success(result and result.output)

    async def _start(self, assistant_id: str, arguments: Json, can_answer: bool) -> Run:
        keep = "keep" if can_answer else "delete"
        assistant = await self._call.access.assistant(assistant_id, to_run=True)
        input = _input(await _adapting.input_schema(self._call, assistant), arguments)
        body = {"assistant_id": assistant_id, "input": input, "on_completion": keep}
        draft = await runs.draft(self._call, None, RunBody.model_validate(body))
        if can_answer and (thread := draft.new_thread):
            draft.new_thread = _threads.new(
                self._services, thread.thread_id, thread.metadata, _TO_ANSWER
            )
        [run] = await _accepting.accept(self._services, [draft])
        return run

    async def _answer(self, assistant_id: str, state: str, responses: Json) -> Run:
        """``state`` is the id of the thread, which the client sends back with its answers."""
        try:
            thread = await self._call.access.thread(str(UUID(state)))
        except ValueError:
            raise Refusal(422, "The request's state is not one that this server gave.") from None
        if thread.metadata.get("assistant_id") != assistant_id:
            raise Refusal(422, "The request's state belongs to another tool.")
        asked = await _adapting.open_questions(self._call, thread)
        body = _adapting.answering(questions.answers_in(responses), thread.thread_id, asked)
        checked = RunBody.model_validate(body | {"assistant_id": assistant_id})
        draft = await runs.draft(self._call, thread.thread_id, checked)
        [run] = await _accepting.accept(self._services, [draft])
        return run

    async def _ended(self, run: Run, *, cancel_if_left: bool) -> Run:
        services = self._services
        try:
            await _cancelling.until_ended(services, run)
        except asyncio.CancelledError:
            if cancel_if_left:
                with anyio.CancelScope(shield=True):
                    reason = "The client disconnected."
                    await _cancelling.cancel(
                        services, run.thread_id, run.run_id, "interrupt", reason
                    )
            raise
        return await services.db.queue.reread(run) or run


def _arguments(schema: Json) -> Json:
    """Return the schema of a tool's arguments. A model gives a chat its next message as text."""
    if schema.get("type", "object") != "object":
        own = {key: value for key, value in schema.items() if key != "$defs"}
        wrapped = {"properties": {_WHOLE_INPUT: own}, "required": [_WHOLE_INPUT]}
        schema = wrapped | {"$defs": schema.get("$defs", {})}
    elif "messages" in schema.get("properties", ()):
        schema = schema | {"properties": schema["properties"] | {"messages": _MESSAGE}}
    rest = {key: value for key, value in schema.items() if key != "$defs"} | {"type": "object"}
    return schema | rest if '"$ref"' in _json.text(rest) else rest


def _input(schema: Json, arguments: Json) -> Any:
    """Check only the arguments that are given, since a state's schema requires its outputs too."""
    is_chat = "messages" in schema.get("properties", ())
    is_list = is_chat and isinstance(arguments.get("messages"), list)
    checked = arguments | {"messages": ""} if is_list else arguments
    validator = Draft202012Validator(_arguments(schema) | {"required": []})
    if error := best_match(validator.iter_errors(checked)):
        raise questions.Unusable(f"{error.json_path}: {error.message[-300:]}")
    if schema.get("type", "object") != "object":
        return arguments.get(_WHOLE_INPUT)
    if is_chat and isinstance(text := arguments.get("messages"), str):
        return arguments | {"messages": [{"type": "human", "content": text}]}
    return arguments


def _success(output: Any) -> mcp.CallToolResult:
    text, rest = _adapting.split_reply(output)
    texts = [text, *([_json.text(rest)] if rest else ())] if text else [_json.text(output)]
    return mcp.CallToolResult(
        content=[mcp.TextContent(text=_json.plain(text)) for text in texts],
        structured_content=_json.plain(output) if isinstance(output, dict) else None,
    )


def _failure(message: str) -> mcp.CallToolResult:
    return mcp.CallToolResult(content=[mcp.TextContent(text=message)], is_error=True)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        refusal = _adapting.as_refusal(error)
        code = mcp.INTERNAL_ERROR if refusal.status >= 500 else mcp.INVALID_PARAMS
        raise MCPError(code, refusal.detail) from None
