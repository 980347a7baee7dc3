"""The inspector as a part of a server, whose auth decides what each caller sees."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial

import anyio.to_thread
import attrs
from starlette.responses import Response

from surestep._engine.program import graph_at
from surestep._inspection.sources import source_of
from surestep._inspection.steps import Json
from surestep.pregel import Pregel
from surestep.server import _thread_ids
from surestep.server._access import AUTHENTICATED, PUBLIC
from surestep.server._database import visible
from surestep.server._graphs import Graph
from surestep.server._http import Call, Routes, reply
from surestep.server._inspector import editing, page
from surestep.server._inspector.reading import READERS, Known, Position, Reader, answer
from surestep.server._records import Thread
from surestep.server._routes.assistants import open_graph
from surestep.testing import check_graph

routes = Routes()

_BATCH = 100
_RECORDED_AS = {"running": ["busy"], "failed": ["error", "interrupted"], "waiting": ["interrupted"]}
"""Where to look for the threads that have a status. Each is then checked."""


@attrs.frozen
class _Served:
    _call: Call

    async def about(self) -> Json:
        services, user = self._call.services, self._call.access.user
        return {
            "name": "",
            "can_act": not services.settings.http.disable_runs,
            "graphs": services.graphs.names,
            "user": user and str(user.display_name),
        }

    async def threads(self, after: Position | None, status: str) -> AsyncGenerator[Known]:
        db = self._call.services.db
        allowed = await self._call.access.listed_threads()
        while True:
            where = visible().among("status", _RECORDED_AS.get(status)).meeting(allowed.condition())
            if after:
                where.also("(updated_at, thread_id) < (?, ?)", *after)
            order = f"ORDER BY updated_at DESC, thread_id DESC LIMIT {_BATCH}"
            batch = await db.select(db.threads, where, order)
            for thread in batch:
                yield self._known(thread)
            if len(batch) < _BATCH:
                return
            after = batch[-1].updated_at, batch[-1].thread_id

    async def thread(self, id: str) -> Known:
        id = await _thread_ids.resolve(self._call.services.db, id)
        return self._known(await self._call.access.thread(id))

    def _known(self, thread: Thread) -> Known:
        error = thread.error if thread.status == "error" else None
        return Known(
            thread.thread_id,
            source_of(self._call.services.saver, thread.thread_id),
            order=thread.updated_at,
            metadata=thread.metadata,
            updated_at=thread.updated_at,
            is_running=thread.status == "busy",
            error=(error and f"{error['error']}: {error['message']}") or None,
        )


async def _read(reader: Reader, call: Call) -> Response:
    return await answer(reader, _Served(call), call.request)


_RULES = {"about": AUTHENTICATED, "threads": "threads.search", "list_revision": "threads.search"}
for _path, _reader in READERS.items():
    routes("GET", _path, rule=_RULES.get(_reader.__name__, "threads.read"))(partial(_read, _reader))
routes("POST", "/inspector/api/edit", rule="threads.update")(editing.edit)


@routes("GET", *page.PATHS, rule=PUBLIC)
async def files(call: Call) -> Response:
    return page.serve(call.request)


@routes("GET", "/inspector/api/shape/{assistant_id}", rule="assistants.read")
async def shape(call: Call) -> Response:
    """Reply with null for a subgraph that its parent does not declare."""
    async with open_graph(call) as (_, graph):
        inner = graph_at(graph, call.request.query_params.get("ns", ""))
        if not isinstance(inner, Pregel):
            return reply(None)
        # A subgraph is checked with its parent's checkpointer, as it is run.
        equipped = inner.copy({"checkpointer": inner.checkpointer or graph.checkpointer})
        return reply(await anyio.to_thread.run_sync(_shape, equipped))


def _shape(graph: Graph) -> Json:
    picture, topology = graph.get_graph(), graph.topology
    findings = [
        {
            "nodes": [finding.subgraph.partition("|")[0]] if finding.subgraph else finding.nodes,
            "message": str(finding),
        }
        for finding in check_graph(graph)
    ]
    return {
        "nodes": list(picture.nodes),
        "edges": [
            {"source": edge.source, "target": edge.target, "conditional": edge.conditional}
            for edge in picture.edges
        ],
        "findings": findings,
        "has_context": graph.context_schema is not None,
        "reducers": [key for key, channel in topology.channels.items() if channel.reducer],
        "reads": [(name, [*node.view.keys]) for name, node in topology.nodes.items() if node.view],
    }
