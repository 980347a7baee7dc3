"""Describes the server's routes in OpenAPI 3.1, from the models with which they parse requests.

A new route needs a row in `OPERATIONS`. tests/operating/test_openapi.py checks each row against
what its route really parses.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, create_model
from pydantic.json_schema import models_json_schema

from surestep._runs.records import Json
from surestep.server._access import PUBLIC
from surestep.server._bodies import CronBody, NewThread, Paging, RunBody, ThreadChange
from surestep.server._commands.routes import Command
from surestep.server._commands.subscription import Filter
from surestep.server._health import Checking
from surestep.server._http import Route
from surestep.server._routes import (
    assistants,
    crons,
    following,
    runs,
    state,
    store,
    threads,
    watching,
)
from surestep.version import __version__

Model = type[BaseModel]
_JSON, _EVENTS, _TEXT = "application/json", "text/event-stream", "text/plain"
_PREFIX = "surestep."
"""Keeps the names of our schemas apart from those of a project's own models."""


class Operation(NamedTuple):
    summary: str
    body: Model | None = None
    query: Model | None = None
    statuses: Sequence[int] = (200,)
    """The statuses of success. Only 200 has content."""
    media_type: str = _JSON
    examples: Sequence[Json] = ()
    """For a body whose ``params`` depend on its ``method``, which its schema does not show."""


class CronChange(CronBody):
    """The keys to change. The cron keeps the others."""

    assistant_id: str = ""
    schedule: str = ""


class JsonRpc(BaseModel):
    """The protocol's own SDK parses it."""

    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str
    params: Json = {}


class Naming(BaseModel):
    assistant_id: str


def _calls(params_by_method: Json, **envelope: str) -> list[Json]:
    return [
        {**envelope, "id": 1, "method": method, "params": params}
        for method, params in params_by_method.items()
    ]


_HELLO = {"messages": "Hello"}
_COMMANDS = {
    "run.start": {"assistant_id": "agent", "input": _HELLO},
    "input.respond": {"interrupt_id": "the question's id", "response": "yes"},
}
_MCP_CALLS = {"tools/list": {}, "tools/call": {"name": "agent", "arguments": _HELLO}}
_A2A_MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
_A2A_CALLS = {
    "SendMessage": {"message": _A2A_MESSAGE},
    "ListTasks": {"pageSize": 10},
    "GetTask": {"id": "the task's id"},
    "CancelTask": {"id": "the task's id"},
}
_MCP = Operation("Call assistants as tools", JsonRpc, examples=_calls(_MCP_CALLS, jsonrpc="2.0"))
_AGENT, _CARD = "/a2a/{assistant_id}", "/.well-known/agent-card.json"
_A, _T = "/assistants/{assistant_id}", "/threads/{thread_id}"
_R, _C = f"{_T}/runs/{{run_id}}", "/runs/crons/{cron_id}"
_NOTHING = (204,)

OPERATIONS: dict[str, dict[str, Operation]] = {
    "Assistants": {
        "POST /assistants": Operation("Create an assistant", assistants.New),
        "POST /assistants/search": Operation("Search assistants", assistants.Search),
        "POST /assistants/count": Operation("Count assistants", assistants.Search),
        f"GET {_A}": Operation("Get an assistant"),
        f"PATCH {_A}": Operation("Add a version to an assistant", assistants.Change),
        f"DELETE {_A}": Operation("Delete an assistant", None, assistants.Options, _NOTHING),
        f"POST {_A}/latest": Operation("Choose the current version", assistants.Version),
        f"POST {_A}/versions": Operation("List an assistant's versions", Paging),
        f"GET {_A}/schemas": Operation("Get the JSON schemas of the graph"),
        f"GET {_A}/graph": Operation("Get the graph's nodes and edges", None, assistants.Options),
        f"GET {_A}/subgraphs": Operation("Get every subgraph's schemas", None, assistants.Options),
        f"GET {_A}/subgraphs/{{namespace}}": Operation(
            "Get one subgraph's schemas", None, assistants.Options
        ),
    },
    "Threads": {
        "POST /threads": Operation("Create a thread", NewThread),
        "POST /threads/search": Operation("Search threads", threads.Search),
        "POST /threads/count": Operation("Count threads", threads.Search),
        "POST /threads/prune": Operation("Delete threads, or their history", threads.Pruning),
        f"GET {_T}": Operation("Get a thread"),
        f"PATCH {_T}": Operation(
            "Change a thread's metadata or TTL", ThreadChange, None, (200, 204)
        ),
        f"DELETE {_T}": Operation("Delete a thread, and cancel its runs", statuses=_NOTHING),
        f"POST {_T}/copy": Operation("Copy a thread"),
        f"GET {_T}/stream": Operation(
            "Follow all of a thread's runs", None, watching.Watching, media_type=_EVENTS
        ),
    },
    "State": {
        f"GET {_T}/state": Operation("Get the newest state", None, state.Reading),
        f"POST {_T}/state": Operation("Edit the state", state.Edit),
        f"GET {_T}/state/{{checkpoint_id}}": Operation("Get an earlier state", None, state.Reading),
        f"POST {_T}/state/checkpoint": Operation("Get the state at a checkpoint", state.Reading),
        f"GET {_T}/history": Operation("List states, the newest first", None, state.History),
        f"POST {_T}/history": Operation("Search states, the newest first", state.History),
    },
    "Runs": {
        f"POST {_T}/runs": Operation("Start a run", RunBody),
        f"POST {_T}/runs/wait": Operation("Start a run, and wait for its result", RunBody),
        f"POST {_T}/runs/stream": Operation("Start and stream a run", RunBody, media_type=_EVENTS),
        f"GET {_T}/runs": Operation("List a thread's runs", None, runs.Listing),
        f"GET {_R}": Operation("Get a run"),
        f"DELETE {_R}": Operation("Cancel and delete a run", statuses=_NOTHING),
        f"GET {_R}/join": Operation("Wait for a run's result", None, following.Joining),
        f"GET {_R}/stream": Operation("Stream a run", None, following.Joining, media_type=_EVENTS),
        f"POST {_R}/cancel": Operation("Cancel a run", None, runs.Cancelling, (200, 202)),
        "POST /runs/cancel": Operation("Cancel runs", runs.Selection, runs.Cancelling, _NOTHING),
        "POST /runs/batch": Operation("Start several runs, or none of them", runs.Batch),
    },
    "Runs without a thread": {
        "POST /runs": Operation("Start a run", RunBody),
        "POST /runs/wait": Operation("Start a run, and wait for its result", RunBody),
        "POST /runs/stream": Operation("Start and stream a run", RunBody, media_type=_EVENTS),
    },
    "Crons": {
        "POST /runs/crons": Operation("Schedule runs, each on a new thread", CronBody),
        f"POST {_T}/runs/crons": Operation("Schedule runs on one thread", CronBody),
        "POST /runs/crons/search": Operation("Search crons", crons.Search),
        "POST /runs/crons/count": Operation("Count crons", crons.Search),
        f"GET {_C}": Operation("Get a cron"),
        f"PATCH {_C}": Operation("Change a cron", CronChange),
        f"DELETE {_C}": Operation("Delete a cron", statuses=_NOTHING),
    },
    "Store": {
        "PUT /store/items": Operation("Store an item", store.Putting, None, _NOTHING),
        "GET /store/items": Operation("Get an item, or null", None, store.Getting),
        "DELETE /store/items": Operation("Delete an item", store.Address, None, _NOTHING),
        "POST /store/items/search": Operation("Search items", store.Search),
        "POST /store/namespaces": Operation("List namespaces", store.Listing),
    },
    "Commands": {
        f"POST {_T}/commands": Operation(
            "Start a run, or answer a question", Command, examples=_calls(_COMMANDS)
        ),
        f"POST {_T}/stream/events": Operation("Follow a thread", Filter, media_type=_EVENTS),
    },
    "MCP": {"POST /mcp": _MCP, "POST /mcp/": _MCP},
    "A2A": {
        f"POST {_AGENT}": Operation(
            "Talk to an assistant, with the header A2A-Version: 1.0",
            JsonRpc,
            examples=_calls(_A2A_CALLS, jsonrpc="2.0"),
        ),
        f"GET {_AGENT}": Operation("Get an assistant's agent card"),
        f"GET {_AGENT}{_CARD}": Operation("Get an assistant's agent card"),
        f"GET {_CARD}": Operation("Get an assistant's agent card", None, Naming),
    },
    "Server": {
        "GET /info": Operation("Get the server's version and features"),
        "GET /live": Operation("Ask whether the process should be kept"),
        "GET /ready": Operation("Ask whether the server should get requests"),
        "GET /health": Operation("The same as /ready"),
        "GET /ok": Operation(
            "The same as /ready, but checks the database if asked", None, Checking
        ),
        "GET /metrics": Operation("Get metrics for Prometheus", media_type=_TEXT),
    },
}


class Problem(BaseModel):
    detail: str


def describe(routes: Iterable[Route], *, has_auth: bool) -> Json:
    """Return the document for those of ``routes`` that have a row in `OPERATIONS`."""
    served = {f"{route.method} {route.path}": route for route in routes}
    rows = [
        (tag, served[key], operation)
        for tag, operations in OPERATIONS.items()
        for key, operation in operations.items()
        if key in served
    ]
    models = {model for _, _, row in rows for model in (row.body, row.query) if model} | {Problem}
    named = {model: _with_full_name(model) for model in sorted(models, key=_full_name)}
    references, definitions = models_json_schema(
        [(model, "validation") for model in named.values()],
        ref_template=f"#/components/schemas/{_PREFIX}{{model}}",
    )
    reference_to = {model: references[named[model], "validation"] for model in models}
    schemas = definitions["$defs"]
    paths: Json = {}
    for tag, route, operation in rows:
        entry: Json = {
            "tags": [tag],
            "summary": operation.summary,
            "operationId": re.sub(r"\W+", "_", route.method.lower() + route.path.rstrip("}")),
            "parameters": [*_path_parameters(route.path)],
            "responses": _responses(operation, reference_to[Problem]),
        }
        if operation.query:
            entry["parameters"] += _query_parameters(schemas[_full_name(operation.query)])
        if operation.body:
            body: Json = {"schema": reference_to[operation.body]}
            if operation.examples:
                body["examples"] = {call["method"]: {"value": call} for call in operation.examples}
            entry["requestBody"] = {"content": {_JSON: body}}
        if has_auth and route.rule != PUBLIC:
            # The project's own code decides what counts as credentials, so these are only offered.
            entry["security"] = [{"bearer": []}, {"apiKey": []}]
        paths.setdefault(route.path, {})[route.method.lower()] = entry
    prefixed = {_PREFIX + name: schema for name, schema in schemas.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "surestep", "version": __version__},
        "servers": [{"url": "."}],  # Relative to the document, so any prefix is kept.
        "paths": paths,
        "components": {"schemas": prefixed, "securitySchemes": _CREDENTIALS if has_auth else {}},
    }


_CREDENTIALS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}


def merged(ours: Json, projects: Json) -> Json:
    """Add the description of a project's own routes. As in routing, the project's come first."""
    for path, operations in projects.get("paths", {}).items():
        ours["paths"].setdefault(path, {}).update(operations)
    for kind, entries in projects.get("components", {}).items():
        ours["components"].setdefault(kind, {}).update(entries)
    return ours


def _full_name(model: Model) -> str:
    """Several route files have a model named ``Search``."""
    module = model.__module__.rpartition(".")[2]
    return model.__name__ if module.startswith("_") else module.title() + model.__name__


def _with_full_name(model: Model) -> Model:
    return create_model(_full_name(model), __base__=model, __doc__=model.__doc__)


def _path_parameters(path: str) -> Iterator[Json]:
    for name in re.findall(r"\{(\w+)", path):
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}


def _query_parameters(schema: Json) -> Iterator[Json]:
    for name, value in schema["properties"].items():
        if value.get("type") != "object":  # A query string cannot hold an object.
            is_required = name in schema.get("required", ())
            yield {"name": name, "in": "query", "required": is_required, "schema": value}


def _responses(operation: Operation, problem: Any) -> Json:
    content: Json = {"content": {operation.media_type: {}}}
    responses = {
        str(status): {"description": "Success", **(content if status == 200 else {})}
        for status in operation.statuses
    }
    refusal = {"description": "A refusal or a failure", "content": {_JSON: {"schema": problem}}}
    return responses | {"default": refusal}
