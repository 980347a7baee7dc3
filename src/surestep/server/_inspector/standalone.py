"""The inspector over a bare database: without a server, without graphs, and read-only."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial

import anyio.to_thread
import attrs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from surestep._inspection.sources import RowSource
from surestep._inspection.steps import Json
from surestep._storage.rows import Query
from surestep._storage.savers.tables import SqlBackend
from surestep.server._errors import not_found
from surestep.server._guard import Guard
from surestep.server._http import reply_to_error
from surestep.server._inspector import page
from surestep.server._inspector.reading import READERS, Known, Reader, answer
from surestep.server._settings import Cors, Http


@attrs.define
class _Stored:
    _backend: SqlBackend
    _name: str
    _census: list[tuple[str, int, str]] = attrs.Factory(list)

    async def about(self) -> Json:
        return {"name": self._name, "can_act": False, "graphs": []}

    async def threads(self, offset: int, status: str) -> AsyncIterator[Known]:
        if not (offset and self._census):  # It reads a whole index, so later pages share it.
            self._census = await anyio.to_thread.run_sync(self._backend.census)
        for id, _, _ in self._census[offset:]:
            yield Known(id, RowSource(self._backend, id))

    async def thread(self, id: str) -> Known:
        if not await anyio.to_thread.run_sync(self._backend.find, Query(id, ""), 1):
            raise not_found("Thread", id)
        return Known(id, RowSource(self._backend, id))


def create_viewer(backend: SqlBackend, name: str) -> ASGIApp:
    catalog = _Stored(backend, name)

    async def endpoint(reader: Reader | None, request: Request) -> Response:
        try:
            return await answer(reader, catalog, request) if reader else page.serve(request)
        except Exception as error:
            return reply_to_error(error)

    readers = {**dict.fromkeys(page.PATHS), **READERS}
    routes = [Route(path, partial(endpoint, reader)) for path, reader in readers.items()]
    routes.append(Route("/", RedirectResponse("inspector/")))
    # No other page is trusted, not even one on this machine.
    return Guard(Router(routes), Http(cors=Cors()), has_auth=False)
