"""What every route needs: its caller, its checked parameters, and a way to reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import attrs
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from surestep._runs.records import Json
from surestep._runs.tables import Table, Where
from surestep.errors import StorageError, ThreadBusyError
from surestep.server import _json, _thread_ids, _views
from surestep.server._access import Access
from surestep.server._bodies import Paging
from surestep.server._errors import Refusal, explain, log
from surestep.server._services import Services

B = TypeVar("B", bound=BaseModel)
R = TypeVar("R")


@attrs.frozen
class Call:
    request: Request
    services: Services
    access: Access

    def id(self, name: str) -> str:
        """Return a UUID from the path, in its usual spelling, or the id of a thread."""
        if name == "thread_id":
            return str(self.request.path_params[name])
        try:
            return str(UUID(self.request.path_params[name]))
        except ValueError:
            raise Refusal(422, f"{name} must be a UUID.") from None

    async def json(self) -> Any:
        body = await self.request.body()
        return _json.loads(body) if body else {}

    async def body(self, kind: type[B]) -> B:
        body = kind.model_validate(await self.json())
        await _thread_ids.resolve_body(self.services.db, body)
        return body

    def query(self, kind: type[B]) -> B:
        """A key that is repeated gives a list, and one that is empty counts as left out."""
        params = self.request.query_params
        lists = {key: [value for value in params.getlist(key) if value] for key in params}
        given = {key: found if found[1:] else found[0] for key, found in lists.items() if found}
        return kind.model_validate(given)

    async def page(
        self, table: Table[R], where: Where, paging: Paging, sortable: Collection[str], key: str
    ) -> tuple[list[R], dict[str, str]]:
        """Return one page of a search, and its headers. The column ``key`` breaks ties."""
        db = self.services.db
        ending = f"{order_by(paging, sortable, key)} LIMIT {paging.limit} OFFSET {paging.offset}"
        records = await db.select(table, where, ending)
        is_last = len(records) < paging.limit and (records or not paging.offset)
        total = paging.offset + len(records) if is_last else await db.count(table, where)
        return records, page_headers(paging, total)


def order_by(paging: Paging, sortable: Collection[str], key: str) -> str:
    if paging.sort_by not in sortable:
        raise Refusal(422, f"sort_by: use one of {list(sortable)}.")
    return f"ORDER BY {paging.sort_by} {paging.sort_order}, {key} {paging.sort_order}"


def page_headers(paging: Paging, total: int) -> dict[str, str]:
    following = paging.offset + paging.limit
    more = {"X-Pagination-Next": str(following)} if following < total else {}
    return {"X-Pagination-Total": str(total), **more}


def reply(content: Any, headers: Mapping[str, str] | None = None, status: int = 200) -> Response:
    return Response(_json.dumps(content), status, headers, "application/json")


def reply_page(views: list[Json], paging: Paging, headers: Mapping[str, str]) -> Response:
    return reply([_views.selected(view, paging.select) for view in views], headers)


def no_content(status: int = 204) -> Response:
    return Response(status_code=status)


def reply_to_error(error: Exception) -> Response:
    if isinstance(error, Refusal):
        return reply({"detail": error.detail}, error.headers, error.status)
    if isinstance(error, ValidationError):
        return reply({"detail": explain(error)}, status=422)
    if isinstance(error, ThreadBusyError):
        return reply({"detail": str(error)}, status=409)
    if isinstance(error, NotImplementedError):
        return reply({"detail": "The server's saver cannot do this."}, status=501)
    if isinstance(error, ClientDisconnect):
        return no_content(400)
    log.error("A request failed.", exc_info=error)
    if isinstance(error, StorageError):
        return reply({"detail": "The database failed. See the server's log."}, status=503)
    return reply({"detail": "The request failed. See the server's log."}, status=500)


Handler = Callable[[Call], Awaitable[Response]]


class Route(NamedTuple):
    method: str
    path: str
    rule: str
    """What must have allowed a request before it is answered. See `_access`."""
    handler: Handler


class Routes(list[Route]):
    """Collects handlers. The first route that matches a request is used."""

    def __call__(self, method: str, *paths: str, rule: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.extend(Route(method, path, rule, handler) for path in paths)
            return handler

        return add
