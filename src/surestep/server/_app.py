"""The ASGI application."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast

from langgraph_sdk import Auth
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from surestep._runs.dispatch import Dispatcher
from surestep._runs.events import Events
from surestep._runs.keys import Keys
from surestep._runs.limits import with_limits
from surestep._runs.local import LocalDispatcher
from surestep._runs.stalls import watching_for_stalls
from surestep._runs.worker import Worker
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import SerializationError, StorageError
from surestep.server import _a2a, _assistants, _docs, _http, _json, _mcp, _routes, _thread_ids
from surestep.server._access import PUBLIC, Access
from surestep.server._aegra import checks_callers
from surestep.server._chores import Chores
from surestep.server._commands.routes import routes as command_routes
from surestep.server._database import Database
from surestep.server._errors import ConfigError, explain
from surestep.server._graphs import Graphs
from surestep.server._guard import Guard, read_twice
from surestep.server._health import Health
from surestep.server._http import Call, reply, reply_to_error
from surestep.server._inspector.served import routes as inspector_routes
from surestep.server._lasting import Lasting, able_to_cut_off
from surestep.server._loopback import IN_PROCESS, loopback
from surestep.server._metrics import MeasuredHost, Metrics
from surestep.server._services import Services
from surestep.server._settings import Http, Settings
from surestep.server._surroundings import ambient_config, own_threads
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
            ``checkpointer.ttl``, and ``inspector=True`` to serve the inspector at ``/inspector/``.
            Also the limits ``concurrency``, ``run_timeout`` and ``grace``, which by default come
            from the environment. See docs/production.md.

    Raises:
        ConfigError: A graph or a setting cannot be used.
    """
    try:
        checked = Settings.model_validate(with_limits(settings))
    except ValidationError as error:
        raise ConfigError(explain(error)) from None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    checked.warn_of_unknown_keys("create_app")
    if checked.inspector is None:
        checked.inspector = not checks_callers(auth)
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
        self.health, self._metrics = Health(services.db), Metrics(services.db)
        http = services.settings.http
        app = http.app or Starlette(exception_handlers={HTTPException: _as_json})
        self._own_lifespan: Any = app.router.lifespan_context
        self._user_app = app
        enabled = self._enabled_routes()
        # The application's own routes come first, but not a route that takes every path.
        routes = app.router.routes
        last = next((i for i, route in enumerate(routes) if _takes_all(route)), len(routes))
        # If the project has a page of its own at one of our public paths, that is not public.
        enabled = [r for r in enabled if r.rule != PUBLIC or not _has_page(routes[:last], r.path)]
        self._public_paths = {route.path for route in enabled if route.rule == PUBLIC}
        routes[last:last] = self._routes = self._for_starlette(enabled)
        self.app: ASGIApp = self._dispatch
        prefix = http.mount_prefix.rstrip("/")
        mounted = Router([Mount(prefix, self.app)]) if prefix else self.app
        self._guarded = Guard(mounted, http, has_auth=checks_callers(services.auth))
        self._lifespans = Router(lifespan=self.lifespan)
        self._state: Mapping[str, Any] = {}

    def _enabled_routes(self) -> list[_http.Route]:
        settings = self.services.settings
        described = _http.Routes([*_routes.enabled(settings.http), *self.health.routes])
        described += _other_protocols(settings.http)
        others = inspector_routes if settings.has_inspector else []
        if settings.http.disable_meta:
            return [*described, *others]
        described += self._metrics.routes
        return [*described, *others, *_docs.routes_for(described, self._user_app, settings.http)]

    def _for_starlette(self, routes: Iterable[_http.Route]) -> list[Route]:
        return [Route(r.path, self._endpoint(r), methods=[r.method]) for r in routes]

    def monitoring_app(self) -> ASGIApp:
        """Return an application with only the probes and the metrics, for a fleet's worker."""
        return Router(self._for_starlette([*self.health.routes, *self._metrics.routes]))

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Continue unfinished runs and fire crons while the block lasts, then drain."""
        services = self.services
        async with AsyncExitStack() as stack:
            keys = Keys(services.db.saver, services.saver.serde)
            await self._prepare_database(keys)
            await stack.enter_async_context(keys.in_use())
            loopback.connect(self.app)
            with ambient_config(services.store):
                own_lifespan = self._own_lifespan(self._user_app)
                self._state = await stack.enter_async_context(own_lifespan) or {}
            serving = services.dispatcher.serving(services.saver, self._new_worker, _json.dumps)
            try:
                await stack.enter_async_context(serving)
            except ValueError as error:
                raise ConfigError(str(error)) from None
            stack.enter_context(watching_for_stalls(self._metrics.stalls.observe))
            self._chores = Chores(services)
            stack.push_async_callback(self._drain)
            if services.store.ttl_config and hasattr(services.store, "start_ttl_sweeper"):
                await stack.enter_async_context(_sweeping(services.store))
            self._started, self.health.phase = True, "serving"
            try:
                yield
            finally:
                self._started = False

    async def _prepare_database(self, keys: Keys) -> None:
        """Refuse at the start a database on which every run would fail."""
        services = self.services
        try:
            for part in services.saver, services.store:
                if database := getattr(part, "_database", None) or getattr(part, "database", None):
                    await services.db.call(database.setup)
            await services.db.call(keys.check, services.db)
            await _assistants.add_defaults(services, self._descriptions)
        except (StorageError, SerializationError) as error:
            raise ConfigError(str(error)) from error

    def _new_worker(self, events: Events, **options: Any) -> Worker:
        settings = self.services.settings
        options = {"limit": settings.concurrency, "timeout": settings.run_timeout} | options
        host = MeasuredHost(self.services, events, self._metrics)
        return Worker(host, grace=settings.grace, **options)

    async def drain(self, grace: float | None = None) -> None:
        """Let running steps finish, put their runs back in the queue, and end all streams.

        An HTTP server waits for open streams before it ends the lifespan, so call this first.
        ``grace`` replaces the setting of that name.
        """
        if self._started:
            await self._drain(grace)

    async def _drain(self, grace: float | None = None) -> None:
        if self.health.phase == "stopped":
            return
        self.health.phase, dispatcher = "stopping", self.services.dispatcher
        if grace is not None:
            dispatcher.worker.grace = grace
        await asyncio.gather(self._chores.stop(dispatcher.worker.grace), dispatcher.drain())
        self.health.phase = "stopped"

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
                first, receive = read_twice(receive)
                try:
                    await self._identify(Request(asked, first))
                except Exception as error:
                    return await reply_to_error(error)(scope, receive, send)
                scope.update({key: asked[key] for key in (_USER, "user", "auth") if key in asked})
        with ambient_config(self.services.store), own_threads():
            await self._user_app(scope, receive, send)

    async def _identify(self, request: Request) -> User | None:
        scope = request.scope
        if self._authenticate is None:
            return None
        if IN_PROCESS in scope:
            return cast("User | None", scope[IN_PROCESS])
        if _USER not in scope:
            user = scope[_USER] = await self._authenticate(request)
            scope["user"], scope["auth"] = user, AuthCredentials(user.permissions)
        return cast(User, scope[_USER])

    def _endpoint(self, route: _http.Route) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            try:
                user = None if route.rule == PUBLIC else await self._identify(request)
                await _thread_ids.resolve_path(self.services.db, request.path_params)
                access = Access(self.services, user)
                response = await route.handler(Call(request, self.services, access))
                if route.rule not in access.applied:
                    raise RuntimeError(f"{route.path} did not apply its rule, {route.rule}.")
                if isinstance(response, Lasting):
                    response.counted = self._metrics.open_streams.track_inprogress()
                return response
            except Exception as error:
                return reply_to_error(error)

        return endpoint


def _other_protocols(http: Http) -> list[_http.Route]:
    groups = [
        (http.disable_runs or http.disable_threads, command_routes),
        (http.disable_mcp, _mcp.routes),
        (http.disable_a2a, _a2a.routes),
    ]
    return [route for disabled, routes in groups if not disabled for route in routes]


def _takes_all(route: object) -> bool:
    path = getattr(route, "path", None)
    return path == "" or (isinstance(path, str) and path.startswith("/{") and ":path}" in path)


def _has_page(routes: Iterable[BaseRoute], path: str) -> bool:
    scope = {"type": "http", "method": "GET", "path": path, "headers": []}
    return any(route.matches(scope)[0] is Match.FULL for route in routes)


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
