"""``surestep serve``: serve a project's graphs to LangGraph's clients."""

from __future__ import annotations

import argparse
import ipaddress
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep._extras import needs_extra
from surestep._storage.sql.addresses import is_postgres
from surestep.cli import CommandError, _fleet_options, _limit_options

if TYPE_CHECKING:
    from surestep.cli._process import Process
    from surestep.server import Server

_LINGER = 5

_CONFIGS = Path("langgraph.json"), Path("aegra.json")


def register(commands: Any) -> None:
    summary = "serve graphs over HTTP to LangGraph's clients"
    parser = commands.add_parser("serve", help=summary, description=summary)
    add = parser.add_argument
    add("graph", nargs="?", help="app.py:graph, to serve one graph without a config")
    add("--config", type=Path, help="by default, langgraph.json or aegra.json")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=2024, help="0 takes any free one (default: 2024)")
    add("--db", metavar="PATH_OR_URL", help="SQLite or Postgres (default: .surestep/server.db)")
    add("--reload", action="store_true", help="start again when the project's files change")
    add("--no-auth", action="store_true", help="listen beyond loopback although there is no auth")
    add("--allow-host", action="append", default=[], metavar="NAME", help="a name to answer to")
    add(
        "--inspector",
        action=argparse.BooleanOptionalAction,
        help="serve the page at /inspector/ (default: only if there is no auth)",
    )
    add("--access-log", action="store_true", help="log each request")
    add(
        "--linger",
        type=int,
        metavar="SECONDS",
        help="how much of the grace to spend unready but still serving "
        f"(default: {_LINGER}, if a load balancer has been probing)",
    )
    _limit_options.add_to(parser)
    _fleet_options.add_to(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    if arguments.graph and arguments.config:
        raise CommandError("Give a graph or --config, not both.")
    if arguments.graph and arguments.graph.endswith(".json"):
        arguments.graph, arguments.config = None, Path(arguments.graph)
    if not arguments.graph:
        arguments.config = (
            arguments.config or next(filter(Path.exists, _CONFIGS), _CONFIGS[0])
        ).resolve()
        if not arguments.config.is_file():
            raise CommandError(
                f"There is no file {arguments.config}. Name one with --config, or name a graph: "
                "surestep serve app.py:graph."
            )
        if arguments.db and not is_postgres(arguments.db) and arguments.db != ":memory:":
            arguments.db = os.path.abspath(os.path.expanduser(arguments.db))
        _fleet_options.enter_project(arguments.config)
    if not arguments.reload:
        return _serve(arguments)
    with needs_extra("server", "surestep serve --reload"):
        import watchfiles
    arguments.grace = 2 if arguments.grace is None else min(arguments.grace, 2)
    sources = watchfiles.PythonFilter(extra_extensions=(".env", "langgraph.json"))
    watchfiles.run_process(
        ".", target=_serve_until_changed, args=(arguments,), watch_filter=sources
    )


def _serve_until_changed(arguments: argparse.Namespace) -> None:
    try:
        _serve(arguments)
    except CommandError as error:
        print(f"surestep: {error}", file=sys.stderr)


def _serve(arguments: argparse.Namespace) -> None:
    source = arguments.graph or arguments.config
    options = {"inspector": arguments.inspector, "allowed_hosts": arguments.allow_host}
    if arguments.temporal or arguments.redis:
        options["dispatcher"] = _fleet_options.dispatcher(arguments, source)
    run_project(source, arguments, options, _listen)


def run_project(
    source: str | Path,
    arguments: argparse.Namespace,
    options: dict[str, Any],
    main: Callable[[Server, argparse.Namespace, Process], Awaitable[None]],
) -> None:
    """Make the server of a project with ``options`` and the limits' flags, and run ``main``."""
    from surestep.cli._logs import Log
    from surestep.cli._process import Process
    from surestep.server import ConfigError
    from surestep.server._project import import_project, load_app

    async def load_and_run() -> None:
        async with load_app(project, **_limit_options.given(arguments), **options) as app:
            await main(app, arguments, process)

    log, process = Log(), Process()
    try:
        # The import comes before the event loop and is on the main thread, since a module may call
        # `asyncio.run`, `asyncio.get_event_loop` or `signal.signal`.
        project = import_project(source, arguments.db, on_environment=log.follow_variables)
        process.run(load_and_run())
    except ConfigError as error:
        raise CommandError(str(error)) from error


async def _listen(app: Server, arguments: argparse.Namespace, process: Process) -> None:
    import asyncio

    from surestep.cli._http_server import HttpServer
    from surestep.cli._logs import notices
    from surestep.server._aegra import checks_callers

    family, address = resolve(arguments.host, arguments.port)
    settings = app.services.settings
    is_private = ipaddress.ip_address(address[0]).is_loopback
    if not (is_private or checks_callers(app.services.auth) or arguments.no_auth):
        raise CommandError(
            f"Anyone who can reach {arguments.host} could read every thread and run every "
            "graph. Add `auth` to langgraph.json, or pass --no-auth if a proxy guards it."
        )
    with bind(family, address) as listener:
        async with app.lifespan():
            process.stop_on_signals(settings.grace)
            server = HttpServer(app, listener, access_log=arguments.access_log)
            if settings.has_inspector:
                prefix = settings.http.mount_prefix.rstrip("/")
                notices.info("Inspector: %s%s/inspector/", server.url, prefix)
            notices.info("Serving %s at %s", ", ".join(app.services.graphs.names), server.url)
            async with server.serving():
                await process.until_stopping()
                app.health.phase = "stopping"
                linger = _linger(arguments.linger, app, process)
                server.stop(after=linger, within=settings.grace - linger)
                if linger:
                    notices.info("Unready. The port will close in %d s.", linger)
                    await asyncio.sleep(linger)
                notices.info("Draining. Unfinished runs will go on in the next server.")
                await app.drain(settings.grace - linger)


def _linger(asked_for: int | None, app: Server, process: Process) -> int:
    """Return the seconds that a load balancer gets to notice that the server is unready."""
    if process.is_interrupted:
        return 0
    if asked_for is None:
        asked_for = _LINGER if app.health.is_watched else 0
    return max(0, min(asked_for, int(app.services.settings.grace / 2)))


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}.") from None
    family, _, _, _, address = min(found, key=lambda entry: entry[0])  # IPv4, if it has both.
    return family, address


def bind(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise CommandError(f"Cannot listen on port {address[1]}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
