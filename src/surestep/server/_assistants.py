"""Finds assistants, and gives each graph one of its own."""

from __future__ import annotations

from collections.abc import Mapping
from uuid import UUID

from surestep.server._auth import Caller
from surestep.server._database import Database, Sql, Where
from surestep.server._errors import not_found
from surestep.server._graphs import default_assistant_id
from surestep.server._records import Assistant
from surestep.server._services import Services


def add(tx: Sql, db: Database, assistant: Assistant) -> bool:
    return db.assistants.insert(tx, assistant) and db.versions.insert(tx, assistant)


async def add_defaults(services: Services, descriptions: Mapping[str, str]) -> None:
    for name in services.graphs.names:
        assistant = Assistant(
            assistant_id=default_assistant_id(name),
            graph_id=name,
            name=name,
            description=descriptions.get(name),
            metadata={"created_by": "system"},
        )
        await services.db.transact(add, services.db, assistant)


def id_of(services: Services, id_or_graph: str) -> str:
    if id_or_graph not in services.graphs.names:
        try:
            return str(UUID(id_or_graph))
        except ValueError:
            services.graphs.check(id_or_graph, 422)
    return default_assistant_id(id_or_graph)


async def find(
    services: Services, caller: Caller, id_or_graph: str, *, to_run: bool = False
) -> Assistant:
    id = id_of(services, id_or_graph)
    where = Where(assistant_id=id)
    # A graph's own assistant belongs to nobody. Whether it may be run is for `create_run` to say.
    if not (to_run and id in services.graphs.assistant_ids):
        value = {"assistant_id": id, "metadata": {}}
        where.having(await caller.authorize("assistants", "read", value))
    assistant = await services.db.get(services.db.assistants, where)
    if assistant is None:
        raise not_found("Assistant", id)
    return assistant
