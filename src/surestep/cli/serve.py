"""``surestep serve``: serve a project's graphs to LangGraph's clients."""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import logging
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from surestep._extras import needs_extra
from surestep.cli import CommandError, _fleet_options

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
    add("--grace", type=float, default=25, help="seconds to finish steps at exit (default: 25)")
    add("--no-auth", action="store_true", help="listen beyond loopback although there is no auth")
    add("--allow-host", action="append", default=[], metavar="NAME", help="a name to answer to")
    add(
        "--inspector",
        action=argparse.BooleanOptionalAction,
        help="serve the page at /inspector/ (default: only if there is no auth)",
    )
    add("--access-log", action="store_true", help="log each request")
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
        if arguments.db and "://" not in arguments.db and arguments.db != ":memory:":
            arguments.db = os.path.abspath(os.path.expanduser(arguments.db))
        os.chdir(arguments.config.parent)  # The project's code may open files by relative paths.
    if not arguments.reload:
        return _serve(arguments)
    with needs_extra("server", "surestep serve --reload"):
        import watchfiles
    arguments.grace = min(arguments.grace, 2)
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
    import asyncio

    from surestep.server import ConfigError

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    new_loop: Any = None
    with contextlib.suppress(ImportError):  # Windows has none.
        import uvloop

        new_loop = uvloop.new_event_loop
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(_listen(arguments))
    except ConfigError as error:
        raise CommandError(str(error)) from error


async def _listen(arguments: argparse.Namespace) -> None:
    with needs_extra("server", "surestep serve"):
        import uvicorn
    from surestep.server import load_app
    from surestep.server._aegra import checks_callers

    class Draining(uvicorn.Server):
        async def shutdown(self, sockets: Any = None) -> None:
            for listener in self.servers:
                listener.close()
            print("Draining. Unfinished runs will go on at the next start.", file=sys.stderr)
            await app.drain()
            await super().shutdown(sockets)

        def handle_exit(self, sig: int, frame: Any) -> None:
            # uvicorn's own would raise the signal again before the database has been closed.
            if self.should_exit and sig == signal.SIGINT:
                os._exit(130)
            self.should_exit = True

    family, address = resolve(arguments.host, arguments.port)
    source, hosts = arguments.graph or arguments.config, [*arguments.allow_host]
    options = {"grace": arguments.grace, **_fleet_options.for_app(arguments, source)}
    options["inspector"] = arguments.inspector
    async with load_app(source, arguments.db, allowed_hosts=hosts, **options) as app:
        is_private = ipaddress.ip_address(address[0]).is_loopback
        if not (is_private or checks_callers(app.services.auth) or arguments.no_auth):
            raise CommandError(
                f"Anyone who can reach {arguments.host} could read every thread and run every "
                "graph. Add `auth` to langgraph.json, or pass --no-auth if a proxy guards it."
            )
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=arguments.access_log,
            server_header=False,
            timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
            timeout_graceful_shutdown=3,
        )
        with bind(family, address) as listener:
            async with app.lifespan():
                host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
                url = f"http://{host}:{listener.getsockname()[1]}"
                names = ", ".join(app.services.graphs.names)
                if app.services.settings.has_inspector:
                    prefix = app.services.settings.http.mount_prefix.rstrip("/")
                    print(f"Inspector: {url}{prefix}/inspector/", file=sys.stderr, flush=True)
                print(f"Serving {names} at {url}", file=sys.stderr, flush=True)
                await Draining(config).serve([listener])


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
