"""The inspector as a part of a server, whose auth decides what each caller sees."""

from __future__ import annotations

from collections.abc import AsyncIterator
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
from surestep.server._inspector import page
from surestep.server._inspector.reading import READERS, Known, Reader, answer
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
        services = self._call.services
        can_act = not services.settings.http.disable_runs
        return {"name": "", "can_act": can_act, "graphs": services.graphs.names}

    async def threads(self, offset: int, status: str) -> AsyncIterator[Known]:
        db = self._call.services.db
        asked: Json = {"metadata": {}, "values": {}, "status": None, "ids": None}
        asked |= {"limit": _BATCH, "offset": offset}
        where = await self._call.access.search("threads.search", asked)
        where.meeting(visible().among("status", _RECORDED_AS.get(status)).condition())
        order = f"ORDER BY updated_at DESC, thread_id LIMIT {_BATCH}"
        while batch := await db.select(db.threads, where, f"{order} OFFSET {offset}"):
            for thread in batch:
                yield self._known(thread)
            offset += len(batch)

    async def thread(self, id: str) -> Known:
        id = await _thread_ids.resolve(self._call.services.db, id)
        return self._known(await self._call.access.thread(id))

    def _known(self, thread: Thread) -> Known:
        error = thread.error if thread.status == "error" else None
        return Known(
            thread.thread_id,
            source_of(self._call.services.saver, thread.thread_id),
            thread.metadata,
            thread.updated_at,
            is_running=thread.status == "busy",
            error=(error and f"{error['error']}: {error['message']}") or None,
        )


async def _read(reader: Reader, call: Call) -> Response:
    return await answer(reader, _Served(call), call.request)


_RULES = {"about": AUTHENTICATED, "threads": "threads.search"}
for _path, _reader in READERS.items():
    routes("GET", _path, rule=_RULES.get(_reader.__name__, "threads.read"))(partial(_read, _reader))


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
    picture, channels = graph.get_graph(), graph.topology.channels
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
        "reducers": [key for key, channel in channels.items() if channel.reducer],
    }
