"""Assistants, their versions, and what their graphs look like."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import uuid4

import attrs
from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from starlette.responses import Response

from surestep._runs.records import Json, now
from surestep._runs.tables import Sql, Where
from surestep.server import _assistants, _cancelling, _views
from surestep.server._bodies import Body, ConfigJson, Count, Id, IfExists, Paging, Text
from surestep.server._configs import configurable_of, overlay, with_server_keys
from surestep.server._errors import Refusal, log, not_found
from surestep.server._graphs import Graph
from surestep.server._http import Call, Routes, no_content, reply, reply_page
from surestep.server._records import Assistant
from surestep.server._terms import search_filter

routes = Routes()
_SORTABLE = ("assistant_id", "graph_id", "name", "created_at", "updated_at")


class Change(Body):
    graph_id: Text | None = None
    name: Text | None = None
    description: Text | None = None
    config: ConfigJson | None = None
    context: Json | None = None
    metadata: Json = {}

    def settings(self, config: Json, context: Json) -> Json:
        """Return the new config and context. Whichever is given replaces the other's keys too."""
        if self.context and configurable_of(self.config or {}):
            raise Refusal(400, "Give either context or config.configurable, not both.")
        config = config if self.config is None else self.config
        if self.context or (self.context is not None and self.config is None):
            config = {key: value for key, value in config.items() if key != "configurable"}
            context = self.context
            config |= {"configurable": context} if context else {}
        elif self.config and "configurable" in self.config:
            context = config["configurable"]
        return {"config": config, "context": context}


class New(Change):
    graph_id: Text
    assistant_id: Id | None = None
    if_exists: IfExists = "raise"


class Search(Paging):
    graph_id: Text | None = None
    name: Text | None = None


class Version(Body):
    version: Count


class Options(Body):
    delete_threads: bool = False
    recurse: bool = False
    xray: Annotated[int | bool, Field(union_mode="left_to_right")] = False


def _id(call: Call) -> str:
    return _assistants.id_of(call.services, call.request.path_params["assistant_id"])


async def _find(call: Call) -> Assistant:
    return await call.access.assistant(_id(call))


@routes("POST", "/assistants", rule="assistants.create")
async def create(call: Call) -> Response:
    body, db = await call.body(New), call.services.db
    call.services.graphs.check(body.graph_id)
    id = body.assistant_id or str(uuid4())
    value = body.model_dump() | body.settings({}, {})
    value |= {"assistant_id": id, "name": body.name or "Untitled"}
    allowed = await call.access.check("assistants.create", value)
    fields = {key: value[key] for key in Change.model_fields}
    assistant = Assistant(assistant_id=id, **fields)
    if await db.transact(_assistants.add, db, assistant):
        return reply(_views.assistant(assistant))
    if body.if_exists == "do_nothing":
        allowed &= await call.access.check("assistants.read", {"assistant_id": id})
        if found := await db.get(
            db.assistants, Where(assistant_id=id).meeting(allowed.condition())
        ):
            return reply(_views.assistant(found))
    raise Refusal(409, f"Assistant {id} already exists.")


async def _matching(call: Call, search: Search) -> Where:
    if search.graph_id:
        call.services.graphs.check(search.graph_id)
    value = search.model_dump(include={"graph_id", "metadata", "limit", "offset"})
    where = await call.access.search("assistants.search", value)
    where.meeting(Where.given(graph_id=value.get("graph_id")).condition())
    if search.name:
        where.also("has_text(lower(name), lower(?)) > 0", search.name)
    return where.among("graph_id", call.services.graphs.names)


@routes("POST", "/assistants/search", rule="assistants.search")
async def search(call: Call) -> Response:
    body, table = await call.body(Search), call.services.db.assistants
    where = await _matching(call, body)
    found, headers = await call.page(table, where, body, _SORTABLE, "assistant_id")
    return reply_page([*map(_views.assistant, found)], body, headers)


@routes("POST", "/assistants/count", rule="assistants.search")
async def count(call: Call) -> Response:
    db = call.services.db
    return reply(await db.count(db.assistants, await _matching(call, await call.body(Search))))


@routes("GET", "/assistants/{assistant_id}", rule="assistants.read")
async def get(call: Call) -> Response:
    return reply(_views.assistant(await _find(call)))


async def _replace(
    call: Call, value: Json, make: Callable[[Sql, Assistant], Assistant]
) -> Response:
    """Make the current version whatever ``make`` returns."""
    db, id = call.services.db, _id(call)
    value["assistant_id"] = id
    allowed = await call.access.check("assistants.update", value)

    def replace(tx: Sql) -> Assistant:
        old = db.assistants.lock(tx, Where(assistant_id=id).meeting(allowed.condition()))
        if old is None:
            raise not_found("Assistant", id)
        new = attrs.evolve(make(tx, old), created_at=old.created_at, updated_at=now())
        db.assistants.update(tx, Where(assistant_id=id), **attrs.asdict(new, recurse=False))
        return new

    return reply(_views.assistant(await db.transact(replace)))


@routes("PATCH", "/assistants/{assistant_id}", rule="assistants.update")
async def update(call: Call) -> Response:
    body, db = await call.body(Change), call.services.db
    if body.graph_id:
        call.services.graphs.check(body.graph_id)
    value = body.model_dump() | {"config": body.config or {}}

    def add_version(tx: Sql, old: Assistant) -> Assistant:
        left = value | {"config": value.get("config") or body.config}
        change = Change.model_validate({key: left.get(key) for key in Change.model_fields})
        fields = change.model_dump(exclude_none=True) | change.settings(old.config, old.context)
        fields["metadata"] = old.metadata | change.metadata
        fields["version"] = db.versions.count(tx, Where(assistant_id=old.assistant_id)) + 1
        new = attrs.evolve(old, **fields, created_at=now(), updated_at=now())
        db.versions.insert(tx, new)
        return new

    return await _replace(call, value, add_version)


@routes("POST", "/assistants/{assistant_id}/latest", rule="assistants.update")
async def choose_version(call: Call) -> Response:
    version, db = (await call.body(Version)).version, call.services.db

    def look_up(tx: Sql, old: Assistant) -> Assistant:
        chosen = db.versions.get(tx, Where(assistant_id=old.assistant_id, version=version))
        if chosen is None:
            raise not_found("Version", version)
        return chosen

    return await _replace(call, {"version": version, "metadata": {}}, look_up)


@routes("POST", "/assistants/{assistant_id}/versions", rule="assistants.read")
async def versions(call: Call) -> Response:
    body, db = await call.body(Paging), call.services.db
    where = Where(assistant_id=(await _find(call)).assistant_id).meeting(
        search_filter(body.metadata).condition()
    )
    body.sort_by = "version"
    found, headers = await call.page(db.versions, where, body, ["version"], "assistant_id")
    return reply_page([*map(_views.assistant, found)], body, headers)


@routes("DELETE", "/assistants/{assistant_id}", rule="assistants.delete")
async def delete(call: Call) -> Response:
    db, id = call.services.db, _id(call)
    allowed = await call.access.check("assistants.delete", {"assistant_id": id})
    if not await db.count(db.assistants, Where(assistant_id=id).meeting(allowed.condition())):
        raise not_found("Assistant", id)
    if call.query(Options).delete_threads:
        its_own = Where().meeting(search_filter({"assistant_id": id}).condition())
        for thread_id in await db.column(db.threads, "thread_id", its_own):
            if await call.access.may("delete", thread_id):
                await _cancelling.delete_thread(call.services, thread_id)

    crons = await call.access.deletable_crons(id)

    def remove(tx: Sql) -> None:
        db.crons.delete(tx, crons)
        for table in db.assistants, db.versions:
            table.delete(tx, Where(assistant_id=id))

    await db.transact(remove)
    return no_content()


@asynccontextmanager
async def open_graph(
    call: Call, given: Assistant | None = None
) -> AsyncIterator[tuple[str, Graph]]:
    assistant = given or await _find(call)
    config, _ = overlay((assistant.config, assistant.context))
    if not call.access.may_act_as(config["configurable"].get("user_id")):
        del config["configurable"]["user_id"]
    ids = {"assistant_id": assistant.assistant_id, "graph_id": assistant.graph_id}
    config = with_server_keys(config, call.access.user, **ids)
    async with call.services.graphs.open(assistant.graph_id, config, "assistants.read") as graph:
        yield assistant.graph_id, graph


class _AnythingForUnknownTypes(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


def _schemas(graph_id: str, graph: Graph) -> Json:
    def schema(make: Callable[[], Any]) -> Any:
        try:
            return make()
        except Exception as error:  # A state may hold types that JSON Schema cannot describe.
            log.warning("Graph %r has a schema that cannot be shown: %s", graph_id, error)
            return None

    def of_state() -> Any:
        whole = getattr(getattr(graph, "builder", None), "state_schema", graph.output_type)
        return graph.copy({"output_type": whole}).get_output_jsonschema()

    def of_keys() -> Any:
        fields: Any = {key: (graph.channels[key].ValueType, None) for key in graph.stream_channels}
        config = ConfigDict(arbitrary_types_allowed=True)
        model = create_model(f"{graph_id}_state", __config__=config, **fields)
        return model.model_json_schema(schema_generator=_AnythingForUnknownTypes)

    context = schema(graph.get_context_jsonschema)
    return {
        "graph_id": graph_id,
        "input_schema": schema(graph.get_input_jsonschema),
        "output_schema": schema(graph.get_output_jsonschema),
        "state_schema": schema(of_state) or schema(of_keys),
        "config_schema": context or {},
        "context_schema": context,
    }


@routes("GET", "/assistants/{assistant_id}/schemas", rule="assistants.read")
async def schemas(call: Call) -> Response:
    async with open_graph(call) as (graph_id, graph):
        return reply(_schemas(graph_id, graph))


@routes("GET", "/assistants/{assistant_id}/graph", rule="assistants.read")
async def drawing(call: Call) -> Response:
    async with open_graph(call) as (_, graph):
        drawn = graph.get_graph(xray=call.query(Options).xray).to_json()
    for node in drawn["nodes"]:
        if isinstance(node.get("data"), dict):
            node["data"].pop("id", None)  # It is the import path of a class of the engine's.
    return reply(drawn)


@routes("GET", "/assistants/{assistant_id}/subgraphs", rule="assistants.read")
@routes("GET", "/assistants/{assistant_id}/subgraphs/{namespace}", rule="assistants.read")
async def subgraphs(call: Call) -> Response:
    namespace, recurse = call.request.path_params.get("namespace"), call.query(Options).recurse
    async with open_graph(call) as (graph_id, graph):
        found = graph.get_subgraphs(namespace=namespace, recurse=recurse)
        return reply({name: _schemas(graph_id, inner) for name, inner in found})
