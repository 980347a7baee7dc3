"""The ASGI application."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast

from langgraph_sdk import Auth
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from surestep._runs.dispatch import Dispatcher
from surestep._runs.events import Events
from surestep._runs.local import LocalDispatcher
from surestep._runs.worker import Worker
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import StorageError
from surestep.server import _a2a, _assistants, _http, _json, _mcp, _routes
from surestep.server._access import PUBLIC, Access
from surestep.server._chores import Chores
from surestep.server._commands.routes import routes as command_routes
from surestep.server._database import Database
from surestep.server._errors import ConfigError, explain
from surestep.server._graphs import Graphs
from surestep.server._guard import Guard
from surestep.server._host import ServerHost
from surestep.server._http import Call, reply, reply_to_error
from surestep.server._inspector.served import routes as inspector_routes
from surestep.server._lasting import able_to_cut_off
from surestep.server._loopback import IN_PROCESS, loopback
from surestep.server._services import Services
from surestep.server._settings import Settings
from surestep.server._users import User, authenticator
from surestep.server._webhooks import WebhookSender
from surestep.sql import has_database
from surestep.store.base import BaseStore
from surestep.store.memory import InMemoryStore

_USER = "surestep.user"


def create_app(
    graphs: Mapping[str, Any],
    checkpointer: Any,
    store: BaseStore | None = None,
    *,
    auth: Auth | None = None,
    database: Any = None,
    descriptions: Mapping[str, str] | None = None,
    dispatcher: Dispatcher | None = None,
    **settings: Any,
) -> Server:
    """Return an ASGI application that serves graphs to LangGraph's clients.

    Args:
        graphs: By name: compiled graphs, builders, or functions that make one for each use.
        checkpointer: The saver of every graph.
        store: The store of every graph. By default it is kept in memory.
        auth: Who may call, and what they may see.
        database: The SQLite or Postgres saver in whose database assistants, threads, runs and
            crons are listed. By default it is ``checkpointer``, or memory if that is neither.
        descriptions: Those of the graphs' own assistants, by name.
        dispatcher: What makes the server a part of a fleet. The command line supplies it.
        settings: ``http`` and ``webhooks`` as in langgraph.json, ``thread_ttl`` as its
            ``checkpointer.ttl``, ``grace``, the seconds that steps get to finish at exit,
            ``concurrency``, the most runs at once, ``run_timeout``, in seconds, and
            ``inspector=True`` to serve the inspector at ``/inspector/``.

    Raises:
        ConfigError: A graph or a setting cannot be used.
    """
    try:
        checked = Settings.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None
    checked.warn_of_unknown_keys("create_app")
    if checked.inspector is None:
        checked.inspector = auth is None
    if database is None:
        database = checkpointer if has_database(checkpointer) else SqliteSaver(":memory:")
    store = InMemoryStore() if store is None else store

    async def own_app(scope: Scope, receive: Receive, send: Send) -> None:
        await server.app(scope, receive, send)

    services = Services(
        graphs=Graphs(graphs, checkpointer, store),
        saver=checkpointer,
        store=store,
        db=Database(database, checkpointer.serde),
        auth=auth,
        settings=checked,
        webhooks=WebhookSender(checked, own_app),
        dispatcher=dispatcher or LocalDispatcher(),
    )
    server = Server(services, descriptions or {})
    return server


class Server:
    """Made by `create_app`. It runs on asyncio.

    An application that mounts it should enter its `lifespan`. Otherwise it starts with its first
    request, and its runs are cut off when the process ends, to go on in the next.
    """

    def __init__(self, services: Services, descriptions: Mapping[str, str]) -> None:
        self.services, self._descriptions = services, descriptions
        self._authenticate = authenticator(services.auth) if services.auth else None
        self._started = False
        self._starting = asyncio.Lock()
        self._unowned = AsyncExitStack()
        http = services.settings.http
        enabled = _routes.enabled(http)
        enabled += () if http.disable_runs or http.disable_threads else command_routes
        enabled += () if http.disable_mcp else _mcp.routes
        enabled += () if http.disable_a2a else _a2a.routes
        if services.settings.has_inspector:
            enabled += inspector_routes
        self._routes = [
            Route(route.path, self._endpoint(route), methods=[route.method]) for route in enabled
        ]
        self._public_paths = {route.path for route in enabled if route.rule == PUBLIC}
        app = http.app or Starlette(exception_handlers={HTTPException: _as_json})
        self._own_lifespan: Any = app.router.lifespan_context
        self._user_app = app
        # The application's own routes come first, but not one that takes every path.
        routes = app.router.routes
        last = next((i for i, route in enumerate(routes) if _takes_all(route)), len(routes))
        routes[last:last] = self._routes
        self.app: ASGIApp = self._dispatch
        prefix = http.mount_prefix.rstrip("/")
        mounted = Router([Mount(prefix, self.app)]) if prefix else self.app
        self._guarded = Guard(mounted, http, has_auth=services.auth is not None)
        self._lifespans = Router(lifespan=self.lifespan)
        self._state: Mapping[str, Any] = {}

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Continue unfinished runs and fire crons while the block lasts, then drain."""
        services = self.services
        async with AsyncExitStack() as stack:
            await self._prepare_database()
            loopback.connect(self.app)
            self._state = await stack.enter_async_context(self._own_lifespan(self._user_app)) or {}
            serving = services.dispatcher.serving(services.saver, self._new_worker, _json.dumps)
            try:
                await stack.enter_async_context(serving)
            except ValueError as error:
                raise ConfigError(str(error)) from None
            self._chores = Chores(services)
            stack.push_async_callback(self._drain)
            if services.store.ttl_config and hasattr(services.store, "start_ttl_sweeper"):
                await stack.enter_async_context(_sweeping(services.store))
            self._started = True
            try:
                yield
            finally:
                self._started = False

    async def _prepare_database(self) -> None:
        """Refuse at the start a database on which every run would fail."""
        services = self.services
        try:
            for part in services.saver, services.store:
                if database := getattr(part, "_database", None):
                    await services.db.call(database.setup)
            await _assistants.add_defaults(services, self._descriptions)
        except StorageError as error:
            raise ConfigError(str(error)) from error

    def _new_worker(self, events: Events, **options: Any) -> Worker:
        settings = self.services.settings
        options = {"limit": settings.concurrency, "timeout": settings.run_timeout} | options
        return Worker(ServerHost(self.services, events), grace=settings.grace, **options)

    async def drain(self) -> None:
        """Let running steps finish, put their runs back in the queue, and end all streams.

        An HTTP server waits for open streams before it ends the lifespan, so call this first.
        """
        if self._started:
            await self._drain()

    async def _drain(self) -> None:
        services = self.services
        await asyncio.gather(
            self._chores.stop(services.settings.grace), services.dispatcher.drain()
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespans(scope, receive, send)
        if not self._started:
            async with self._starting:
                if not self._started:
                    await self._unowned.enter_async_context(self.lifespan())
        await self._guarded(scope, receive, able_to_cut_off(scope, send))

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {**self._state, **scope.get("state", {})}
        http = self.services.settings.http
        if http.enable_custom_route_auth or http.middleware_order == "auth_first":
            found = ((*route.matches(scope), route.path) for route in self._routes)
            _, matched, path = next((f for f in found if f[0] is Match.FULL), (None, {}, None))
            if path not in self._public_paths and (path or http.enable_custom_route_auth):
                # A websocket is authenticated by its handshake, which is a GET.
                asked = {"method": "GET", **scope, **matched, "type": "http"}
                try:
                    await self._identify(Request(asked))
                except Exception as error:
                    return await reply_to_error(error)(scope, receive, send)
                scope.update({key: asked[key] for key in (_USER, "user", "auth") if key in asked})
        await self._user_app(scope, receive, send)

    async def _identify(self, request: Request) -> User | None:
        scope = request.scope
        if self._authenticate is None or IN_PROCESS in scope:
            return None
        if _USER not in scope:
            user = scope[_USER] = await self._authenticate(request)
            scope["user"], scope["auth"] = user, AuthCredentials(user.permissions)
        return cast(User, scope[_USER])

    def _endpoint(self, route: _http.Route) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            try:
                user = None if route.rule == PUBLIC else await self._identify(request)
                access = Access(self.services, user)
                response = await route.handler(Call(request, self.services, access))
                if route.rule not in access.applied:
                    raise RuntimeError(f"{route.path} did not apply its rule, {route.rule}.")
                return response
            except Exception as error:
                return reply_to_error(error)

        return endpoint


def _takes_all(route: object) -> bool:
    path = getattr(route, "path", None)
    return path == "" or (isinstance(path, str) and path.startswith("/{") and ":path}" in path)


async def _as_json(request: Request, error: Any) -> Response:
    return reply({"detail": error.detail}, error.headers, error.status_code)


@asynccontextmanager
async def _sweeping(store: Any) -> AsyncIterator[None]:
    """An async store's methods for its sweeper are async too."""
    if inspect.iscoroutine(started := store.start_ttl_sweeper()):
        await started
    try:
        yield
    finally:
        if inspect.iscoroutine(stopped := store.stop_ttl_sweeper()):
            await stopped
