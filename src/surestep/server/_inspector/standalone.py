"""The inspector over a bare database: without a server, without graphs, and read-only."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager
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
from surestep.server._inspector.reading import READERS, Known, Position, Reader, answer
from surestep.server._settings import Cors, Http


@attrs.frozen
class _Stored:
    _backend: SqlBackend
    _name: str
    _positions: list[Position]
    """Of all threads, newest first. Making it reads a whole index, so later pages share it."""

    async def about(self) -> Json:
        return {"name": self._name, "can_act": False, "graphs": [], "user": None}

    async def threads(self, after: Position | None, status: str) -> AsyncGenerator[Known]:
        if not (after and self._positions):
            census = await anyio.to_thread.run_sync(self._backend.census)
            self._positions[:] = sorted(((newest, id) for id, _, newest in census), reverse=True)
        for newest, id in [one for one in self._positions if not after or one < after]:
            yield Known(id, RowSource(self._backend, id), order=newest)

    async def thread(self, id: str) -> Known:
        if not await anyio.to_thread.run_sync(self._backend.find, Query(id, ""), 1):
            raise not_found("Thread", id)
        return Known(id, RowSource(self._backend, id))


def create_viewer(connect: Callable[[], AbstractContextManager[SqlBackend]], name: str) -> ASGIApp:
    """``connect`` lends the database for one request."""
    positions: list[Position] = []

    async def endpoint(reader: Reader | None, request: Request) -> Response:
        try:
            if reader is None:
                return page.serve(request)
            with connect() as backend:
                return await answer(reader, _Stored(backend, name, positions), request)
        except Exception as error:
            return reply_to_error(error)

    readers = {**dict.fromkeys(page.PATHS), **READERS}
    routes = [Route(path, partial(endpoint, reader)) for path, reader in readers.items()]
    routes.append(Route("/", RedirectResponse("inspector/")))
    # No other page is trusted, not even one on this machine.
    return Guard(Router(routes), Http(cors=Cors()), has_auth=False)
