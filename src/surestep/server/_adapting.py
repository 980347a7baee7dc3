"""What the command protocol, MCP and A2A share: reading a run's result, and answering questions."""

from __future__ import annotations

import importlib
import json
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import anyio.to_thread
import attrs
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages

from surestep._core.records import addressed_to
from surestep._runs.host import output_keys, reply_of
from surestep._runs.records import Json, Run
from surestep._runs.tables import Where
from surestep.server import _threads
from surestep.server._errors import Refusal
from surestep.server._graphs import Graph
from surestep.server._http import Call, reply_to_error
from surestep.server._records import Assistant, Thread
from surestep.server._routes import assistants
from surestep.types import StateSnapshot

_input_schemas: WeakKeyDictionary[Graph, Json] = WeakKeyDictionary()
"""A schema takes milliseconds to make, and a page of MCP's tools needs a hundred."""


async def import_extra(module: str, extra: str) -> ModuleType:
    """Import an adapter on its first use, since each protocol's SDK takes half a second to load."""
    try:
        return await anyio.to_thread.run_sync(importlib.import_module, module)
    except ImportError as error:  # An older release of the SDK fails in this way too.
        advice = f"install surestep with its {extra!r} extra, surestep[{extra}]"
        raise Refusal(501, f"This route needs an SDK: {advice}. {error}.") from None


def as_refusal(error: Exception) -> Refusal:
    """Return as much of a request's failure as the REST routes would tell. The rest is logged."""
    response = reply_to_error(error)
    return Refusal(response.status_code, json.loads(bytes(response.body) or "{}").get("detail", ""))


async def input_schema(call: Call, assistant: Assistant) -> Json:
    """Return the JSON Schema of an assistant's input. An empty schema allows anything."""
    async with assistants.open_graph(call, assistant) as (_, graph):
        if graph not in _input_schemas:
            try:
                _input_schemas[graph] = graph.get_input_jsonschema()
            except Exception:  # A state may hold types that JSON Schema cannot describe.
                _input_schemas[graph] = {}
        return _input_schemas[graph]


class Result(NamedTuple):
    state: StateSnapshot
    output: Any
    """The state's values, without the keys that the graph's output schema leaves out."""


async def result_of(call: Call, run: Run, *, is_latest: bool) -> Result | None:
    """Read the thread of a run that the caller may see. Return None if no state is stored.

    The latest run's result is the thread's present state, with any edits. An earlier run's result
    is its last checkpoint.
    """
    services, user = call.services, call.access.user
    thread = await services.db.get(services.db.threads, Where(thread_id=run.thread_id))
    if thread is None:
        return None
    thread = attrs.evolve(thread, metadata={"graph_id": run.graph_id})
    try:
        async with _threads.open_graph(services, thread, user, "threads.read", {}) as lent:
            graph, config = lent
            if is_latest:
                states = [await graph.aget_state(config)]
            else:
                history = graph.aget_state_history(config, filter={"run_id": run.run_id}, limit=1)
                states = [state async for state in history]
    except Exception:
        if run.error:  # What failed the run, such as its graph's factory, must not hide its error.
            return None
        raise
    if not (states and states[0].created_at):
        return None
    return Result(states[0], reply_of(states[0].values, output_keys(graph), ()))


def messages_in(output: Any) -> list[BaseMessage]:
    """Return the chat that a graph's output holds, if it holds one."""
    try:
        return convert_to_messages(output["messages"])
    except (KeyError, TypeError, ValueError, NotImplementedError):
        return []


def split_reply(output: Any) -> tuple[str, Any]:
    """Return the text of the AI message that ends the output's chat, and the rest of the output."""
    if not (messages := messages_in(output)):
        return "", output
    text = str(messages[-1].text) if isinstance(messages[-1], AIMessage) else ""
    return text, {key: value for key, value in output.items() if key != "messages"}


class NotAsked(Refusal):
    def __init__(self, thread_id: str, which: str) -> None:
        super().__init__(409, f"Thread {thread_id} has no open question {which}.")


async def open_questions(call: Call, thread: Thread) -> list[str]:
    """Return the ids of the thread's questions, except those that an accepted run will answer."""
    db = call.services.db
    # The runs are read first, so that a run which ends meanwhile shows in the state.
    active = await db.select(db.runs, Where(thread_id=thread.thread_id).active())
    taken = {id for run in active for id in addressed_to((run.options.command or {}).get("resume"))}
    state = await _threads.latest(call.services, thread, call.access.user)
    by_task = state.interrupts.values() if state else ()
    return [asked.id for of_task in by_task for asked in of_task if asked.id not in taken]


def address(answer: Any, thread_id: str, asked: list[str]) -> Json:
    """Return an answer by the ids of its questions, so that it can reach no later question."""
    if addressed_to(answer):
        return dict(answer)
    if len(asked) > 1:
        raise Refusal(422, f"Thread {thread_id} has several questions. Answer by id: {asked}.")
    if not asked:
        raise NotAsked(thread_id, "now")
    return {asked[0]: answer}


def answering(answers: Json, thread_id: str, asked: list[str], **command: Any) -> Json:
    """Return the part of a run's body that answers questions, all of which must be open."""
    for id in answers.keys() - set(asked):
        raise NotAsked(thread_id, f"with the id {id[:80]!r}")
    # The run checks again when its turn comes, since two answers may be accepted at once.
    return {"command": {**command, "resume": answers}, "strict_resume": True}
