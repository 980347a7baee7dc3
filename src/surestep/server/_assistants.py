"""Finds assistants, and gives each graph one of its own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from uuid import UUID

from surestep._runs.tables import Sql, Where
from surestep.server._aegra import AegraAuth
from surestep.server._database import Database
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
            if isinstance(services.auth, AegraAuth) and "\0" not in id_or_graph:
                return id_or_graph  # Aegra lets a client give an assistant any id.
            services.graphs.check(id_or_graph, 422)
    return default_assistant_id(id_or_graph)


async def read(services: Services, id: str, *, to_run: bool) -> Assistant | None:
    db, known = services.db, services.known_assistants
    # Only the graphs' own are kept, since clients can make any number of others.
    if not (to_run and id in services.graphs.assistant_ids):
        return await db.get(db.assistants, Where(assistant_id=id))
    if id not in known and (found := await db.get(db.assistants, Where(assistant_id=id))):
        known[id] = found
    return copy.deepcopy(known.get(id))  # A graph may change the config that it is given.
